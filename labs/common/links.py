"""A chain of short kernels, repeated as a decoder's tokens are, and its times beside a batch job."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from common.batch_job import (
    THREADS,
    Log,
    Neighbour,
    affine,
    beside,
    blocks_that_fit,
    filled,
    filled_sum,
    launch_graph,
)
from labkit.errors import LabkitError
from labkit.gpu import DeviceArray, Gpu, Source, cu
from labkit.gpu.graphs import launch_with
from labkit.measure import INTEGER_WAIVERS, Comparison, Estimate, Subject, Timer, expect_equal

LINKS = 100
STREAMING_LINKS, LINK_BYTES = 24, 2**24  # the weights that each of those reads
ALONE, JOB_ALONE = "alone", "the job alone"
_SHIFT, _AHEAD, _PATIENCE_S = 257, 48, 30


class Links:
    def __init__(self, gpu: Gpu, source: Source, chains: int, streaming: bool = False) -> None:
        """`chains` are timed in a sample. One more comes first, and its end starts the clock."""
        self.gpu, self.chains, self._kernels = gpu, chains + 1, gpu.load(source)
        threads = LINK_BYTES // 256 if streaming else 16 * THREADS
        self._first = np.arange(threads, dtype=np.uint32)
        self._words, self._log = gpu.empty((2, threads), np.uint32), Log(gpu, self.chains + 1)
        weights = gpu.once(filled, STREAMING_LINKS * LINK_BYTES) if streaming else None
        self._added, self._length = 1 + filled_sum(64 * streaming), STREAMING_LINKS if streaming else LINKS
        self._links = [
            self._kernels["link"].bind(
                threads // THREADS,
                THREADS,
                self._words[n % 2],
                None if weights is None else weights[n * LINK_BYTES // 4 :],
                self._words[1 - n % 2],
            )
            for n in range(STREAMING_LINKS if streaming else 2)
        ]

    def enqueue(self, stream: Any, loop: Any = 0, programmatic: bool = False) -> None:
        """One chain. With the handle of a WHILE node, its last kernel ends that loop in time."""
        for n in range(self._length):
            launch_with(self._links[n % len(self._links)], programmatic=programmatic, stream=stream)
        self._kernels["close_chain"].bind(1, 1, *self._log.arguments, self.chains, loop)(stream)

    def timer(self, executable: Any, stream: Any, job: Neighbour | None, looping: bool = False) -> Timer:
        """From the end of one chain to the end of the next, on the card's clock."""
        warmed = False  # `interleave` discards its first sample, so that one is short and has no job

        def run(top_up: Callable[[], object]) -> Any:
            chains, launched = self.chains if warmed or looping else 2, 0
            self._words[0].set(self._first)
            self._log.clear()
            deadline = time.perf_counter() + _PATIENCE_S
            while (done := self._log.count) < chains:
                top_up()
                if launched < (1 if looping else min(chains, done + _AHEAD)):
                    launch_graph(executable, stream)
                    launched += 1
                if time.perf_counter() > deadline:
                    raise LabkitError(f"Only {done} of {chains} chains ended in {_PATIENCE_S} s.")
            cu.cuStreamSynchronize(stream)
            return chains

        def sample() -> dict[str, float]:
            nonlocal warmed
            (chains, starts), warmed = beside(job if warmed else None, run), True
            links = self._length * chains
            expected = affine(np.roll(self._first, -_SHIFT * links), links, self._added)
            expect_equal(self._words[0].get(), expected, "The chain")
            ends = self._log.nanoseconds()
            median, p99, slowest = np.percentile(np.diff(ends) / 1000, [50, 99, 100])
            rate = 0.0 if starts is None else _rate(starts, ends[0], ends[-1])
            return {"us": median, "p99": p99, "slowest": slowest, "chains": chains - 1, "job_rate": rate}

        return sample


def _rate(starts: Any, begin: int, end: int) -> float:
    """The job's kernels a millisecond, between two times."""
    done = np.interp([0, end - begin], starts - begin, np.arange(len(starts)))
    return float(1e6 * (done[1] - done[0]) / (end - begin))


def job_alone(job: Neighbour) -> Timer:
    """`us` is one of its kernels."""

    def sample() -> dict[str, float]:
        starts = beside(job, lambda top_up: None)[1]
        rate = _rate(starts, starts[1], starts[-1])
        return {"us": 1000 / rate, "p99": 0, "slowest": 0, "chains": 0, "job_rate": rate}

    return sample


class Tails:
    """The figures of one table of such samples. Ratios are over the median chain alone."""

    def __init__(self, samples: pd.DataFrame, **where: Any) -> None:
        self.medians, self.percentiles, self._slowest, self._rates, self._counts = (
            Comparison(samples, column, **where) for column in ("us", "p99", "slowest", "job_rate", "chains")
        )

    def median(self, arm: str) -> Estimate:
        return self.medians.ratio(arm, ALONE)

    def tail(self, arm: str) -> Estimate:
        return self.medians.estimate(self.percentiles.rounds[arm] / self.medians.rounds[ALONE])

    def job_loses(self, arm: str, alone: str = JOB_ALONE) -> Estimate:
        return self._rates.estimate(100 - 100 * self._rates.rounds[arm] / self._rates.rounds[alone])

    def note(self, arm: str) -> str:
        slowest, count = self._slowest.rounds[arm].max(), self._counts.rounds[arm].sum()
        return f"{self.percentiles.time(arm).value:,.0f} µs; the slowest of {count:,.0f} took {slowest:,.0f}"


def wait_behind(gpu: Gpu, source: Source, urgent: Any, other: Any, spare: int = 0) -> dict[str, float]:
    """Blocks of 5 ms fill the card from the stream `other`, but for `spare`. Then `urgent` gets one."""
    kernel = gpu.load(source)["occupy"]
    blocks = blocks_that_fit(kernel) - spare
    theirs, ours = gpu.empty((blocks, 3), np.uint64), gpu.empty(3, np.uint64)
    short = kernel.bind(1, THREADS, 0, ours)
    kernel.bind(blocks, THREADS, 5_000_000, theirs)(other)
    time.sleep(0.001)
    short(urgent)
    for stream in (urgent, other):
        cu.cuStreamSynchronize(stream)
    (_, starts, ends), start = theirs.get().astype(np.int64).T, int(ours.get()[1])
    return {"started_us": (start - starts.min()) / 1000, "first_free_us": (ends.min() - starts.min()) / 1000}


def link_subject(source: Source) -> Subject:
    def reference(x: Any, weights: Any) -> dict[str, Any]:
        added = weights.reshape(16, -1, 4).sum((0, 2), dtype=np.uint32) if len(weights) > 1 else 0
        return {"y": 5 * np.roll(x, -_SHIFT) + added + 1}

    def run(gpu: Gpu, x: DeviceArray, weights: DeviceArray) -> dict[str, DeviceArray]:
        y, read = gpu.empty(len(x), np.uint32), weights if len(weights) > 1 else None
        gpu.load(source)["link"].bind(len(x) // THREADS, THREADS, x, read, y)()
        return {"y": y}

    def inputs(values: Any, shape: tuple[int, int]) -> dict[str, Any]:
        return {"x": values(shape[0], np.uint32), "weights": values(shape[1], np.uint32)}

    return Subject("link", inputs, reference, run, [(256, 1), (768, 64 * 768)], INTEGER_WAIVERS)
