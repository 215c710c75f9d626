"""Compiling a kernel file for given sizes, and reading back the sizes that it works out."""

from collections.abc import Mapping

import numpy as np

from labkit.gpu.arrays import DeviceArray
from labkit.gpu.driver import cu
from labkit.gpu.launch import Module
from labkit.gpu.scope import Gpu
from labkit.gpu.source import Source

#: A whole number becomes an unsigned one, a float a float, and a string stays a name.
Defines = Mapping[str, int | float | str]


def with_defines(source: Source, defines: Defines) -> Source:
    """Puts a `#define` for each of `defines` before `source`. Errors keep their line numbers."""
    lines = [f"#define {name} {_literal(value)}\n" for name, value in defines.items()]
    return Source("".join(lines) + "#line 1\n" + source.text, source.path)


def published(gpu: Gpu, kernels: Module) -> list[int]:
    """Reads the module's array `needs`, so that no size is worked out twice."""
    address, nbytes = cu.cuLibraryGetGlobal(kernels.library, b"needs")
    return DeviceArray(int(address), (nbytes // 4,), np.dtype(np.uint32), gpu.stream).get().tolist()


def _literal(value: int | float | str) -> str:
    if isinstance(value, str):
        return value
    return f"{value:.9e}f" if isinstance(value, float) else f"{int(value)}u"
