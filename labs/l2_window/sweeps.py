"""The buffers and launches of `l2_window`, and NumPy's word on what they give."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.gpu import DeviceArray, Gpu, Launch, Source
from labkit.measure import INTEGER_WAIVERS, Subject, Values, expect_equal

THREADS = 256


class Sweeps:
    """Launches of l2_window.cu. Each takes half of the card's thread slots, so that two fit at once."""

    def __init__(self, source: Source, card: dict[str, Any]) -> None:
        self.source = source
        self.blocks: int = card["multiprocessors"] * card["threads_per_multiprocessor"] // 2 // THREADS

    def bind(self, gpu: Gpu, kernel: str, *args: object) -> Launch:
        return gpu.load(self.source)[kernel].bind(self.blocks, THREADS, *args)

    def reading(self, gpu: Gpu, kernel: str, data: DeviceArray) -> tuple[Launch, DeviceArray]:
        totals = gpu.empty(self.blocks * THREADS // 32, np.uint32)
        return self.bind(gpu, kernel, data, data.size // 4, totals), totals

    def writing(self, gpu: Gpu, kernel: str, data: DeviceArray, first: int = 0) -> Launch:
        return self.bind(gpu, kernel, data, data.size // 4, first)

    def probing(self, gpu: Gpu, data: DeviceArray) -> tuple[Launch, DeviceArray, DeviceArray]:
        """Up to five of each block's chunks, evenly spaced, are timed."""
        owned = data.size // (1024 * self.blocks)
        nth = -(-owned // 5)
        per_block = -(-owned // nth)
        cycles, seen = (gpu.empty(self.blocks * per_block, np.uint32) for _ in range(2))
        return self.bind(gpu, "probe", data, per_block, nth, cycles, seen), cycles, seen

    def warp_totals(self, data: NDArray[Any]) -> NDArray[Any]:
        sweep = self.blocks * THREADS * 4
        return np.pad(data, (0, -len(data) % sweep)).reshape(-1, sweep // 128, 128).sum((0, 2), np.uint32)

    def subjects(self) -> list[Subject]:
        def words(values: Values, count: int) -> dict[str, Any]:
            return {"data": values(count, np.uint32)}

        def counting(values: Values, count: int) -> dict[str, Any]:
            return {"count": count, "first": values(1, np.uint32)[0]}

        def read(kernel: str, gpu: Gpu, data: DeviceArray) -> dict[str, Any]:
            launch, totals = self.reading(gpu, kernel, data)
            launch()
            return {"totals": totals}

        def write(kernel: str, gpu: Gpu, count: int, first: int) -> dict[str, Any]:
            self.writing(gpu, kernel, data := gpu.empty(count, np.uint32), first)()
            return {"data": data}

        def probe(gpu: Gpu, data: DeviceArray) -> dict[str, Any]:
            self.writing(gpu, "bring_home", data)()  # must leave the words as they are
            launch, _, seen = self.probing(gpu, data)
            launch()
            return {"seen": seen}

        def totals(data: NDArray[Any]) -> dict[str, Any]:
            return {"totals": self.warp_totals(data)}

        def counted(count: int, first: int) -> dict[str, Any]:
            return {"data": np.arange(count, dtype=np.uint32) + first}

        sizes, chunks = (
            [4, 1028, 4 * self.blocks * THREADS * 5 + 12, 70_004],
            [2048 * self.blocks, 1024 * self.blocks],
        )
        subject = partial(Subject, waived=INTEGER_WAIVERS)
        return [
            *(
                subject(k, words, totals, partial(read, k), sizes)
                for k in ("read", "read_evict_first", "read_evict_last")
            ),
            *(
                subject(k, counting, counted, partial(write, k), sizes)
                for k in ("write", "write_evict_first")
            ),
            subject("bring_home, probe", words, lambda data: {"seen": data[::1024]}, probe, chunks),
        ]


class Arena:
    """The weights, and the antagonist's buffer."""

    def __init__(self, gpu: Gpu, nbytes: int, *, sweeps: Sweeps, swept_bytes: int, seed: int) -> None:
        host = np.random.default_rng(seed).integers(0, 2**32, nbytes // 16 * 4, np.uint32)
        self.sweeps, self.weights, self._totals = sweeps, gpu.array(host), sweeps.warp_totals(host)
        self.other = gpu.empty(swept_bytes // 16 * 4, np.uint32)
        sweeps.writing(gpu, "write", self.other)()

    def reader(self, gpu: Gpu, kernel: str = "read") -> tuple[Launch, Callable[[], None]]:
        """Its launch, and the check to make afterwards, which also wipes the output."""
        launch, totals = self.sweeps.reading(gpu, kernel, self.weights)

        def check() -> None:
            expect_equal(totals.get(), self._totals, kernel)
            totals.fill_bytes(0)

        return launch, check

    def antagonist(self, gpu: Gpu, kernel: str = "read") -> tuple[Launch, Callable[[], None]]:
        size = self.other.size
        if kernel.startswith("read"):
            launch, totals = self.sweeps.reading(gpu, kernel, self.other)
            total = size * (size - 1) // 2 % 2**32  # 0 + 1 + 2 + ...
            return launch, lambda: expect_equal(totals.get().sum(dtype=np.uint32), total, kernel)
        last = np.arange(size - 4, size)
        return self.sweeps.writing(gpu, kernel, self.other), lambda: expect_equal(
            self.other[-4:].get(), last, kernel
        )
