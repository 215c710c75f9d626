"""GPT-NeoX's forward pass in plain NumPy: the ground truth for the decoder's kernels."""

import math
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import DTypeLike

from labkit.decode.model.checkpoint import Checkpoint
from labkit.decode.model.reference import Floats, attend, checked, rotate
from labkit.decode.model.rotary import angles

_widened: WeakKeyDictionary[Checkpoint, dict[np.dtype[Any], dict[str, Floats]]] = WeakKeyDictionary()


def logits(
    checkpoint: Checkpoint, tokens: Sequence[int], first: int = 0, dtype: DTypeLike = np.float32
) -> Floats:
    """One row for each position from `first` on. Row p scores the token that follows `tokens[p]`.

    The weights are widened once and kept, so to change one, make another Checkpoint.
    """
    config = checkpoint.config
    ids = checked(config, tokens, first, dtype)
    weights = _weights(checkpoint, np.dtype(dtype))
    turns = angles(config, len(ids)).astype(dtype)

    def linear(x: Floats, name: str) -> Floats:
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(x: Floats, name: str) -> Floats:
        x = x - x.mean(-1, keepdims=True)
        x /= np.sqrt(np.square(x).mean(-1, keepdims=True) + config.epsilon)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    x = weights["embed_in.weight"][ids]
    for layer in (f"layers.{n}" for n in range(config.layers)):
        qkv = linear(norm(x, f"{layer}.input_layernorm"), f"{layer}.attention.query_key_value")
        q, k, v = qkv.reshape(len(ids), config.heads, 3, config.head_dim).transpose(2, 1, 0, 3)
        mixed = attend(rotate(q, turns), rotate(k, turns), v).transpose(1, 0, 2).reshape(x.shape)
        # The residual is parallel: despite its name, this norm reads the layer's input too.
        inner = _gelu(linear(norm(x, f"{layer}.post_attention_layernorm"), f"{layer}.mlp.dense_h_to_4h"))
        x = linear(inner, f"{layer}.mlp.dense_4h_to_h") + linear(mixed, f"{layer}.attention.dense") + x
    return norm(x[first:], "final_layer_norm") @ weights["embed_out.weight"].T


def _gelu(x: Floats) -> Floats:
    from scipy.special import erf  # slow to import, and the decoder needs only the angles

    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


def _weights(checkpoint: Checkpoint, dtype: np.dtype[Any]) -> dict[str, Floats]:
    kept = _widened.setdefault(checkpoint, {})
    if dtype not in kept:
        kept[dtype] = {name: values.astype(dtype) for name, values in checkpoint.weights.items()}
    return kept[dtype]
