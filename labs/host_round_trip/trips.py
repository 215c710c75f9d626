"""The steps of `host_round_trip`, their checks and times, and a busy host."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np

from labkit.gpu import Gpu, Launch, Source
from labkit.measure import Timer, expect_equal

OUTSIDE, DOORBELL, CARD = range(3)  # who brings the answer: Answerer, in round_trip.cu
_SETTLING = 8  # steps that the launch itself may delay


class Steps:
    def __init__(self, gpu: Gpu, source: Source, count: int, pass_us: float, host_us: float) -> None:
        self.gpu, self.count, self._kernels = gpu, count, gpu.load(source)
        self.questions, self.from_host = gpu.mapped(count, np.uint32), gpu.mapped(1, np.uint32)
        self._asked, self._answer = gpu.zeros(1, np.uint32), gpu.zeros(1, np.uint32)
        self._stamps, self._pass_ns, self._host_ns = (
            gpu.empty(count, np.uint64),
            round(1000 * pass_us),
            1000 * host_us,
        )
        self._reply = self.from_host.host.data

    def launches(self, answerer: int) -> tuple[list[Launch], Launch]:
        """Each step's `ask`, and the `forward` of them all."""
        rest = (
            self.from_host if answerer == OUTSIDE else self._answer,
            self.questions,
            self._asked,
            self._stamps,
        )
        asks = [self._kernels["ask"].bind(1, 1, step, *rest) for step in range(self.count)]
        return asks, self._kernels["forward"].bind(
            1, 64, self._pass_ns, answerer, self._asked, self.from_host, self._answer
        )

    def answer(self, step: int) -> None:
        """The host's part: waits for the question, works for its time, and replies."""
        question = self.questions.wait(step)
        if self._host_ns:
            deadline = time.perf_counter_ns() + self._host_ns
            while time.perf_counter_ns() < deadline:
                pass
        self._reply[0] = question & 0xFFFF0000 | (5 * question + 1) & 0xFFFF

    def serve(self) -> None:
        try:
            for step in range(self.count):
                self.answer(step)
        except BaseException:
            self._reply[0] = self.count << 16  # a stream's wait has no cap of its own
            raise

    def timer(self, run: Callable[[], object], most_runs: int) -> Timer:
        """From one question to the next, on the card's clock."""
        expected = [1 << 16]
        for step in range(2, self.count + 1):
            expected.append(step << 16 | (5 * expected[-1] + 1) & 0xFFFF)

        def sample() -> dict[str, float]:
            steps, deadline = [], time.perf_counter() + 0.1
            for _ in range(most_runs):
                self.questions.host[:] = self.from_host.host[0] = 0
                run()
                steps += (np.diff(self._stamps.get()[_SETTLING:]) / 1000).tolist()
                expect_equal(self.questions.host, expected, "The chain of questions")
                if time.perf_counter() > deadline:
                    break
            median, p99 = np.percentile(steps, [50, 99])
            return {"us": median, "p99": p99, "mean": float(np.mean(steps)), "steps": len(steps)}

        return sample


def core_share(seconds: float = 0.2) -> float:
    """How much of the time a spinning thread runs, judged by the gaps in its clock."""
    start = last = time.perf_counter()
    lost = 0.0
    while last - start < seconds:
        now = time.perf_counter()
        lost, last = lost + (now - last) * (now - last > 1e-4), now
    return 1 - lost / (last - start)


@contextmanager
def busy_host(most_cores: int = 16) -> Iterator[int]:
    """Keeps this process to some cores, and spins another on each. Gives how many."""
    before = os.sched_getaffinity(0)
    cores = set(sorted(before)[:most_cores])
    spin = "import signal; signal.alarm(60); print(flush=True)\nwhile True: pass"
    with ExitStack() as stack:
        stack.callback(_keep_to, before)
        _keep_to(cores)
        for core in cores:
            rival = stack.enter_context(
                subprocess.Popen([sys.executable, "-IS", "-c", spin], stdout=subprocess.PIPE)
            )
            stack.callback(rival.kill)
            os.sched_setaffinity(rival.pid, {core})
            assert rival.stdout
            rival.stdout.readline()
        yield len(cores)


def _keep_to(cores: set[int]) -> None:
    for thread in os.listdir("/proc/self/task"):  # the driver's too
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cores)
