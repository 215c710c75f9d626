"""The launches of l2_window.cu, and their NumPy references."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.gpu import DeviceArray, Gpu, Launch, Source
from labkit.measure import INTEGER_WAIVERS, Subject, Values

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
        """Binds a probe that times up to five of each block's chunks, evenly spaced."""
        owned = data.size // (1024 * self.blocks)
        nth = -(-owned // 5)
        per_block = -(-owned // nth)
        cycles = gpu.empty(self.blocks * per_block, np.uint32)
        seen = gpu.empty(self.blocks * per_block, np.uint32)
        return self.bind(gpu, "probe", data, per_block, nth, cycles, seen), cycles, seen

    def warp_totals(self, data: NDArray[Any]) -> NDArray[Any]:
        """Computes in NumPy the sum that each warp of a reader must give."""
        sweep = self.blocks * THREADS * 4
        padded = np.pad(data, (0, -len(data) % sweep))
        return padded.reshape(-1, sweep // 128, 128).sum((0, 2), np.uint32)

    def subjects(self) -> list[Subject]:
        """Sets every kernel against NumPy, for the contracts."""

        def words(values: Values, count: int) -> dict[str, Any]:
            return {"data": values(count, np.uint32)}

        def counting(values: Values, count: int) -> dict[str, Any]:
            return {"count": count, "first": values(1, np.uint32)[0]}

        def read(kernel: str, gpu: Gpu, data: DeviceArray) -> dict[str, Any]:
            launch, totals = self.reading(gpu, kernel, data)
            launch()
            return {"totals": totals}

        def write(kernel: str, gpu: Gpu, count: int, first: int) -> dict[str, Any]:
            data = gpu.empty(count, np.uint32)
            self.writing(gpu, kernel, data, first)()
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

        sizes = [4, 1028, 4 * self.blocks * THREADS * 5 + 12, 70_004]
        chunks = [2048 * self.blocks, 1024 * self.blocks]
        readers = ("read", "read_evict_first", "read_evict_last")
        writers = ("write", "write_evict_first")
        subject = partial(Subject, waived=INTEGER_WAIVERS)
        return [
            *(subject(kernel, words, totals, partial(read, kernel), sizes) for kernel in readers),
            *(subject(kernel, counting, counted, partial(write, kernel), sizes) for kernel in writers),
            subject("bring_home, probe", words, lambda data: {"seen": data[::1024]}, probe, chunks),
        ]
