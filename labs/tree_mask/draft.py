"""A draft tree's inputs for each arm: its queries, its cache and its mask."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from labkit.gpu import DeviceArray, Gpu
from labkit.measure import Subject, Values, Within
from tree_mask.arms import BITS, DENSE, EACH, PACKED
from tree_mask.reference import WIDTH, Array, expected, to_bits
from tree_mask.trees import Tree, chain, lineage, random_tree

Inputs = dict[str, Any]
Bits = Callable[[Tree], Array]  # each node's word

_WAIVED = {
    "nonfinite": "the cache must be finite: a hidden position's weight is zero, and zero times NaN is NaN",
    "subnormals": "tiny weights are flushed to zero",
    "precision": "inputs and weights are bf16 by design; every output has a bound against float64",
}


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
        leaves = [node for node in range(len(self.tree)) if node not in self.tree]
        return [lineage(self.tree, leaf) for leaf in leaves]

    def workload(self, length: int, arm: str) -> tuple[Inputs, Within]:
        """Gives an arm's inputs at a prefix of `length`, and the output that they must give."""
        if (length, arm) not in self._made:
            drawn, truth = self._unmasked(length, arm)
            self._made[length, arm] = _with_mask(drawn, arm, self.ancestor_bits), truth
        return self._made[length, arm]

    def upload(self, gpu: Gpu, length: int, arm: str, **given: DeviceArray) -> dict[str, DeviceArray]:
        """Copies an arm's arrays to the card, except those that are `given`."""
        arrays = self.workload(length, arm)[0].items()
        return {name: given[name] if name in given else gpu.array(a) for name, a in arrays if name != "trees"}

    def subject(
        self, name: str, arm: str, build: Callable[..., tuple[Callable[[], object], DeviceArray]]
    ) -> Subject:
        """Sets the pass that `build` makes against float64, for the contracts."""

        def inputs(values: Values, shape: Any) -> Inputs:
            return _with_mask(_draw(values, *shape), arm, self.ancestor_bits)

        def reference(mask: Array, **drawn: Any) -> dict[str, Within]:
            return {"out": expected(arm, **drawn)}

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
        return Subject(name, inputs, reference, run, shapes, _WAIVED)

    def _unmasked(self, length: int, arm: str) -> tuple[Inputs, Within]:
        if arm == BITS:
            normal: Any = partial(np.random.default_rng(self.seed).standard_normal, dtype=np.float32)
            drawn = _draw(normal, self.heads, [(length, self.tree)])
            return drawn, expected(arm, **drawn)
        masked, truth = self.workload(length, BITS)
        drawn = {name: value for name, value in masked.items() if name != "mask"}
        if arm == DENSE:
            return drawn, truth
        if arm == EACH:
            return _as_paths(drawn, truth, length, self.paths)
        if arm == PACKED:
            return _as_paths(drawn, truth, length, [[node for path in self.paths for node in path]])
        return drawn, expected(arm, **drawn)


def _as_paths(drawn: Inputs, truth: Within, length: int, groups: list[list[int]]) -> tuple[Inputs, Within]:
    """Gathers a tree's rows into a sequence for each group, which is one path or several end to end."""
    widest = max(map(len, groups))
    index = np.array([group + [0] * (widest - len(group)) for group in groups])
    gathered = {
        **drawn,
        "queries": drawn["queries"][0][index],
        "drafted": drawn["drafted"][0][index],
        "lengths": np.array([(length, len(group)) for group in groups], np.uint32),
        "trees": [[i - 1 if node else -1 for i, node in enumerate(group)] for group in groups],
    }
    is_real = np.array([np.arange(widest) < len(group) for group in groups])
    value = np.where(is_real[..., None, None], truth.value[0][index], 0)
    return gathered, Within(value, np.asarray(truth.bound)[0][index])


def _draw(values: Callable[[Any], Array], heads: int, sequences: Sequence[tuple[int, Tree]]) -> Inputs:
    """Draws a ragged batch, with a sequence for each (prefix length, tree)."""
    lengths = np.array([(length, len(tree)) for length, tree in sequences], np.uint32)
    batch = len(lengths)
    longest, width = lengths.max(0).tolist()
    shapes = {
        "queries": (batch, width, heads, WIDTH),
        "cached": (batch, longest, WIDTH),
        "drafted": (batch, width, WIDTH),
    }
    arrays = {name: to_bits(values(shape)) for name, shape in shapes.items()}
    return {**arrays, "lengths": lengths, "trees": [tree for _, tree in sequences]}


def _with_mask(drawn: Inputs, arm: str, ancestor_bits: Bits) -> Inputs:
    """Adds the arm's mask, which has a row of bytes for each sequence and node."""
    width = drawn["queries"].shape[1]
    if arm == DENSE:
        mask = _dense_mask(drawn["lengths"], drawn["trees"], width)
    else:
        words = np.stack([np.pad(ancestor_bits(tree), (0, width - len(tree))) for tree in drawn["trees"]])
        mask = words[..., None].view(np.uint8)
    return {**drawn, "mask": mask}


def _dense_mask(lengths: Array, trees: Sequence[Tree], width: int) -> Array:
    """Makes a mask with a byte for each position, in whole tiles."""
    positions = int(lengths.sum(1).max()) // 64 * 64 + 64
    mask = np.zeros((len(trees), width, positions), np.uint8)
    for rows, (cached, _), tree in zip(mask, lengths.tolist(), trees, strict=True):
        for node in range(len(tree)):
            rows[node, :cached] = 1
            rows[node, cached + np.array(lineage(tree, node))] = 1
    return mask
