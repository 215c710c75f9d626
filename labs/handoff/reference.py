"""The chain of stages of `handoff` in NumPy, and how an arm is checked against it."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.gpu import DeviceArray, Gpu
from labkit.measure import INTEGER_WAIVERS, Subject, Timer, Values, expect_equal, held_timer

Run = Callable[[], object]  # queues one whole chain
#: (gpu, the first words, the output, stages, cycles of work a stage)
Arm = Callable[[Gpu, DeviceArray, DeviceArray, int, int], Run]


def run_chain(start: NDArray[np.uint32], length: int, joined: bool) -> NDArray[np.uint32]:
    """Computes a chain's last words. Unless `joined`, each block goes on from its own word alone."""
    words: Any = start
    block = np.arange(len(start), dtype=np.uint32)
    for index in range(length):
        received = words.sum(dtype=np.uint32) if joined or index == 0 else words
        x = received + block + np.uint32(index)
        x = (x ^ x >> 15) * np.uint32(0x2C1B3C6D)
        words = x ^ x >> 12
    return words


def subject(name: str, arm: Arm, joined: bool, shapes: Iterable[tuple[int, int]]) -> Subject:
    """Sets an arm against NumPy, for the contracts. A shape is a number of blocks and of stages."""

    def inputs(values: Values, shape: tuple[int, int]) -> dict[str, Any]:
        return {"start": values(shape[0], np.uint32), "length": shape[1]}

    def reference(start: NDArray[np.uint32], length: int) -> dict[str, Any]:
        return {"words": run_chain(start, length, joined)}

    def run(gpu: Gpu, start: DeviceArray, length: int) -> dict[str, DeviceArray]:
        out = gpu.empty(len(start), np.uint32)
        arm(gpu, start, out, length, 0)()
        return {"words": out}

    return Subject(name, inputs, reference, run, list(shapes), INTEGER_WAIVERS)


@cache
def _workload(
    size: int, length: int, joined: bool, seed: int
) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    start = np.random.default_rng(seed).integers(0, 2**32, size, np.uint32)
    return start, run_chain(start, length, joined)


def checked_timer(gpu: Gpu, arm: Arm, joined: bool, size: int, length: int, spin: int, seed: int) -> Timer:
    """Times a stage on a held stream, with the words compared after every sample."""
    start, expected = _workload(size, length, joined, seed)
    out = gpu.empty(size, np.uint32)

    def check() -> None:
        expect_equal(out.get(), expected, "The chain")

    run = arm(gpu, gpu.array(start), out, length, spin)
    return held_timer(gpu, run, per=length, before=lambda: out.fill_bytes(0), after=check)
