"""Copying matrices to the card, into the order that `Product` reads."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.decode.weights.matrix import THREADS, Matrix
from labkit.gpu import DeviceArray, Gpu, Source

#: For each row, or each column, of a stored matrix: where it goes in the packed one.
Places = NDArray[Any]

_KERNELS = Path(__file__).parent / "kernels/pack.cu"
_STAGED = 2**22  # weights cross the bus this many at a time, so neither side holds a second copy
_STAGED_ROWS = 2**16


class Packer:
    """Holds the buffers that weights pass through. Each format has a kernel in kernels/pack.cu."""

    def __init__(self, gpu: Gpu, longest_row: int) -> None:
        self._kernels = gpu.load(Source.read(_KERNELS))
        self._staged = gpu.empty(max(_STAGED, longest_row), np.uint16)
        self._rows = gpu.empty(_STAGED_ROWS, np.uint32)
        self._columns = gpu.empty(longest_row, np.uint32)

    def pack(
        self, values: NDArray[Any], rows: Places, columns: Places, matrix: Matrix, into: DeviceArray
    ) -> None:
        """Writes `values` to their `rows` and `columns` of `matrix`. The rest of `into` is left alone."""
        kernel = self._kernels[f"pack_{matrix.format.struct}"]
        self._columns[: len(columns)].set(columns.astype(np.uint32))
        step = min(len(self._staged) // len(columns), _STAGED_ROWS)
        for first in range(0, len(rows), step):
            part = values.view(np.uint16)[first : first + step]
            self._staged[: part.size].set(part.ravel())
            self._rows[: len(part)].set(rows[first : first + step].astype(np.uint32))
            source = self._staged, len(columns), self._rows, self._columns
            kernel.bind(len(part), THREADS, *source, into, matrix.columns, matrix.tiles)()
