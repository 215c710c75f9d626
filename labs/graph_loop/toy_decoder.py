"""The toy decoder of `graph_loop`: its NumPy twin, one request on the card, and how an arm is checked."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labkit.gpu import DeviceArray, Gpu, Launch, Source, cu
from labkit.measure import INTEGER_WAIVERS, Subject, Timer, Values, expect_equal, wall_timer

Words = NDArray[np.uint32]
Run = Callable[[], object]  # decodes one whole sequence
Arm = Callable[["Request"], Run]

COUNT, DONE, END_TOKEN, CAP, SPIN = range(32, 37)  # the words of `Sequence` in decode_step.cuh
NEVER = 2**31  # a token that never comes


def sequence(lanes: ArrayLike, end_token: int, cap: int) -> Words:
    """Lays out a starting state as `Sequence`."""
    return np.append(lanes, [0, 0, end_token, cap, 0]).astype(np.uint32)


def decode(start: Words, layers: int) -> Words:
    """Computes in NumPy the tokens that a sequence must give."""
    x: Any = start[:32]
    lane = np.arange(32, dtype=np.uint32)
    out: list[int] = []
    while not out or (out[-1] != start[END_TOKEN] and len(out) < start[CAP]):
        for layer in range(layers):
            x = x + x[(lane + 1) % 32] + lane + layer
            x = (x ^ x >> 15) * np.uint32(0x2C1B3C6D)
            x = x ^ x >> 12
        out.append(np.bitwise_xor.reduce(x) % 131072)
    return np.array(out, np.uint32)


@cache
def workload(length: int, layers: int, seed: int) -> tuple[Words, Words]:
    """Draws a starting state whose end token comes at `length`, and the tokens up to there."""
    rng = np.random.default_rng(seed)
    while True:
        lanes = rng.integers(0, 2**32, 32, np.uint32)
        expected = decode(sequence(lanes, NEVER, length), layers)
        if expected[-1] not in expected[:-1]:
            return sequence(lanes, expected[-1], length + 100), expected


class Request:
    """One sequence on the card. Only the unrolled arm, which cannot stop, may look at `length`."""

    def __init__(self, gpu: Gpu, source: Source, start: DeviceArray, layers: int, length: int) -> None:
        self.gpu = gpu
        self.source = source
        self.start = start
        self.layers = layers
        self.length = length
        self.cap = int(start.get()[CAP])
        self.state = gpu.empty(len(start), np.uint32)
        self.tokens = gpu.empty(self.cap, np.uint32)
        self.done = self.state[DONE:]
        self.outbox = gpu.mapped(self.cap, np.uint32)
        self.cancel = gpu.mapped(1, np.uint32)
        self.posted_ns = gpu.empty(self.cap, np.uint64)
        self._kept: list[Launch] = []  # they own their packed arguments

    def step(
        self, last: str, *extra: object, overlap: bool = False, source: Source | None = None
    ) -> list[Launch]:
        """Binds the launches of one step. The kernel named `last` ends it, and also gets `extra`."""
        kernels = self.gpu.load(source or self.source)
        chain = [kernels["layer"].bind(1, 32, self.state, i, overlap) for i in range(self.layers - 1)]
        chain.append(kernels[last].bind(1, 32, self.state, self.layers - 1, overlap, self.tokens, *extra))
        self._kept += chain
        return chain

    def reset(self) -> None:
        cu.cuMemcpyDtoDAsync(self.state.pointer, self.start.pointer, self.start.nbytes, self.gpu.stream)
        self.tokens.fill_bytes(0xFF)
        self.outbox.host[:] = self.cancel.host[:] = 0

    def emitted(self) -> DeviceArray:
        return self.tokens[: self.state.get()[COUNT]]


def new_request(
    gpu: Gpu, source: Source, seed: int, length: int, layers: int = 1, spin: int = 0
) -> tuple[Request, Words]:
    """Uploads a request with `spin` cycles of work a step. Also returns the tokens that it must give."""
    start, expected = workload(length, layers, seed)
    on_card = gpu.array(np.append(start[:SPIN], np.uint32(spin)))
    return Request(gpu, source, on_card, layers, length), expected


def checked_timer(arm: Arm, r: Request, expected: Words, timer: Callable[..., Timer] = wall_timer) -> Timer:
    """Times a token, with the tokens compared after every sample."""

    def check() -> None:
        expect_equal(r.emitted().get(), expected, "The sequence")

    return timer(r.gpu, arm(r), per=r.length, before=r.reset, after=check)


def subject(name: str, arm: Arm, source: Source) -> Subject:
    """Sets an arm against the NumPy decoder, for the contracts."""

    def inputs(values: Values, shape: tuple[int, int, bool]) -> dict[str, Any]:
        layers, length, ends = shape
        start = sequence(values(32, np.uint32), NEVER, length)
        if ends:
            start[END_TOKEN], start[CAP] = decode(start, layers)[-1], length + 7
        return {"start": start, "layers": layers, "length": len(decode(start, layers))}

    def reference(start: Words, layers: int, length: int) -> dict[str, Words]:
        return {"tokens": decode(start, layers)}

    def run(gpu: Gpu, **given: Any) -> dict[str, DeviceArray]:
        r = Request(gpu, source, **given)
        decode_all = arm(r)
        r.reset()
        decode_all()
        return {"tokens": r.emitted()}

    # Kernels a step, tokens, and whether the end token comes.
    shapes = [(1, 1, True), (2, 8, True), (1, 21, False), (3, 13, True)]
    return Subject(name, inputs, reference, run, shapes, INTEGER_WAIVERS)
