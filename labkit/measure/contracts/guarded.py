"""A scope whose allocations show what a kernel did to memory."""

import numpy as np
from cuda.bindings import driver
from numpy.typing import DTypeLike

from labkit.gpu import DeviceArray, Gpu

GUARD_BYTES = 4096


class GuardedGpu(Gpu):
    """Every array starts full of `poison`, between two guard bands that begin at its exact ends."""

    def __init__(self, within: Gpu, poison: int) -> None:
        super().__init__(within)
        self._poison = poison
        self._blocks: list[tuple[str, int, list[DeviceArray]]] = []

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        shape = tuple(map(int, shape if isinstance(shape, tuple) else (shape,)))
        block = super().empty(int(np.prod(shape)) * np.dtype(dtype).itemsize + 2 * GUARD_BYTES, np.uint8)
        inside = block[GUARD_BYTES : len(block) - GUARD_BYTES]
        # Arrays differ in their bands, or a copy that overruns would write the same bytes that it replaces.
        byte = self._poison - len(self._blocks) % 16
        block.fill_bytes(byte)
        inside.fill_bytes(self._poison)
        bands = [block[:GUARD_BYTES], block[len(block) - GUARD_BYTES :]] if GUARD_BYTES else []
        self._blocks.append((f"the {np.dtype(dtype)}{list(shape)} array", byte, bands))
        return DeviceArray(inside.pointer, shape, np.dtype(dtype), self.stream)

    def trampled(self) -> list[str]:
        return [
            name for name, byte, bands in self._blocks if any((band.get() != byte).any() for band in bands)
        ]


def on_device(value: object) -> bool:
    """Asks the driver, because mapped host memory has a pointer that kernels accept too."""
    if not isinstance(value, DeviceArray):
        return False
    which = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
    status, kind = driver.cuPointerGetAttribute(which, value.pointer)
    return not status and int(kind) == int(driver.CUmemorytype.CU_MEMORYTYPE_DEVICE)


def overlap(a: DeviceArray, b: DeviceArray) -> bool:
    return max(a.pointer, b.pointer) < min(a.pointer + a.nbytes, b.pointer + b.nbytes)
