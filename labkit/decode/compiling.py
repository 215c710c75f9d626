"""Compiling a kernel file for one model's sizes, and reading back the sizes that it works out."""

from collections.abc import Mapping

import numpy as np

from labkit.gpu import DeviceArray, Gpu, Source, cu
from labkit.gpu.launch import Module


def header(defines: Mapping[str, int | float]) -> str:
    """Whole numbers are unsigned, and the others are floats."""
    text = {name: f"{x:.9e}f" if isinstance(x, float) else f"{int(x)}u" for name, x in defines.items()}
    return "".join(f"#define {name} {value}\n" for name, value in text.items()) + "#line 1\n"


def load_with(gpu: Gpu, source: Source, defines: Mapping[str, int | float]) -> Module:
    return gpu.load(Source(header(defines) + source.text, source.path))


def published(gpu: Gpu, kernels: Module) -> list[int]:
    """The array `needs`, so that no size is worked out twice."""
    address, nbytes = cu.cuLibraryGetGlobal(kernels.library, b"needs")
    return DeviceArray(int(address), (nbytes // 4,), np.dtype(np.uint32), gpu.stream).get().tolist()
