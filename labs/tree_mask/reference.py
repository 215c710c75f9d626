"""Latent attention over a tree in float64, and how far a kernel may be from it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_dtypes import bfloat16
from numpy.typing import NDArray

from labkit.measure import Within
from tree_mask.arms import CHAIN, EACH, NONE
from tree_mask.trees import Tree, chain, lineage

Array = NDArray[Any]
LATENT = 512
WIDTH = 576  # the latent and the rotary part
SCALE = 192**-0.5


def to_bits(values: Array) -> Array:
    """Rounds to bf16, as 16-bit words."""
    return values.astype(bfloat16).view(np.uint16)


def _from_bits(bits: Array) -> Array:
    return bits.view(bfloat16).astype(float)


def expected(
    arm: str, queries: Array, cached: Array, drafted: Array, lengths: Array, trees: Sequence[Tree]
) -> Within:
    """Computes an arm's output, with a bound for each element. Padding gives zeros."""
    value, bound = np.zeros((2, *queries.shape[:3], LATENT))
    for b, tree in enumerate(trees):
        length, count = lengths[b].tolist()
        kv = _from_bits(np.concatenate([cached[b % len(cached), :length], drafted[b, :count]]))
        q = _from_bits(queries[b, :count]).reshape(-1, WIDTH)
        scores = SCALE * (q @ kv.T).reshape(count, -1, len(kv))
        if arm != NONE:
            parents = chain(count) if arm in (CHAIN, EACH) else tree
            for node in range(count):
                hidden = np.setdiff1d(range(count), lineage(parents, node))
                scores[node][:, length + hidden] = -np.inf
        weights = np.exp(scores - scores.max(-1, keepdims=True)).reshape(-1, len(kv))
        weights /= weights.sum(-1, keepdims=True)
        values = kv[:, :LATENT]
        value[b, :count] = (weights @ values).reshape(count, -1, LATENT)

        largest = np.abs(kv).max(0)
        score_drift = np.minimum(2**-22 * SCALE * np.abs(q) @ largest, 1)[:, None]  # from float32 sums
        rounding = 2**-7 * weights @ np.abs(values)  # of the weights and the partial results, to bf16
        bound[b, :count] = (rounding + 2 * score_drift * largest[:LATENT]).reshape(count, -1, LATENT)
    return Within(value, bound)


def relative_error(got: Array, truth: Within) -> float:
    return float(np.linalg.norm(got - truth.value) / np.linalg.norm(truth.value))
