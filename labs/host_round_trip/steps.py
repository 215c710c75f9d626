"""The steps of `host_round_trip`: their launches, the host's answers, and their check and timer."""

import time
from collections.abc import Callable
from enum import IntEnum

import numpy as np

from labkit.gpu import Gpu, Launch, Source
from labkit.measure import Timer, expect_equal

_SETTLING = 8  # steps that the launch itself may delay


class Answerer(IntEnum):
    """Says who brings a step's answer, as in round_trip.cu."""

    OUTSIDE = 0
    DOORBELL = 1
    CARD = 2


class Steps:
    """Holds the buffers of `count` steps, whose forward pass takes `pass_us` and whose host `host_us`."""

    def __init__(self, gpu: Gpu, source: Source, count: int, pass_us: float, host_us: float) -> None:
        self.gpu = gpu
        self.count = count
        self._kernels = gpu.load(source)
        self.questions = gpu.mapped(count, np.uint32)
        self.from_host = gpu.mapped(1, np.uint32)
        self._asked = gpu.zeros(1, np.uint32)
        self._answer = gpu.zeros(1, np.uint32)
        self._stamps = gpu.empty(count, np.uint64)
        self._pass_ns = round(1000 * pass_us)
        self._host_ns = 1000 * host_us
        self._reply = self.from_host.host.data

    def launches(self, answerer: Answerer) -> tuple[list[Launch], Launch]:
        """Binds each step's `ask`, and the `forward` of them all."""
        answer = self.from_host if answerer == Answerer.OUTSIDE else self._answer
        asks = [
            self._kernels["ask"].bind(1, 1, step, answer, self.questions, self._asked, self._stamps)
            for step in range(self.count)
        ]
        forward = self._kernels["forward"].bind(
            1, 64, self._pass_ns, answerer, self._asked, self.from_host, self._answer
        )
        return asks, forward

    def answer(self, step: int) -> None:
        """Waits for a step's question, works for the host's time, and replies."""
        question = self.questions.wait(step)
        if self._host_ns:
            deadline = time.perf_counter_ns() + self._host_ns
            while time.perf_counter_ns() < deadline:
                pass
        self._reply[0] = question & 0xFFFF0000 | (5 * question + 1) & 0xFFFF

    def serve(self) -> None:
        """Answers every step in turn."""
        try:
            for step in range(self.count):
                self.answer(step)
        except BaseException:
            self._reply[0] = self.count << 16  # a stream's wait has no cap of its own
            raise

    def timer(self, run: Callable[[], object], most_runs: int) -> Timer:
        """Times `run` from one question to the next, on the card's clock, and checks the questions."""
        expected = [1 << 16]
        for step in range(2, self.count + 1):
            expected.append(step << 16 | (5 * expected[-1] + 1) & 0xFFFF)

        def sample() -> dict[str, float]:
            steps = []
            deadline = time.perf_counter() + 0.1
            for _ in range(most_runs):
                self.questions.host[:] = 0
                self.from_host.host[0] = 0
                run()
                steps += (np.diff(self._stamps.get()[_SETTLING:]) / 1000).tolist()
                expect_equal(self.questions.host, expected, "The chain of questions")
                if time.perf_counter() > deadline:
                    break
            median, p99 = np.percentile(steps, [50, 99])
            return {"us": median, "p99": p99, "mean": float(np.mean(steps)), "steps": len(steps)}

        return sample
