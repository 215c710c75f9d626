"""The graphs of `graph_update`, and the clock and the check around a change to one."""

import time
from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np

from common.batch_job import affine
from labkit.gpu import DeviceArray, Gpu, Launch, Source, add_loop, cu
from labkit.measure import INTEGER_WAIVERS, Subject, Timer, expect_equal

#: Prepares and yields "", then yields the name of each phase as it ends. Its argument differs every time.
Request = Callable[[int], Generator[str, None, Sequence[tuple[int, int]]]]
PHASES = ("build", "instantiate", "upload", "change", "launch")


def append(graph: Any, params: Sequence[Any], after: Sequence[Any] = ()) -> list[Any]:
    """Adds nodes in a line that follows the last of `after`. Gives those of `after` and the new ones."""
    nodes = list(after)
    for each in params:
        nodes.append(cu.cuGraphAddNode(graph, nodes[-1:] or None, None, len(nodes[-1:]), each))
    return nodes


def folded(runs: Sequence[tuple[int, int]]) -> int:
    """Computes the word, from 0, after so many steps with each amount."""
    word = np.zeros(1, np.uint32)
    for steps, amount in runs:
        word = affine(word, steps, amount)
    return int(word[0])


class Work:
    """Builds lines of `count` steps. With `looping` each is the body of a WHILE node that makes one pass."""

    def __init__(self, gpu: Gpu, source: Source, count: int, looping: bool = False) -> None:
        self.gpu = gpu
        self.count = count
        self._looping = looping
        self.kernels = gpu.load(source)
        self._state = gpu.zeros(2, np.uint32)  # the word, and the loop's count of passes
        self.arguments = gpu.array(np.ones(2, np.uint32))
        self.word = self._state[:1]

    def step(self, amount: int | DeviceArray) -> Launch:
        """Binds a step that adds `amount`, which it reads from memory if that is an array."""
        name = "step_from_memory" if isinstance(amount, DeviceArray) else "step"
        return self.kernels[name].bind(1, 1, self.word, amount)

    def graph(self, fill: Callable[[Any], list[Any]]) -> tuple[Any, list[Any]]:
        """Builds a graph whose nodes `fill` adds and gives. Gives the graph and those nodes."""
        graph = self.gpu.graph()
        loop, body = add_loop(graph) if self._looping else (0, graph)
        nodes = fill(body)
        if self._looping:
            append(body, [self.kernels["leave"].bind(1, 1, loop, self._state[1:]).node()], nodes)
        return graph, nodes

    def line(self, step: Launch, count: int = 0) -> tuple[Any, list[Any]]:
        """Builds a graph that repeats `step`. Gives the graph and its nodes."""
        return self.graph(lambda graph: append(graph, [step.node()] * (count or self.count)))

    def ready(self, graph: Any) -> Any:
        """Instantiates `graph`, and launches it once."""
        executable = self.gpu.instantiate(graph)
        self.run(executable)
        return executable

    def run(self, executable: Any) -> None:
        cu.cuGraphLaunch(executable, self.gpu.stream)
        cu.cuStreamSynchronize(self.gpu.stream)

    def take(self) -> int:
        """Reads the word, and sets it back to 0."""
        word = int(self._state.get()[0])
        self._state.set(np.zeros(2, np.uint32))
        return word

    def timer(self, request: Request) -> Timer:
        """Times a request's phases, and checks the word against the steps that the request returns."""
        amounts = iter(range(2, 2**31))

        def sample() -> dict[str, float]:
            phases = request(next(amounts))
            times = dict.fromkeys(PHASES, 0.0)
            next(phases)
            self.take()
            try:
                while True:
                    start = time.perf_counter_ns()
                    phase = next(phases)
                    times[phase] = (time.perf_counter_ns() - start) / 1000
            except StopIteration as ended:
                expect_equal(self.take(), folded(ended.value), "The changed graph")
            return {"us": sum(times.values()) - times["build"], **times}

        return sample


def step_subject(source: Source) -> Subject:
    """Describes the three kinds of step to the contracts."""

    def reference(word: Any, amounts: Any) -> dict[str, Any]:
        for amount in amounts:
            word = 5 * (5 * word + amount) + 3
            word = 5 * word + amount if amount else word
        return {"word": word}

    def run(gpu: Gpu, word: DeviceArray, amounts: DeviceArray) -> dict[str, DeviceArray]:
        for n in range(len(amounts)):
            gpu.load(source)["step_from_memory"].bind(1, 1, word, amounts[n:])()
            gpu.load(source)["step"].bind(1, 1, word, 3)()
            gpu.load(source)["step_unless_zero"].bind(1, 1, word, amounts[n:])()
        return {"word": word}

    def inputs(values: Any, count: int) -> dict[str, Any]:
        return {"word": values(1, np.uint32), "amounts": np.append(values(count, np.uint32), np.uint32(0))}

    return Subject("step", inputs, reference, run, [1, 9], INTEGER_WAIVERS, in_place=["word"])
