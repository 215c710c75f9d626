"""Timers. Each is built once and returns a function that takes one sample, in microseconds.

`before` and `after` run around every sample, outside the clock: one resets state, the other checks output.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from labkit.errors import LabkitError
from labkit.gpu import Gpu, Launch, Source, cu
from labkit.gpu.card import attribute
from labkit.gpu.launch import Module

#: One sample: microseconds, or several named figures that were taken together.
Timer = Callable[[], float | Mapping[str, float]]
Action = Callable[[], object]

_HOLD_TIMEOUT_NS = 2_000_000_000


def _nothing() -> None:
    pass


def timing_kernels(gpu: Gpu) -> Module:
    return gpu.load(Source.read(Path(__file__).parent / "kernels/timing.cu"))


def sm_mhz(gpu: Gpu, milliseconds: float = 20) -> float:
    """Measures the clock of an SM now. The driver's attribute is a typical one, which a card may pass."""
    with gpu.scope() as scope:
        counts = scope.empty(2, np.uint64)
        count = timing_kernels(scope)["count_clock"].bind(1, 1, round(milliseconds * 5e5), counts)
        for _ in range(2):  # the first lets an idle card speed up
            count()
        cycles, ns = counts.get().tolist()
    return 1000 * cycles / ns


def elapsed_us(start: Any, stop: Any) -> float:
    return 1000 * cu.cuEventElapsedTime(start, stop)


class Hold:
    """`with hold():` keeps the stream still while work is queued, then runs it and waits for it.

    The card then never waits for Python. Nothing inside may synchronise.
    """

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._flags = gpu.mapped(2, np.uint32)
        self._block = timing_kernels(gpu)["hold"].bind(1, 1, self._flags, _HOLD_TIMEOUT_NS)

    @contextmanager
    def __call__(self) -> Iterator[None]:
        self._flags.host[:] = 0
        try:
            self._block()
            yield
        finally:
            self._flags.host[0] = 1
        self._gpu.sync()
        if self._flags.host[1]:
            raise LabkitError(
                "The held stream timed out before its work was queued: the work synchronises, overflows "
                "the launch queue, or runs under a tool that makes launches blocking."
            )


def wall_timer(
    gpu: Gpu, run: Action, *, per: int = 1, before: Action = _nothing, after: Action = _nothing
) -> Callable[[], float]:
    """Times `run` on the host's clock, from an idle stream to an idle stream, divided by `per`."""

    def sample() -> float:
        before()
        gpu.sync()
        start = time.perf_counter_ns()
        run()
        gpu.sync()
        elapsed = time.perf_counter_ns() - start
        after()
        return elapsed / 1000 / per

    return sample


def held_timer(
    gpu: Gpu, enqueue: Action, *, per: int = 1, before: Action = _nothing, after: Action = _nothing
) -> Callable[[], float]:
    """Times `enqueue` between two events, divided by `per`. That includes the events' own floor."""
    hold = gpu.once(Hold)
    start = gpu.event()
    stop = gpu.event()

    def sample() -> float:
        before()
        with hold():
            cu.cuEventRecord(start, gpu.stream)
            enqueue()
            cu.cuEventRecord(stop, gpu.stream)
        after()
        return elapsed_us(start, stop) / per

    return sample


def graph_timer(
    gpu: Gpu, enqueue: Action, *, repeats: int = 200, before: Action = _nothing, after: Action = _nothing
) -> Callable[[], float]:
    """Times one of `repeats` copies of `enqueue` in a graph, the gap between nodes included."""
    graph = gpu.instantiate(gpu.capture(lambda: [enqueue() for _ in range(repeats)]))
    return held_timer(
        gpu, lambda: cu.cuGraphLaunch(graph, gpu.stream), per=repeats, before=before, after=after
    )


def evictor(gpu: Gpu) -> Launch:
    """Makes a launch that leaves L2 cold, by reading three times its size."""
    zeros = gpu.zeros(3 * attribute("L2_CACHE_SIZE"), np.uint8)
    blocks = 8 * attribute("MULTIPROCESSOR_COUNT")
    return timing_kernels(gpu)["evict"].bind(blocks, 256, zeros, zeros.nbytes // 16)
