"""A batch job that keeps the card full, in this process or another, and its check."""

import math
import multiprocessing
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, Protocol

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from labkit.errors import LabkitError, Unsupported
from labkit.gpu import DeviceArray, Gpu, Launch, Source, attribute, capture_into, cu
from labkit.gpu.arrays import BATCHES_LAUNCHES
from labkit.measure import INTEGER_WAIVERS, Subject, expect_equal, held_timer

COMPUTE, MEMORY = "compute", "memory"  # what bounds the job
THREADS = 256
WAVES = 4  # a kernel has as many blocks as fill the card that many times
_FACTOR = 5
_FILL = 0x01010101
_DATA_BYTES = 2**29
_GRAPH_US = 2000  # of work in one graph of the job's kernels
_AHEAD_US = 12_000  # of work that the host keeps queued
_TRIES = 8


class TimeLog:
    """Holds the times that kernels note on the card's clock: `note_time`, in sharing.cu."""

    def __init__(self, gpu: Gpu, room: int) -> None:
        self.room = room
        self._words = gpu.zeros(room, np.uint64)  # the count, and then the times
        self.mapped_count = gpu.mapped(1, np.uint32)
        self.arguments = (self._words, room, self.mapped_count)

    @property
    def count(self) -> int:
        return int(self.mapped_count.host[0])

    def clear(self) -> None:
        self._words[:1].set(np.zeros(1, np.uint64))
        self.mapped_count.host[0] = 0

    def nanoseconds(self) -> NDArray[np.int64]:
        return self._words[1 : self.count + 1].get().astype(np.int64)


def affine(x: Any, times: int, added: int = 1) -> NDArray[np.uint32]:
    """Applies `x = 5 * x + added` so many times, in 32 bits."""
    power = pow(_FACTOR, times, (_FACTOR - 1) * 2**32)
    offset = added * (power - 1) // (_FACTOR - 1)
    return np.asarray(x, np.uint32) * np.uint32(power % 2**32) + np.uint32(offset % 2**32)


def filled(gpu: Gpu, nbytes: int) -> DeviceArray:
    """Allocates words whose sum `filled_sum` gives."""
    data = gpu.empty(nbytes // 4, np.uint32)
    data.fill_bytes(_FILL % 256)
    return data


def filled_sum(words: int) -> int:
    return words * _FILL % 2**32


def launch_graph(executable: Any, stream: Any) -> None:
    """Launches a graph and flushes it, for a caller that then only polls memory."""
    cu.cuGraphLaunch(executable, stream)
    if BATCHES_LAUNCHES:
        driver.cuStreamQuery(stream)


def blocks_that_fit(kernel: Any) -> int:
    """Counts the blocks of `kernel` that the card holds at once."""
    each = cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(kernel.function, THREADS, 0)
    return int(each * attribute("MULTIPROCESSOR_COUNT"))


class _Kernels:
    """Binds the job's kernels. Their `work` is a thread's reads or its multiplications, as `bound` says."""

    def __init__(self, gpu: Gpu, source: Source, bound: str) -> None:
        self._kernel = gpu.load(source)["job"]
        self._bound = bound
        self._blocks = WAVES * blocks_that_fit(self._kernel)
        self._data = gpu.once(filled, _DATA_BYTES if bound == MEMORY else 16)
        self.sums = gpu.empty(self._blocks * THREADS // 32, np.uint32)
        self.log = TimeLog(gpu, 2**20)

    def _reads_and_rounds(self, work: int) -> tuple[int, int]:
        return (work, 0) if self._bound == MEMORY else (0, work)

    def launch(self, work: int, number: int) -> Launch:
        """Binds a kernel that reads on from where the last stopped, so that nothing comes from L2."""
        reads, rounds = self._reads_and_rounds(work)
        pieces = self._data.nbytes // 16
        first = number * reads * self._blocks * THREADS % pieces
        reading = self._data, pieces - 1, first, reads
        rest = rounds, _FACTOR, self.sums, *self.log.arguments
        return self._kernel.bind(self._blocks, THREADS, *reading, *rest)

    def expected(self, work: int) -> NDArray[np.uint32]:
        """Computes the sum that each warp must leave."""
        reads, rounds = self._reads_and_rounds(work)
        warps = np.arange(self._blocks * THREADS // 32, dtype=np.uint32)
        summed = 1024 * warps + np.uint32((sum(range(32)) + filled_sum(32 * 4 * reads)) % 2**32)
        return affine(summed, rounds, 32)


def _work_per_us(gpu: Gpu, source: Source, bound: str) -> float:
    """Measures the work that a kernel of the job gets through in a microsecond."""
    work = 16 if bound == MEMORY else 4096
    with gpu.scope() as scope:
        timer = held_timer(scope, _Kernels(scope, source, bound).launch(work, 0))
        return work / min(timer() for _ in range(5))


class Neighbour(Protocol):
    """A job that `beside` can run, in this process or another."""

    def start(self) -> None: ...
    def top_up(self) -> None: ...
    def stop(self) -> NDArray[np.int64] | None: ...


class Job:
    """Runs one kernel after another, with blocks of about `block_us`, for as long as it is topped up."""

    def __init__(
        self, gpu: Gpu, source: Source, block_us: float, bound: str = COMPUTE, stream: Any = None
    ) -> None:
        self._kernels = _Kernels(gpu, source, bound)
        self._stream = stream or gpu.new_stream()
        self._work = max(1, round(WAVES * block_us * gpu.once(_work_per_us, source, bound)))
        self._length = math.ceil(_GRAPH_US / (WAVES * block_us))
        self._ahead = max(4, math.ceil(_AHEAD_US / (WAVES * block_us)))
        launches = [self._kernels.launch(self._work, number) for number in range(self._length)]

        def enqueue() -> None:
            for launch in launches:
                launch(self._stream)

        graph = capture_into(gpu.graph(), self._stream, enqueue)
        self._graph = gpu.instantiate(graph)
        self._queued = 0
        self._ran_dry = False

    def start(self) -> None:
        """Queues the first kernels, and waits until one runs."""
        self._kernels.sums.fill_bytes(0)
        self._kernels.log.clear()
        self._queued = 0
        self._queue(self._ahead)
        self._ran_dry = False
        self._kernels.log.mapped_count.wait(0)

    def top_up(self) -> None:
        """Queues kernels to keep the lead over the card."""
        started = self._kernels.log.count
        self._ran_dry |= started >= self._queued
        self._queue(started + self._ahead)

    def stop(self) -> NDArray[np.int64] | None:
        """Drains and checks the job. Gives when each kernel started, or None if the job ever ran dry."""
        self._ran_dry |= self._kernels.log.count >= self._queued
        cu.cuStreamSynchronize(self._stream)
        expect_equal(self._kernels.sums.get(), self._kernels.expected(self._work), "The batch job")
        if not self._ran_dry:
            return self._kernels.log.nanoseconds()
        self._ahead *= 2  # a slow caller needs a longer lead
        return None

    def _queue(self, kernels: int) -> None:
        if kernels + self._length >= self._kernels.log.room:
            raise LabkitError("The batch job has reached its cap, and what runs beside it has not ended.")
        while self._queued < kernels:
            launch_graph(self._graph, self._stream)
            self._queued += self._length


class JobElsewhere:
    """Runs a `Job` in a process of its own, which ends with the scope."""

    def __init__(self, gpu: Gpu, source: Source, block_us: float) -> None:
        spawning = multiprocessing.get_context("spawn")
        self._pipe, theirs = spawning.Pipe()
        process = spawning.Process(target=_serve, args=(theirs, gpu.device.device_id, source, block_us))
        process.start()
        theirs.close()
        gpu.own(process, self._end)
        if problem := self._answer():
            raise Unsupported(f"a second process cannot use the card: {problem}")

    def start(self) -> None:
        self._pipe.send("start")
        self._answer()

    def top_up(self) -> None:
        pass

    def stop(self) -> NDArray[np.int64] | None:
        self._pipe.send("stop")
        return self._answer()

    def _end(self, process: Any) -> None:
        self._pipe.close()
        process.join(10)
        process.kill()

    def _answer(self) -> Any:
        with suppress(EOFError):
            if self._pipe.poll(60):
                return self._pipe.recv()
        raise LabkitError("The batch job's process has stopped answering.")


def _serve(pipe: Connection, device: int, source: Source, block_us: float) -> None:
    """Runs the job in the second process, from each "start" to its "stop"."""
    try:
        gpu = Gpu(device)
    except LabkitError as error:
        return pipe.send(str(error))
    with gpu, suppress(EOFError):
        job = Job(gpu, source, block_us)
        pipe.send("")
        while pipe.recv():
            job.start()
            pipe.send("started")
            while not pipe.poll():
                job.top_up()
            pipe.recv()
            pipe.send(job.stop())


def beside(job: Neighbour | None, run: Callable[[Callable[[], object]], Any]) -> tuple[Any, Any]:
    """Calls `run(top_up)` while the job runs. Gives its result, and the starts of the job's kernels."""
    if job is None:
        return run(lambda: None), None
    for _ in range(_TRIES):
        job.start()
        result = run(job.top_up)
        if (starts := job.stop()) is not None:
            return result, starts
    raise LabkitError(f"The host fell behind the batch job in each of {_TRIES} tries: it is too busy.")


def job_subject(source: Source) -> Subject:
    """Describes the job's kernel to the contracts."""

    def reference(data: NDArray[np.uint32], reads: int, rounds: int) -> dict[str, Any]:
        x = np.arange(3 * THREADS, dtype=np.uint32)
        pieces = data.reshape(-1, 4).sum(1, dtype=np.uint32)
        x += np.resize(np.roll(pieces, -7), (reads, len(x))).sum(0, dtype=np.uint32)
        for _ in range(rounds):
            x = x * np.uint32(_FACTOR) + np.uint32(1)
        return {"sums": x.reshape(-1, 32).sum(1, dtype=np.uint32)}

    def run(gpu: Gpu, data: DeviceArray, reads: int, rounds: int) -> dict[str, DeviceArray]:
        sums = gpu.empty(3 * THREADS // 32, np.uint32)
        log = TimeLog(gpu, 2)
        work = data, len(data) // 4 - 1, 7, reads, rounds, _FACTOR
        gpu.load(source)["job"].bind(3, THREADS, *work, sums, *log.arguments)()
        return {"sums": sums}

    def inputs(values: Any, shape: tuple[int, int]) -> dict[str, Any]:
        return {"data": values(4096, np.uint32), "reads": shape[0], "rounds": shape[1]}

    return Subject("job", inputs, reference, run, [(0, 37), (5, 0), (2, 16)], INTEGER_WAIVERS)
