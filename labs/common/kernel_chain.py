"""A chain of short kernels, repeated as a decoder's tokens are, and its timer beside a batch job."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from common.batch_job import THREADS, Neighbour, TimeLog, affine, beside, filled, filled_sum, launch_graph
from labkit.errors import LabkitError
from labkit.gpu import DeviceArray, Gpu, Launch, Source, cu, launch_with
from labkit.measure import INTEGER_WAIVERS, Subject, Timer, expect_equal

LINKS = 100
STREAMING_LINKS = 24
LINK_BYTES = 2**24  # of weights, that each streaming link reads
# The names of the two arms that the others are set against.
ALONE = "alone"
JOB_ALONE = "the job alone"
# As `link` in sharing.cu has them.
_SHIFT = 257
_WORDS_A_THREAD = 64

_CHAINS_AHEAD = 48
_PATIENCE_S = 30


class KernelChain:
    """Holds a chain's kernels, its links. Those of a `streaming` chain also read weights.

    A sample times `chains` of them. One more comes first, and its end starts the clock.
    """

    def __init__(self, gpu: Gpu, source: Source, chains: int, streaming: bool = False) -> None:
        self._chains = chains + 1
        self._kernels = gpu.load(source)
        threads = LINK_BYTES // (4 * _WORDS_A_THREAD) if streaming else 16 * THREADS
        self._first = np.arange(threads, dtype=np.uint32)
        self._words = gpu.empty((2, threads), np.uint32)
        self._log = TimeLog(gpu, self._chains + 1)

        def link(n: int, weights: DeviceArray | None) -> Launch:
            x = self._words[n % 2]
            y = self._words[1 - n % 2]
            return self._kernels["link"].bind(threads // THREADS, THREADS, x, weights, y)

        if streaming:
            weights = gpu.once(filled, STREAMING_LINKS * LINK_BYTES)
            self._length = STREAMING_LINKS
            self._added = 1 + filled_sum(_WORDS_A_THREAD)
            self._links = [link(n, weights[n * LINK_BYTES // 4 :]) for n in range(STREAMING_LINKS)]
        else:
            self._length = LINKS
            self._added = 1
            self._links = [link(0, None), link(1, None)]

    def enqueue(self, stream: Any, loop: Any = 0, programmatic: bool = False) -> None:
        """Queues one chain. With the handle of a WHILE node, its last kernel ends that loop in time."""
        for n in range(self._length):
            launch_with(self._links[n % len(self._links)], programmatic=programmatic, stream=stream)
        self._kernels["close_chain"].bind(1, 1, *self._log.arguments, self._chains, loop)(stream)

    def timer(self, executable: Any, stream: Any, job: Neighbour | None, looping: bool = False) -> Timer:
        """Times each chain from the end of the one before, on the card's clock, and checks the result."""
        warmed = False  # `interleave` discards its first sample, so that one is short and has no job

        def run(chains: int, top_up: Callable[[], object]) -> None:
            self._words[0].set(self._first)
            self._log.clear()
            launched = 0
            deadline = time.perf_counter() + _PATIENCE_S
            while (done := self._log.count) < chains:
                top_up()
                wanted = 1 if looping else min(chains, done + _CHAINS_AHEAD)
                if launched < wanted:
                    launch_graph(executable, stream)
                    launched += 1
                if time.perf_counter() > deadline:
                    raise LabkitError(f"Only {done} of {chains} chains ended in {_PATIENCE_S} s.")
            cu.cuStreamSynchronize(stream)

        def sample() -> dict[str, float]:
            nonlocal warmed
            chains = self._chains if warmed or looping else 2
            _, starts = beside(job if warmed else None, partial(run, chains))
            warmed = True
            self._check(chains)
            ends = self._log.nanoseconds()
            median, p99, slowest = np.percentile(np.diff(ends) / 1000, [50, 99, 100])
            rate = 0.0 if starts is None else _job_rate(starts, ends[0], ends[-1])
            return {"us": median, "p99": p99, "slowest": slowest, "chains": chains - 1, "job_rate": rate}

        return sample

    def _check(self, chains: int) -> None:
        links = self._length * chains
        expected = affine(np.roll(self._first, -_SHIFT * links), links, self._added)
        expect_equal(self._words[0].get(), expected, "The chain")


def _job_rate(starts: Any, begin: int, end: int) -> float:
    """Counts the job's kernels a millisecond, between two times."""
    done = np.interp([0, end - begin], starts - begin, np.arange(len(starts)))
    return float(1e6 * (done[1] - done[0]) / (end - begin))


def job_alone(job: Neighbour) -> Timer:
    """Times the job with no chain beside it, in a chain's columns. `us` is one of its kernels."""

    def sample() -> dict[str, float]:
        _, starts = beside(job, lambda top_up: None)
        rate = _job_rate(starts, starts[1], starts[-1])
        return {"us": 1000 / rate, "p99": 0, "slowest": 0, "chains": 0, "job_rate": rate}

    return sample


def link_subject(source: Source) -> Subject:
    """Describes `link` to the contracts. A single word of weights stands for none."""

    def reference(x: Any, weights: Any) -> dict[str, Any]:
        added = weights.reshape(16, -1, 4).sum((0, 2), dtype=np.uint32) if len(weights) > 1 else 0
        return {"y": 5 * np.roll(x, -_SHIFT) + added + 1}

    def run(gpu: Gpu, x: DeviceArray, weights: DeviceArray) -> dict[str, DeviceArray]:
        y = gpu.empty(len(x), np.uint32)
        read = weights if len(weights) > 1 else None
        gpu.load(source)["link"].bind(len(x) // THREADS, THREADS, x, read, y)()
        return {"y": y}

    def inputs(values: Any, shape: tuple[int, int]) -> dict[str, Any]:
        threads, words = shape
        return {"x": values(threads, np.uint32), "weights": values(words, np.uint32)}

    return Subject("link", inputs, reference, run, [(256, 1), (768, _WORDS_A_THREAD * 768)], INTEGER_WAIVERS)
