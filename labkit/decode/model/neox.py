"""GPT-NeoX's forward pass in plain NumPy: the ground truth for the decoder's kernels."""

import math
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import DTypeLike, NDArray

from labkit.decode.model.checkpoint import Checkpoint, Config
from labkit.errors import UsageError

Floats = NDArray[np.floating[Any]]

_QUERIES = 128  # at a time, so that the scores stay small and most of the masked half is never computed
_FUTURE = np.triu(np.full((_QUERIES, _QUERIES), -np.inf, np.float32), 1)
_widened: WeakKeyDictionary[Checkpoint, dict[np.dtype[Any], dict[str, Floats]]] = WeakKeyDictionary()


def logits(
    checkpoint: Checkpoint, tokens: Sequence[int], first: int = 0, dtype: DTypeLike = np.float32
) -> Floats:
    """One row for each position from `first` on. Row p scores the token that follows `tokens[p]`.

    The weights are widened once and kept, so to change one, make another Checkpoint.
    """
    config = checkpoint.config
    ids = _checked(config, tokens, first)
    weights = _weights(checkpoint, np.dtype(dtype))
    angles = rotary_angles(config)[: len(ids)].astype(dtype)
    cos, sin = np.cos(angles), np.sin(angles)

    def linear(x: Floats, name: str) -> Floats:
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(x: Floats, name: str) -> Floats:
        x = x - x.mean(-1, keepdims=True)
        x /= np.sqrt(np.square(x).mean(-1, keepdims=True) + config.epsilon)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    x = weights["embed_in.weight"][ids]
    for layer in (f"layers.{n}" for n in range(config.layers)):
        qkv = linear(norm(x, f"{layer}.input_layernorm"), f"{layer}.attention.query_key_value")
        q, k, v = qkv.reshape(len(ids), config.heads, 3, config.head_size).transpose(2, 1, 0, 3)
        mixed = _attend(_rotate(q, cos, sin), _rotate(k, cos, sin), v).transpose(1, 0, 2).reshape(x.shape)
        # The residual is parallel: despite its name, this norm reads the layer's input too.
        inner = _gelu(linear(norm(x, f"{layer}.post_attention_layernorm"), f"{layer}.mlp.dense_h_to_4h"))
        x = linear(inner, f"{layer}.mlp.dense_4h_to_h") + linear(mixed, f"{layer}.attention.dense") + x
    return norm(x[first:], "final_layer_norm") @ weights["embed_out.weight"].T


def rotary_angles(config: Config) -> NDArray[np.float32]:
    """[positions, rotary // 2]. Rounded to float32 at each step, as transformers does at any precision."""
    exponents = np.arange(0, config.rotary, 2, dtype=np.float32) / np.float32(config.rotary)
    # Through float64, because the last bit of a float32 power depends on the CPU.
    powers = (config.rotary_base ** exponents.astype(np.float64)).astype(np.float32)
    return np.outer(np.arange(config.positions, dtype=np.float32), np.reciprocal(powers))


def _rotate(x: Floats, cos: Floats, sin: Floats) -> Floats:
    """Dimension i pairs with i + rotary / 2, not with its neighbour."""
    half = cos.shape[-1]
    a, b, rest = x[..., :half], x[..., half : 2 * half], x[..., 2 * half :]
    return np.concatenate([a * cos - b * sin, b * cos + a * sin, rest], axis=-1)


def _attend(q: Floats, k: Floats, v: Floats) -> Floats:
    """Causal attention. All four arrays are [heads, positions, head size]."""
    _, length, size = q.shape
    mixed = np.empty_like(q)
    for start in range(0, length, _QUERIES):
        stop = min(start + _QUERIES, length)
        scores = q[:, start:stop] @ k[:, :stop].transpose(0, 2, 1)
        scores *= size**-0.5
        scores[..., start:] += _FUTURE[: stop - start, : stop - start]
        scores -= scores.max(-1, keepdims=True)
        np.exp(scores, out=scores)
        mixed[:, start:stop] = scores @ v[:, :stop] / scores.sum(-1, keepdims=True)
    return mixed


def _gelu(x: Floats) -> Floats:
    from scipy.special import erf  # slow to import, and the decoder needs only the angles

    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


def _weights(checkpoint: Checkpoint, dtype: np.dtype[Any]) -> dict[str, Floats]:
    if dtype not in (np.float32, np.float64):
        raise UsageError(f"The reference computes in float32 or float64, not in {dtype}.")
    kept = _widened.setdefault(checkpoint, {})
    if dtype not in kept:
        kept[dtype] = {name: values.astype(dtype) for name, values in checkpoint.weights.items()}
    return kept[dtype]


def _checked(config: Config, tokens: Sequence[int], first: int) -> NDArray[np.integer[Any]]:
    ids = np.asarray(tokens)
    if ids.ndim != 1 or not 1 <= len(ids) <= config.positions:
        raise UsageError(f"The model takes one sequence of 1 to {config.positions} tokens, not {ids.size}.")
    if ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() >= config.vocabulary:
        raise UsageError(f"Tokens must be whole numbers from 0 to {config.vocabulary - 1}.")
    if not 0 <= first <= len(ids):
        raise UsageError(f"first is {first}, outside a sequence of {len(ids)} tokens.")
    return ids
