"""Trees as lists of parents, in which a root's parent is -1."""

from collections.abc import Sequence

import numpy as np

Tree = Sequence[int]


def lineage(parents: Tree, node: int) -> list[int]:
    """Lists the nodes from a root down to `node`. The reference uses this, and never the bits."""
    return [] if node < 0 else [*lineage(parents, parents[node]), node]


def chain(count: int) -> tuple[int, ...]:
    return tuple(range(-1, count - 1))


def random_tree(count: int, seed: int) -> tuple[int, ...]:
    return (-1, *np.random.default_rng(seed).integers(0, np.arange(1, count)).tolist())
