"""The trial of `graph_loop` on a shared card. Each loop has a process of its own, which it may bring down."""

import multiprocessing
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import cycle, islice
from multiprocessing.connection import Connection
from typing import Any

import pandas as pd

from graph_loop.arms import TAIL, WHILE
from graph_loop.toy_decoder import Request, new_request
from labkit.errors import LabkitError
from labkit.gpu import CudaError, Gpu, Source, cu
from labkit.gpu.graphs import add_loop, capture_into
from labkit.measure import expect_equal
from labkit.notebook.places import shipped
from labkit.records.folder import CUSTOM
from labkit.records.record import RECORD, Record

QUEUED = "WHILE, four launches queued"
UNROLLED = "unrolled graph"
BUSY = "long plain kernels"
ROLES = WHILE, TAIL, QUEUED, UNROLLED, BUSY
_TOKENS, _LONG_CYCLES = 500, 20_000_000
#: Processes start one after another while the others loop, and all stop this long after the last has.
_SECONDS_APART, _SECONDS, _PATIENCE = 0.3, 8.0, 60.0


def run_trial(device: int, sm: int, sources: Mapping[str, Source], processes: int, seed: int) -> pd.DataFrame:
    """Gives a row a process: its arm and rounds, and the `fault` that ended its context or a `problem`."""
    spawning = multiprocessing.get_context("spawn")
    ready = spawning.Barrier(processes)
    started = []
    try:
        for number, arm in enumerate(islice(cycle(ROLES), processes)):
            answer, theirs = spawning.Pipe(duplex=False)
            delay = number * _SECONDS_APART
            seconds = processes * _SECONDS_APART + _SECONDS
            part = _Part(arm, sources[arm], device, sm, seed, delay, seconds)
            process = spawning.Process(target=_serve, args=(part, ready, theirs))
            process.start()
            theirs.close()
            started.append((arm, answer, process))
        deadline = time.monotonic() + _PATIENCE
        return pd.DataFrame({"arm": arm, **asdict(_answer(answer, deadline))} for arm, answer, _ in started)
    finally:
        for _, _, process in started:
            process.kill()
            process.join()


def doubt_about(processes: pd.DataFrame) -> str:
    """Says why a trial settles nothing, if it does not."""
    if problems := [problem for problem in processes["problem"] if problem]:
        return f"{len(problems)} of the processes did not take part to the end: {problems[0]}"
    return ""


def stored_trial() -> Record | None:
    """Gives the newest trial among the results that came with labkit."""
    tables = (shipped() / "results" / CUSTOM).glob("graph_loop-*/*/graph_loop/shared_card.csv")
    records = [Record.read(table.with_name(RECORD)) for table in tables]
    return max(records, key=lambda record: record.recorded_at, default=None)


@dataclass(frozen=True)
class _Part:
    arm: str
    source: Source
    device: int
    sm: int
    seed: int
    delay: float  # these two are in seconds from when all are ready
    seconds: float


@dataclass
class _Outcome:
    rounds: int = 0
    fault: str = ""
    problem: str = ""


def _answer(pipe: Connection, deadline: float) -> _Outcome:
    with suppress(EOFError):
        if pipe.poll(max(deadline - time.monotonic(), 0)):
            return pipe.recv()
    return _Outcome(problem="it gave no answer")


def _serve(part: _Part, ready: Any, pipe: Connection) -> None:
    part.source.cubin(part.sm)  # before the clock starts
    ready.wait(_PATIENCE)
    deadline = time.monotonic() + part.seconds
    outcome = _Outcome()
    time.sleep(part.delay)
    try:
        # The scope is never left, because a context that has faulted refuses to free its memory.
        one_round = _prepared(Gpu(part.device), part)
        while not outcome.rounds or time.monotonic() < deadline:
            one_round()
            outcome.rounds += 1
    except LabkitError as error:
        if isinstance(error, CudaError) and error.ends_context:
            outcome.fault = error.status
        else:
            outcome.problem = str(error)
    pipe.send(outcome)
    os._exit(0)


def _prepared(gpu: Gpu, part: _Part) -> Callable[[], None]:
    length, spin = (1, _LONG_CYCLES) if part.arm == BUSY else (_TOKENS, 0)
    r, expected = new_request(gpu, part.source, part.seed, length, spin=spin)
    executable = _executable(part.arm, r)

    def one_round() -> None:
        for _ in range(4 if part.arm == QUEUED else 1):
            r.reset()
            cu.cuGraphLaunch(executable, gpu.stream)
        expect_equal(r.emitted().get(), expected, part.arm)

    return one_round


def _executable(arm: str, r: Request) -> Any:
    gpu = r.gpu
    if arm in (WHILE, QUEUED):
        graph = gpu.graph()
        handle, body = add_loop(graph)
        (step,) = r.step("finish_while", handle)
        capture_into(body, gpu.stream, step)
        return gpu.instantiate(graph)
    if arm == TAIL:
        (step,) = r.step("finish_tail")
        on_the_card = cu.CUgraphInstantiate_flags.CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH
        return gpu.instantiate(gpu.capture(step), int(on_the_card))
    (step,) = r.step("finish")

    def unrolled() -> None:
        for _ in range(r.length):
            step()

    return gpu.instantiate(gpu.capture(unrolled))
