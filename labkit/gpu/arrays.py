"""Typed views of device memory and of mapped host memory. A `Gpu` scope allocates and frees them."""

import ctypes
import math
import platform
from dataclasses import dataclass
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import ArrayLike, NDArray

from labkit.errors import LabkitError, UsageError
from labkit.gpu.driver import cu

_MAX_POLLS = 100_000_000  # a few seconds
#: Under WSL, launches wait in a batch until something asks after their stream.
BATCHES_LAUNCHES = "microsoft" in platform.release().lower()


@dataclass(frozen=True)
class DeviceArray:
    """A contiguous array on the device. Copies are ordered on `stream` and have finished on return."""

    pointer: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    stream: Any

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """The layout for `torch.as_tensor` and `cupy.asarray`. The scope must outlive their views."""
        # Not every consumer honours `stream` (PyTorch does not), so what is queued on it is waited for here.
        if cu.cuStreamIsCapturing(self.stream) == cu.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE:
            cu.cuStreamSynchronize(self.stream)
        layout = {"shape": self.shape, "typestr": self.dtype.str, "data": (self.pointer, False)}
        return {**layout, "stream": int(self.stream) or 1, "version": 3}  # 1 stands for the default stream

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: int | slice) -> "DeviceArray":
        if not isinstance(rows, slice):
            row = self[range(len(self))[rows] :]
            return DeviceArray(row.pointer, self.shape[1:], self.dtype, self.stream)
        start, stop, step = rows.indices(len(self))
        if step != 1:
            raise UsageError("A slice of a device array must be contiguous.")
        offset = start * math.prod(self.shape[1:]) * self.dtype.itemsize
        shape = (max(stop - start, 0), *self.shape[1:])
        return DeviceArray(self.pointer + offset, shape, self.dtype, self.stream)

    def get(self) -> NDArray[Any]:
        host = np.empty(self.shape, self.dtype)
        cu.cuMemcpyDtoHAsync(host.ctypes.data, self.pointer, self.nbytes, self.stream)
        cu.cuStreamSynchronize(self.stream)
        return host

    def set(self, values: ArrayLike) -> None:
        host = np.ascontiguousarray(values)
        if (host.shape, host.dtype) != (self.shape, self.dtype):
            raise UsageError(f"Cannot copy {host.dtype}{host.shape} into {self.dtype}{self.shape}.")
        cu.cuMemcpyHtoDAsync(self.pointer, host.ctypes.data, self.nbytes, self.stream)
        cu.cuStreamSynchronize(self.stream)

    def fill_bytes(self, byte: int) -> None:
        """Queues a memset on the stream, and does not wait for it."""
        cu.cuMemsetD8Async(self.pointer, byte, self.nbytes, self.stream)


class MappedArray:
    """Pinned host memory that kernels read and write while they run."""

    def __init__(self, pointer: int, length: int, dtype: np.dtype[Any], stream: Any = None) -> None:
        self.pointer = pointer  # with unified addressing, host and device share the address
        memory = (ctypes.c_char * (length * dtype.itemsize)).from_address(pointer)
        self.host: NDArray[Any] = np.frombuffer(memoryview(memory), dtype)
        self.host[:] = 0
        self._stream = stream
        self._words: Any = self.host.data  # indexing a memoryview is several times faster than NumPy

    def wait(self, index: int) -> int:
        """Spins until the element is not zero, and returns it."""
        words = self._words
        if BATCHES_LAUNCHES and self._stream is not None:
            driver.cuStreamQuery(self._stream)
        for _ in range(_MAX_POLLS):
            if value := words[index]:
                return value
        raise LabkitError(f"The device never wrote element {index} of a mapped array.")
