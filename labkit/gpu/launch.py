"""Loaded kernels, and launches whose arguments are checked and packed once."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver

from labkit.errors import UsageError
from labkit.gpu.arguments import Declared, check_arguments, declarations
from labkit.gpu.arrays import DeviceArray, MappedArray
from labkit.gpu.card import attribute
from labkit.gpu.driver import CudaError, cu

Extent = int | tuple[int, ...]


class OverLimit(UsageError):
    """A launch asks for more than the card or the kernel allows."""


class _NodeParams(driver.CUgraphNodeParams):  # type: ignore[misc]
    launch: "Launch"  # the node points into its packed arguments


def stream_handle(stream: Any) -> int:
    """Gives the handle of a PyTorch, CuPy or cuda.core stream, a CUstream, or a plain integer."""
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    try:
        return int(getattr(stream, "cuda_stream", getattr(stream, "ptr", stream)))
    except (TypeError, ValueError):
        raise UsageError(f"A {type(stream).__name__} is not a CUDA stream.") from None


class Module:
    """A loaded cubin. `module["name"]` is one of its `extern "C"` kernels."""

    def __init__(self, library: Any, stream: Any, text: str = "") -> None:
        self.library = library
        self._stream = stream
        self._declared = declarations(text)
        self.kernels: dict[str, Kernel] = {}

    def __getitem__(self, name: str) -> "Kernel":
        if name not in self.kernels:
            try:
                handle = cu.cuLibraryGetKernel(self.library, name.encode())
            except CudaError as error:
                if error.status != "CUDA_ERROR_NOT_FOUND":
                    raise
                raise UsageError(f'The source has no extern "C" kernel named {name}.') from None
            # This loads the code now; a lazy load could stall inside a timed or held region.
            self.kernels[name] = Kernel(
                name, cu.cuKernelGetFunction(handle), self._stream, self._declared.get(name, ())
            )
        return self.kernels[name]


class Kernel:
    def __init__(self, name: str, function: Any, stream: Any, declared: Sequence[Declared] = ()) -> None:
        self.name, self.function, self.stream = name, function, stream
        self.parameter_sizes: list[int] = []
        while not (info := driver.cuFuncGetParamInfo(function, len(self.parameter_sizes)))[0]:
            self.parameter_sizes.append(info[2])
        # The text can mislead: one macro may stand for several parameters.
        self._declared = declared if len(declared) == len(self.parameter_sizes) else ()
        self._max_threads = self.attribute("MAX_THREADS_PER_BLOCK")
        self._max_grid = tuple(attribute(f"MAX_GRID_DIM_{axis}") for axis in "XYZ")

    def attribute(self, name: str) -> int:
        """Reads `CU_FUNC_ATTRIBUTE_<name>`."""
        which = getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return cu.cuFuncGetAttribute(which, self.function)

    def bind(self, grid: Extent, block: Extent, *args: Any, shared: int = 0, stream: Any = None) -> "Launch":
        """Checks and packs a launch. Arguments are arrays, handles, numbers, or None for a null pointer."""
        grid = _three(grid)
        block = _three(block)
        if not 0 < math.prod(block) <= self._max_threads:
            raise OverLimit(f"{self.name} takes 1 to {self._max_threads} threads a block, not {block}.")
        if not all(0 < n <= limit for n, limit in zip(grid, self._max_grid, strict=True)):
            raise OverLimit(f"{self.name}: the grid {grid} is outside the card's limit {self._max_grid}.")
        if shared and shared > (limit := self.attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES")):
            raise OverLimit(f"{self.name} may have {limit} bytes of dynamic shared memory, not {shared}.")
        if self._declared:
            check_arguments(self.name, self._declared, args)
        if len(args) != len(self.parameter_sizes):
            raise UsageError(f"{self.name} takes {len(self.parameter_sizes)} arguments, not {len(args)}.")
        packed = []
        for position, (value, size) in enumerate(zip(args, self.parameter_sizes, strict=True), 1):
            try:
                packed.append(_pack(value, size))
            except (TypeError, ValueError, OverflowError) as error:
                raise UsageError(f"{self.name}, argument {position} ({size} bytes): {error}") from None
        stream = self.stream if stream is None else cu.CUstream(stream_handle(stream))
        return Launch(self, grid, block, shared, stream, packed)


class Launch:
    """Call it to launch. It owns the packed arguments, so keep it while `arguments` are in use."""

    def __init__(
        self,
        kernel: Kernel,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        shared: int,
        stream: Any,
        packed: list[bytes],
    ) -> None:
        self.kernel = kernel
        self.grid = grid
        self.block = block
        self.shared = shared
        self._values = [ctypes.create_string_buffer(value, len(value)) for value in packed]
        self._pointers = (ctypes.c_void_p * len(packed))(*map(ctypes.addressof, self._values))
        self.parameters = ctypes.addressof(self._pointers)
        #: Ready for `cuLaunchKernel(*launch.arguments)`.
        self.arguments = (kernel.function, *grid, *block, shared, stream, self.parameters, 0)
        #: Whatever else must live as long as this launch.
        self.keeps: object = None

    def __call__(self, stream: Any = None) -> None:
        if stream is None:
            cu.cuLaunchKernel(*self.arguments)
        else:
            cu.cuLaunchKernel(*self.arguments[:8], stream_handle(stream), self.parameters, 0)

    def node(self) -> Any:
        """Gives the same launch as `CUgraphNodeParams`, for `cuGraphAddNode`."""
        params = _NodeParams()
        params.launch = self
        params.type = cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_KERNEL
        kernel = params.kernel
        kernel.func = self.kernel.function
        kernel.kernelParams = self.parameters
        kernel.gridDimX, kernel.gridDimY, kernel.gridDimZ = self.grid
        kernel.blockDimX, kernel.blockDimY, kernel.blockDimZ = self.block
        kernel.sharedMemBytes = self.shared
        return params


def _three(extent: Extent) -> tuple[int, ...]:
    return (*map(int, extent if isinstance(extent, tuple) else (extent,)), 1, 1)[:3]


def _pack(value: Any, size: int) -> bytes:
    if value is None or isinstance(value, DeviceArray | MappedArray):
        if size != 8:
            raise TypeError("got an array where the kernel takes no pointer")
        return (value.pointer if value is not None else 0).to_bytes(8, "little")
    if isinstance(value, np.ndarray):
        raise TypeError("got a NumPy array; copy it to the card with gpu.array")
    if isinstance(value, float | np.floating):
        return np.array(value, f"f{size}").tobytes()
    if isinstance(value, str | bytes):
        raise TypeError(f"got the text {value!r}")
    number = int(value)
    return number.to_bytes(size, "little", signed=number < 0)
