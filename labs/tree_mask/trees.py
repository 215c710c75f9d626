"""Draft trees for `tree_mask`: their inputs, each arm's mask, and the pass in float64."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from ml_dtypes import bfloat16
from numpy.typing import NDArray

from labkit.gpu import DeviceArray, Gpu
from labkit.measure import Subject, Values, Within

Array = NDArray[Any]
Tree = Sequence[int]
Inputs = dict[str, Any]
Bits = Callable[[Tree], Array]  # each node's word
LATENT, WIDTH, SCALE = 512, 576, 192**-0.5
NONE, CHAIN, BITS, DENSE = "no mask", "causal chain", "tree bitmask", "dense byte mask"
EACH, PACKED = "each path separately", "paths packed together"


def lineage(parents: Sequence[int], node: int) -> list[int]:
    """From a root down to `node`. The reference uses this, and never the bits."""
    return [] if node < 0 else [*lineage(parents, parents[node]), node]


def chain(count: int) -> tuple[int, ...]:
    return tuple(range(-1, count - 1))


def random_tree(count: int, seed: int) -> tuple[int, ...]:
    return (-1, *np.random.default_rng(seed).integers(0, np.arange(1, count)).tolist())


def with_mask(drawn: Inputs, arm: str, ancestor_bits: Bits) -> Inputs:
    return {
        **drawn,
        "mask": _mask(arm, drawn["lengths"], drawn["trees"], drawn["queries"].shape[1], ancestor_bits),
    }


def _mask(arm: str, lengths: Array, trees: Sequence[Tree], width: int, ancestor_bits: Bits) -> Array:
    """For each sequence and node, a row of bytes: a 64-bit word, or a byte a position in whole tiles."""
    if arm != DENSE:
        return np.stack([np.pad(ancestor_bits(tree), (0, width - len(tree))) for tree in trees])[
            ..., None
        ].view(np.uint8)
    mask = np.zeros((len(trees), width, int(lengths.sum(1).max()) // 64 * 64 + 64), np.uint8)
    for rows, (cached, _), tree in zip(mask, lengths.tolist(), trees, strict=True):
        for node in range(len(tree)):
            rows[node, :cached] = rows[node, cached + np.array(lineage(tree, node))] = 1
    return mask


def to_bits(values: Array) -> Array:
    return values.astype(bfloat16).view(np.uint16)


def expected(
    arm: str,
    queries: Array,
    cached: Array,
    drafted: Array,
    lengths: Array,
    trees: Sequence[Tree],
) -> Within:
    value, bound = np.zeros((2, *queries.shape[:3], LATENT))
    for b, tree in enumerate(trees):
        length, count = lengths[b].tolist()
        kv = (
            np.concatenate([cached[b % len(cached), :length], drafted[b, :count]])
            .view(bfloat16)
            .astype(float)
        )
        q = queries[b, :count].view(bfloat16).astype(float)
        scores = SCALE * (q.reshape(-1, WIDTH) @ kv.T).reshape(count, -1, len(kv))
        for node in range(count if arm != NONE else 0):
            seen = lineage(chain(count) if arm in (CHAIN, EACH) else tree, node)
            scores[node][:, length + np.setdiff1d(range(count), seen)] = -np.inf
        weights = np.exp(scores - scores.max(-1, keepdims=True)).reshape(-1, len(kv))
        weights /= weights.sum(-1, keepdims=True)
        values, largest = kv[:, :LATENT], np.abs(kv).max(0)
        drift = np.minimum(2**-22 * SCALE * np.abs(q).reshape(-1, WIDTH) @ largest, 1)[:, None]
        value[b, :count] = (weights @ values).reshape(count, -1, LATENT)
        bound[b, :count] = (2**-7 * weights @ np.abs(values) + 2 * drift * largest[:LATENT]).reshape(
            count, -1, LATENT
        )
    return Within(value, bound)


def draw(
    values: Callable[[Any], Array], count: int, sequences: Sequence[tuple[int, Sequence[int]]]
) -> Inputs:
    """A ragged batch of (prefix length, tree), with `count` heads."""
    lengths = np.array([(length, len(tree)) for length, tree in sequences], np.uint32)
    batch, (longest, width) = len(lengths), lengths.max(0).tolist()
    shapes = {
        "queries": (batch, width, count, WIDTH),
        "cached": (batch, longest, WIDTH),
        "drafted": (batch, width, WIDTH),
    }
    arrays = {name: to_bits(values(shape)) for name, shape in shapes.items()}
    return {**arrays, "lengths": lengths, "trees": [tree for _, tree in sequences]}


_WAIVED = {
    "nonfinite": "the cache must be finite: a hidden position's weight is zero, and zero times NaN is NaN",
    "subnormals": "tiny weights are flushed to zero",
    "precision": "inputs and weights are bf16 by design; every output has a bound against float64",
}


def relative_error(got: Array, truth: Within) -> float:
    return float(np.linalg.norm(got - truth.value) / np.linalg.norm(truth.value))


@dataclass
class Draft:
    """One tree, and the timed inputs of each arm at each length of prefix."""

    tree: Tree
    heads: int
    ancestor_bits: Bits
    seed: int
    _made: dict[tuple[int, str], tuple[Inputs, Within]] = field(default_factory=dict)

    @property
    def paths(self) -> list[list[int]]:
        return [lineage(self.tree, node) for node in range(len(self.tree)) if node not in self.tree]

    def workload(self, length: int, arm: str) -> tuple[Inputs, Within]:
        """The inputs, and what they must give."""
        if (length, arm) not in self._made:
            drawn, truth = self._unmasked(length, arm)
            self._made[length, arm] = with_mask(drawn, arm, self.ancestor_bits), truth
        return self._made[length, arm]

    def upload(self, gpu: Gpu, length: int, arm: str, **given: DeviceArray) -> dict[str, DeviceArray]:
        arrays = self.workload(length, arm)[0].items()
        return {name: given[name] if name in given else gpu.array(a) for name, a in arrays if name != "trees"}

    def _unmasked(self, length: int, arm: str) -> tuple[Inputs, Within]:
        if arm == BITS:
            normal: Any = partial(np.random.default_rng(self.seed).standard_normal, dtype=np.float32)
            drawn = draw(normal, self.heads, [(length, self.tree)])
            return drawn, expected(arm, **drawn)
        masked, truth = self.workload(length, BITS)
        drawn = {name: value for name, value in masked.items() if name != "mask"}
        if arm not in (EACH, PACKED):
            return drawn, truth if arm == DENSE else expected(arm, **drawn)
        groups = self.paths if arm == EACH else [[node for path in self.paths for node in path]]
        widest = max(map(len, groups))
        index = np.array([group + [0] * (widest - len(group)) for group in groups])
        real = np.array([np.arange(widest) < len(group) for group in groups])[..., None, None]
        drawn |= {name: drawn[name][0][index] for name in ("queries", "drafted")}
        drawn["lengths"] = np.array([(length, len(group)) for group in groups], np.uint32)
        drawn["trees"] = [[i - 1 if node else -1 for i, node in enumerate(group)] for group in groups]
        return drawn, Within(
            truth.value[0][index] * real, np.asarray(truth.bound)[0][index]
        )  # padding gives zeros

    def subject(
        self, name: str, arm: str, build: Callable[..., tuple[Callable[[], object], DeviceArray]]
    ) -> Subject:
        def inputs(values: Values, shape: Any) -> Inputs:
            return with_mask(draw(values, *shape), arm, self.ancestor_bits)

        def run(gpu: Gpu, trees: Sequence[Tree], **arrays: DeviceArray) -> dict[str, DeviceArray]:
            enqueue, out = build(gpu, **arrays)
            enqueue()
            return {"out": out}

        shapes = [  # heads, then each sequence's prefix and tree
            (1, [(0, (-1,))]),
            (3, [(0, random_tree(23, self.seed))]),
            (1, [(63, chain(64))]),
            (2, [(64, (-1, *[0] * 63))]),
            (5, [(101, random_tree(7, self.seed))]),
            (2, [(333, random_tree(37, self.seed)), (0, (-1, -1, 0)), (17, chain(5))]),
        ]
        return Subject(
            name, inputs, lambda mask, **drawn: {"out": expected(arm, **drawn)}, run, shapes, _WAIVED
        )
