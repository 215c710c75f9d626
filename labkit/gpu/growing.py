"""Rows of bytes that keep their addresses, and get memory only as they grow. See the virtual_memory lab."""

import math
from contextlib import ExitStack
from typing import Any

import numpy as np
from cuda.bindings import driver

from labkit.gpu.arrays import DeviceArray
from labkit.gpu.card import attribute
from labkit.gpu.driver import cu
from labkit.gpu.scope import Gpu


class GrowingRows:
    """Rows of up to `most` items of `item_bytes`. Only the first `length` of each may be touched.

    They get all their memory at once if `at_once`, if a row fits one granule, or if the card cannot map.
    """

    def __init__(self, gpu: Gpu, rows: int, most: int, item_bytes: int, at_once: bool = False) -> None:
        self._gpu = gpu
        self._most = most
        self._item_bytes = item_bytes
        self._granule = 0 if at_once else _granule()
        if self._granule and most * item_bytes > self._granule:
            # Each row starts on a granule, and a whole number of items after the one before.
            unit = math.lcm(self._granule, item_bytes)
            self.array = _reserved(gpu, rows, math.ceil(most * item_bytes / unit) * unit, self._granule)
            self._row_bytes = 0
            self.grow(1)
        else:
            self.array = gpu.empty((rows, most * item_bytes), np.uint8)
            self._row_bytes = most * item_bytes
        #: The items from the start of one row to the start of the next.
        self.stride = self.array.shape[1] // item_bytes

    @property
    def length(self) -> int:
        return min(self._row_bytes // self._item_bytes, self._most)

    def grow(self, length: int) -> None:
        """Gives each row that many items, or its most. If the card is too full, no row grows."""
        missing = min(length, self._most) * self._item_bytes - self._row_bytes
        if missing > 0:
            more = math.ceil(missing / self._granule) * self._granule
            self._gpu.own_memory(len(self.array) * more, lambda: self._mapped(more), ExitStack.close)
            self._row_bytes += more

    def _mapped(self, nbytes: int) -> ExitStack:
        """Maps `nbytes` at the end of each row, and gives what unmaps them."""
        properties = _properties()
        access = cu.CUmemAccessDesc()
        access.location = properties.location
        access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        first = self.array.pointer + self._row_bytes
        with ExitStack() as undo:
            for end in range(first, first + self.array.nbytes, self.array.shape[1]):
                memory = cu.cuMemCreate(nbytes, properties, 0)
                undo.callback(driver.cuMemRelease, memory)
                cu.cuMemMap(end, nbytes, 0, memory, 0)
                undo.callback(driver.cuMemUnmap, end, nbytes)
                cu.cuMemSetAccess(end, nbytes, [access], 1)
            return undo.pop_all()


def _properties() -> Any:
    properties = cu.CUmemAllocationProp()
    properties.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = int(cu.cuCtxGetDevice())
    return properties


def _granule() -> int:
    """Gives the bytes that the card maps at a time, or 0 if it cannot."""
    if not attribute("VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED"):
        return 0
    recommended = cu.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_RECOMMENDED
    return cu.cuMemGetAllocationGranularity(_properties(), recommended)


def _reserved(gpu: Gpu, rows: int, row_bytes: int, granule: int) -> DeviceArray:
    nbytes = rows * row_bytes
    pointer = cu.cuMemAddressReserve(nbytes, granule, 0, 0)
    gpu.own(pointer, lambda pointer: driver.cuMemAddressFree(pointer, nbytes))
    return DeviceArray(int(pointer), (rows, row_bytes), np.dtype(np.uint8), gpu.stream)
