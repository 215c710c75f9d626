"""A `Gpu` with no card behind it. It compiles kernels and checks their arguments, and runs nothing."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
from cuda.pathfinder import DynamicLibNotFoundError
from numpy.typing import ArrayLike, DTypeLike

from labkit.errors import UsageError
from labkit.gpu import CudaError, DeviceArray, Gpu, Launch, MappedArray, Module, Source
from labkit.gpu.arguments import declarations
from labkit.gpu.launch import Extent, Kernel
from labkit.notebook.dependencies import PACKAGE

_NO_ADDRESS = 2**62  # that no card or host has
_MOST_THREADS = 1024
_MOST_BLOCKS = 2**31 - 1, 65535, 65535


class _NeedsCard(Exception):
    pass


@contextmanager
def as_far_as_it_goes() -> Iterator[None]:
    """Ends quietly at the first thing that only a card can do."""
    with suppress(_NeedsCard, DynamicLibNotFoundError, CudaError):
        yield


class StandIn(Gpu):
    def __init__(self) -> None:
        self._root = self
        self._owned = ExitStack()  # never closed, since nothing in it is real
        self._made = {}
        self.stream = 0
        #: The kernels whose arguments have been held to their declarations.
        self.checked: dict[str, None] = {}

    def __exit__(self, *exception: object) -> None:
        pass

    @property
    def device(self) -> Any:
        raise _NeedsCard

    def scope(self) -> Gpu:
        return self

    def sync(self) -> None:
        pass

    def load(self, source: Source) -> Module:
        is_ours = source.path.is_relative_to(PACKAGE)  # as the timers' kernels are
        return _Module(source, {} if is_ours else self.checked)

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        shape = tuple(map(int, shape if isinstance(shape, tuple) else (shape,)))
        return _Array(_NO_ADDRESS, shape, np.dtype(dtype), self.stream)

    def array(self, values: ArrayLike) -> DeviceArray:
        host = np.ascontiguousarray(values)
        return self.empty(host.shape, host.dtype)

    def mapped(self, length: int, dtype: DTypeLike) -> MappedArray:
        host = self.own(np.zeros(length, dtype), id)  # which keeps it alive
        return MappedArray(host.ctypes.data, length, host.dtype)

    def new_stream(self) -> Any:
        return 0

    def event(self) -> Any:
        return 0

    def capture(self, enqueue: Callable[[], object]) -> Any:
        enqueue()
        return 0

    def instantiate(self, graph: Any, flags: int = 0) -> Any:
        return 0


class _Array(DeviceArray):
    def fill_bytes(self, byte: int) -> None:
        pass


class _Module(Module):
    def __init__(self, source: Source, checked: dict[str, None]) -> None:
        self._cubin = source.cubin(min(source.targets))
        self._declared = declarations(source.text)
        self._checked = checked

    def __getitem__(self, name: str) -> Kernel:
        if f".text.{name}\0".encode() not in self._cubin:
            raise UsageError(f'The source has no extern "C" kernel named {name}.')
        declared = self._declared.get(name)
        if not declared or not all(each.pointer or each.dtype for each in declared):
            raise _NeedsCard  # only the driver knows the sizes of its parameters
        return _Kernel(name, declared, self._checked)


class _Kernel(Kernel):
    def __init__(self, name: str, declared: Any, checked: dict[str, None]) -> None:
        self.name, self.function, self.stream = name, 0, 0
        self.parameter_sizes = [8 if each.pointer else np.dtype(each.dtype).itemsize for each in declared]
        self._declared = declared
        self._max_threads, self._max_grid = _MOST_THREADS, _MOST_BLOCKS
        self._checked = checked

    def bind(self, grid: Extent, block: Extent, *args: Any, shared: int = 0, stream: Any = None) -> Launch:
        bound = super().bind(grid, block, *args)
        self._checked[self.name] = None
        return _Launch(self, bound.grid, bound.block, shared, 0, [])


class _Launch(Launch):
    def __call__(self, stream: Any = None) -> None:
        pass
