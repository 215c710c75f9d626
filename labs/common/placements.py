"""Timing a small kernel over several copies of its buffers, since it matters where in L2 they lie."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from labkit.gpu import DeviceArray, Gpu
from labkit.measure import Timer, expect_equal, graph_timer

_T = TypeVar("_T")


def scattered(make: Callable[[Gpu], _T], copies: int, seed: int) -> Callable[[Gpu], list[_T]]:
    """Makes an `interleave(shared=...)` that calls `make` `copies` times, with new random gaps each time."""
    rng = np.random.default_rng(seed)

    def after_a_gap(gpu: Gpu) -> _T:
        gpu.empty(512 * int(rng.integers(1, 64)), np.uint8)  # the scope keeps it
        return make(gpu)

    return lambda gpu: [after_a_gap(gpu) for _ in range(copies)]


def in_turn(
    gpu: Gpu,
    steps: Sequence[Callable[[], object]],
    outputs: Sequence[DeviceArray],
    expected: ArrayLike,
    each: int = 10,
    reset: Callable[[], object] = list,
) -> Timer:
    """Times one step of a graph that repeats each of `steps`, and checks all their outputs."""
    order = (step for step in steps for _ in range(each))

    def before() -> None:
        reset()
        for output in outputs:
            output.fill_bytes(0xFF)

    def after() -> None:
        for output in outputs:
            expect_equal(output.get(), expected, "The sampler")

    return graph_timer(gpu, lambda: next(order)(), repeats=len(steps) * each, before=before, after=after)
