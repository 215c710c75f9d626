"""A checkpoint on the card, packed as the chain's kernels read it."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.decode.chain.plan import THREADS, Matrix, Plan
from labkit.decode.chain.wiring import (
    Places,
    Wiring,
    layer_wiring,
    rotating_places,
    table_wiring,
    unrotated_keys,
)
from labkit.decode.model.checkpoint import Checkpoint
from labkit.decode.model.rotary import frequencies
from labkit.errors import UsageError
from labkit.gpu import DeviceArray, Gpu, Source

KERNELS = Path(__file__).parent / "kernels"
_STAGED = 2**22  # weights cross the bus this many at a time, so neither side holds a second copy


class Packer:
    """Copies matrices to the card, into the order that `Product` reads."""

    def __init__(self, gpu: Gpu, longest_row: int) -> None:
        self._kernel = gpu.load(Source.read(KERNELS / "pack.cu"))["pack"]
        self._staged = gpu.empty(max(_STAGED, longest_row), np.uint16)
        self._rows, self._columns = gpu.empty(2**16, np.uint32), gpu.empty(longest_row, np.uint32)

    def __call__(
        self, values: NDArray[Any], rows: Places, columns: Places, into: DeviceArray, matrix: Matrix
    ) -> None:
        """`rows` and `columns` say where each of those in `values` goes. The rest of `into` is left alone."""
        self._columns[: len(columns)].set(columns.astype(np.uint32))
        step = min(len(self._staged) // len(columns), len(self._rows))
        for first in range(0, len(rows), step):
            part = values.view(np.uint16)[first : first + step]
            self._staged[: part.size].set(part.ravel())
            self._rows[: len(part)].set(rows[first : first + step].astype(np.uint32))
            source = self._staged, len(columns), self._rows, self._columns
            self._kernel.bind(len(part), THREADS, *source, into, matrix.columns, matrix.tiles)()


@dataclass(frozen=True)
class Stage:
    """One matrix, with what is left of the norm before it. kernels/norm.cuh explains the last three."""

    matrix: DeviceArray
    bias: DeviceArray | None = None
    gain: DeviceArray | None = None
    shift: DeviceArray | None = None
    unscale: float = 1.0


class Weights:
    def __init__(self, gpu: Gpu, checkpoint: Checkpoint, plan: Plan) -> None:
        self._gpu, self._plan, self._tensors, c = gpu, plan, checkpoint.weights, plan.config
        self.dtype = self._tensors["layers.0.input_layernorm.weight"].dtype
        self._free = gpu.zeros(plan.weight_bytes, np.uint8)
        table, head = table_wiring(plan)
        with gpu.scope() as scope:
            self._pack = Packer(scope, max(matrix.columns for matrix in plan.matrices.values()))
            self.layers = [
                {name: self._stage(name, wiring) for name, wiring in layer_wiring(plan, layer).items()}
                for layer in range(c.layers)
            ]
            self.head = self._stage("head", head)
            self.table = (self.head if c.tied else self._stage("head", table)).matrix
        self.head_gains = [self._head_gains(layer) if c.head_norm else None for layer in range(c.layers)]
        self.frequencies = gpu.array(np.pad(frequencies(c), (0, (plan.head - c.rotary) // 2)))

    def _stage(self, name: str, wiring: Wiring) -> Stage:
        matrix, tensors = self._plan.matrices[name], self._tensors
        packed, self._free = self._free[: matrix.nbytes], self._free[matrix.nbytes :]
        bias, shift = np.zeros((2, matrix.rows + 16))
        for module, rows in wiring.rows.items():
            values = tensors[f"{module}.weight"]
            if values.dtype != self.dtype or self.dtype.name not in ("float16", "bfloat16"):
                raise UsageError(
                    f"Weights are all float16 or all bfloat16, and {module}'s are {values.dtype}."
                )
            self._pack(values, rows, wiring.columns, packed, matrix)
            bias[rows] = tensors.get(f"{module}.bias", 0)
            if f"{wiring.norm}.bias" in tensors:
                of_norm = np.stack([tensors[f"{wiring.norm}.{which}"] for which in ("weight", "bias")])
                shift[rows], added = np.einsum("rc,kc->kr", values, of_norm, dtype=np.float64)
                bias[rows] += added
        if name == "qkv":  # such a bias adds the same to every score. Pythia's is large, and rounds badly
            bias[unrotated_keys(self._plan)] = 0
        if not wiring.norm:
            return Stage(packed, self._vector(bias))
        gain = np.zeros(matrix.columns)
        gain[wiring.columns] = tensors[f"{wiring.norm}.weight"]
        unscale = 2.0 ** math.frexp(np.abs(gain).max())[1]
        gain_on_card = self._gpu.array((gain / unscale).astype(np.float32))
        return Stage(packed, self._vector(bias), gain_on_card, self._vector(shift), unscale)

    def _vector(self, values: NDArray[Any]) -> DeviceArray | None:
        return self._gpu.array(values.astype(np.float32)) if values.any() else None

    def _head_gains(self, layer: int) -> DeviceArray:
        gains = np.zeros((2, self._plan.head), np.float32)
        for row, which in zip(gains, "qk", strict=True):
            row[rotating_places(self._plan)] = self._tensors[f"layers.{layer}.self_attn.{which}_norm.weight"]
        return self._gpu.array(gains)
