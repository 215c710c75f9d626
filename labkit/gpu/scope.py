"""A scope that owns what is made on the card and releases it on the way out, also on an exception."""

import math
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import Any, Self, TypeVar

import numpy as np
from cuda.bindings import driver
from numpy.typing import ArrayLike, DTypeLike

from labkit.gpu.arrays import DeviceArray, MappedArray
from labkit.gpu.card import open_card
from labkit.gpu.driver import CudaError, cu
from labkit.gpu.launch import Module
from labkit.gpu.source import Source

_T = TypeVar("_T")


class Gpu:
    """`with Gpu() as gpu:` opens a card; `with gpu.scope() as inner:` frees earlier, on the same stream.

    Releases use the unchecked bindings: after a kernel has crashed they all fail, and must not hide why.
    """

    def __init__(self, within: "int | Gpu" = 0, *, on_scope: Callable[[], object] = lambda: None) -> None:
        """Opens a card, or a scope within another. `on_scope` hears of each inner one, to show progress."""
        self._owned = ExitStack()
        if isinstance(within, Gpu):
            self._root: Gpu = within._root
            self.device: Any = within.device
            self.stream: Any = within.stream
            self._root._on_scope()
        else:
            self._root, self.device = self, open_card(within)
            self.stream = self.new_stream()
            self._on_scope: Callable[[], object] = on_scope
            self._made: dict[object, Any] = {}
            self._allocated = self.peak_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        driver.cuCtxSynchronize()  # nothing may be freed under a running kernel
        self._owned.close()

    def scope(self) -> "Gpu":
        return Gpu(self)

    def own(self, handle: Any, release: Callable[[Any], object]) -> Any:
        """Returns `handle`, and calls `release(handle)` when the scope ends."""
        self._owned.callback(release, handle)
        return handle

    def sync(self) -> None:
        cu.cuStreamSynchronize(self.stream)

    def once(self, make: Callable[..., _T], *args: Hashable) -> _T:
        """Calls `make(outermost scope, *args)` on first use, and keeps the result as long as that scope."""
        root = self._root
        if (make, args) not in root._made:
            root._made[make, args] = make(root, *args)
        return root._made[make, args]

    def load(self, source: Source) -> Module:
        return self.once(Gpu._load, source)

    def _load(self, source: Source) -> Module:
        library = cu.cuLibraryLoadData(source.cubin(int(self.device.arch)), None, None, 0, None, None, 0)
        return Module(self.own(library, driver.cuLibraryUnload), self.stream, source.text)

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        shape = tuple(map(int, shape if isinstance(shape, tuple) else (shape,)))
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        pointer = self.own_memory(nbytes, lambda: cu.cuMemAlloc(max(nbytes, 1)), driver.cuMemFree)
        return DeviceArray(int(pointer), shape, np.dtype(dtype), self.stream)

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        array = self.empty(shape, dtype)
        array.fill_bytes(0)
        return array

    def array(self, values: ArrayLike) -> DeviceArray:
        host = np.ascontiguousarray(values)
        array = self.empty(host.shape, host.dtype)
        array.set(host)
        return array

    def mapped(self, length: int, dtype: DTypeLike) -> MappedArray:
        pointer = cu.cuMemHostAlloc(length * np.dtype(dtype).itemsize, cu.CU_MEMHOSTALLOC_DEVICEMAP)
        return MappedArray(int(self.own(pointer, driver.cuMemFreeHost)), length, np.dtype(dtype), self.stream)

    def new_stream(self) -> Any:
        return self.own(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING), driver.cuStreamDestroy)

    def event(self) -> Any:
        return self.own(cu.cuEventCreate(0), driver.cuEventDestroy)

    def graph(self) -> Any:
        return self.own(cu.cuGraphCreate(0), driver.cuGraphDestroy)

    def capture(self, enqueue: Callable[[], object]) -> Any:
        """Captures whatever `enqueue` queues on the scope's stream, as a graph."""
        cu.cuStreamBeginCapture(self.stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        try:
            enqueue()
        finally:
            status, graph = driver.cuStreamEndCapture(self.stream)
            if not status:
                self.own(graph, driver.cuGraphDestroy)
        if status:
            raise CudaError("cuStreamEndCapture", status.name)
        return graph

    def instantiate(self, graph: Any, flags: int = 0) -> Any:
        """Makes an executable graph, and uploads it so that its first launch is like any other."""
        executable = self.own(cu.cuGraphInstantiate(graph, flags), driver.cuGraphExecDestroy)
        cu.cuGraphUpload(executable, self.stream)
        return executable

    def own_memory(self, nbytes: int, allocate: Callable[[], _T], free: Callable[[_T], object]) -> _T:
        """Owns what `allocate` gives, and counts its bytes. If the card is full, the error has the sizes."""
        root = self._root
        try:
            memory = allocate()
        except CudaError as error:
            if error.status != "CUDA_ERROR_OUT_OF_MEMORY":
                raise
            left, total = cu.cuMemGetInfo()
            raise CudaError(
                error.call,
                error.status,
                f"Needed {nbytes / 2**20:,.0f} MiB on top of the {root._allocated / 2**20:,.0f} MiB "
                f"that this scope holds; {left / 2**20:,.0f} of {total / 2**20:,.0f} MiB are free.",
            ) from None

        def release(memory: _T) -> None:
            free(memory)
            root._allocated -= nbytes

        root._allocated += nbytes
        root.peak_bytes = max(root.peak_bytes, root._allocated)
        return self.own(memory, release)
