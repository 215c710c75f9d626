"""A small GPT-NeoX checkpoint as the staged and resident engines read it: see kernels/model.cuh."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.decode.model.checkpoint import Checkpoint
from labkit.decode.model.config import Config
from labkit.decode.model.families import NEOX
from labkit.decode.model.rotary import angles, rotating_together
from labkit.errors import UsageError

MAX_HEAD_SIZE = 256
MAX_HIDDEN = 2048
MAX_WEIGHT_BYTES = 2**31 - 1


@dataclass(frozen=True)
class Layout:
    config: Config

    def __post_init__(self) -> None:
        c = self.config
        if c.model_type != NEOX:
            raise UsageError(f"The staged and resident engines are for GPT-NeoX, not {c.model_type}.")
        if c.hidden % 32 or c.hidden > MAX_HIDDEN:
            raise UsageError(f"The hidden size must be a multiple of 32, up to {MAX_HIDDEN}; not {c.hidden}.")
        if c.head_dim > MAX_HEAD_SIZE:
            raise UsageError(f"The kernels take heads of up to {MAX_HEAD_SIZE} dimensions, not {c.head_dim}.")
        if (size := self.streamed_bytes + 2 * c.vocabulary * c.hidden) > MAX_WEIGHT_BYTES:
            raise UsageError(
                f"These engines are for small models, under 2 GiB; this one has {size / 2**30:.1f} GiB."
            )

    @property
    def head_dim(self) -> int:
        return 32 * math.ceil(self.config.head_dim / 32)

    @property
    def slices(self) -> int:
        return math.ceil(self.config.intermediate / (2 * self.head_dim))

    @property
    def parts(self) -> int:
        return self.config.heads + self.slices

    @property
    def part_bytes(self) -> int:
        return 8 * self.head_dim * self.config.hidden + 12 * (self.head_dim + self.config.hidden)

    @property
    def streamed_bytes(self) -> int:
        """What an unconstrained step reads of the weights: the layers and the output head."""
        c = self.config
        return c.layers * self.parts * self.part_bytes + 2 * c.vocabulary * c.hidden

    @property
    def cache_shape(self) -> tuple[int, ...]:
        return self.config.layers, self.config.heads, self.config.positions, 2 * self.head_dim

    def defines(self) -> dict[str, int | float]:
        config = self.config
        return {
            "HIDDEN": config.hidden,
            "HEADS": config.heads,
            "HEAD_DIM": self.head_dim,
            "SLICES": self.slices,
            "LAYERS": config.layers,
            "VOCABULARY": config.vocabulary,
            "POSITIONS": config.positions,
            "EPSILON": config.epsilon,
            "SCORE_SCALE": math.log2(math.e) / math.sqrt(config.head_dim),
        }


def pack(checkpoint: Checkpoint) -> NDArray[np.uint8]:
    """The bytes of `Weights`. Padding is zeros, which add nothing to any sum."""
    layout = Layout(checkpoint.config)
    weights = checkpoint.weights
    c = layout.config
    turns = _padded(angles(c, c.positions), layout.head_dim // 2, axis=1)
    pieces = [
        *(piece for index in range(c.layers) for piece in _layer(layout, weights, f"layers.{index}.")),
        *_norm(weights, "final_layer_norm"),
        _panels(weights["embed_out.weight"]),
        weights["embed_in.weight"],
        np.stack([np.cos(turns), np.sin(turns)], axis=-1),
    ]
    return np.concatenate([np.ascontiguousarray(piece).reshape(-1).view(np.uint8) for piece in pieces])


def _layer(layout: Layout, weights: Mapping[str, NDArray[Any]], prefix: str) -> list[NDArray[Any]]:
    c = layout.config
    head = layout.head_dim
    pieces = []

    def linear(name: str) -> tuple[NDArray[Any], NDArray[Any]]:
        return weights[f"{prefix}{name}.weight"], weights[f"{prefix}{name}.bias"].astype(np.float32)

    def add_part(norm: str, into: Any, in_bias: Any, out: Any, out_bias: Any) -> None:
        biases = _padded(in_bias, 3 * head), out_bias
        pieces.extend([_panels(into), _panels(out), *_norm(weights, prefix + norm), *biases])

    qkv, qkv_bias = linear("attention.query_key_value")
    dense, bias = linear("attention.dense")
    order = rotating_together(c.rotary, head)
    rows = np.concatenate([order, head + order, 2 * head + np.arange(head)])
    qkv, qkv_bias = (_padded(a.reshape(c.heads, 3, c.head_dim, -1), head, axis=2) for a in (qkv, qkv_bias))
    # Where keys do not rotate, their bias adds the same to every score. Pythia's is large, and rounds badly.
    qkv_bias[:, 1, c.rotary :] = 0
    dense = _padded(dense.reshape(c.hidden, c.heads, c.head_dim), head, axis=2)
    for h in range(c.heads):
        into = qkv[h].reshape(3 * head, -1)[rows]
        in_bias = qkv_bias[h].reshape(-1)[rows]
        add_part("input_layernorm", into, in_bias, dense[:, h], bias * (h == 0))  # the bias is added once

    up, up_bias = linear("mlp.dense_h_to_4h")
    down, bias = linear("mlp.dense_4h_to_h")
    width = 2 * head * layout.slices
    up = _padded(up, width)
    up_bias = _padded(up_bias, width)
    down = _padded(down, width, axis=1)
    for start in range(0, width, 2 * head):
        mine = slice(start, start + 2 * head)
        add_part("post_attention_layernorm", up[mine], up_bias[mine], down[:, mine], bias * (start == 0))
    return pieces


def _panels(matrix: NDArray[Any]) -> NDArray[Any]:
    return matrix.reshape(len(matrix), -1, 32).transpose(1, 0, 2)


def _norm(weights: Mapping[str, NDArray[Any]], name: str) -> list[NDArray[np.float32]]:
    return [weights[f"{name}.{which}"].astype(np.float32) for which in ("weight", "bias")]


def _padded(array: NDArray[Any], length: int, axis: int = 0) -> NDArray[Any]:
    return np.pad(array, [(0, length - n if i == axis else 0) for i, n in enumerate(array.shape)])
