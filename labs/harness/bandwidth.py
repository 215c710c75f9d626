"""The card's read bandwidth, as the time that one kernel takes to read a buffer."""

from collections.abc import Callable

import numpy as np

from labkit.decode.compiling import load_with
from labkit.gpu import DeviceArray, Gpu, Launch, Source
from labkit.measure import INTEGER_WAIVERS, Subject, Timer, evictor, held_timer

_THREADS, _LOAD_BYTES, _CHECKSUMS = 256, 16, 1024  # as in kernels/read_all.cu
_IN_FLIGHT = (2, 4, 8)  # the H100's best leaves an H200's memory partly idle


def _block_bytes(in_flight: int) -> int:
    return in_flight * _THREADS * _LOAD_BYTES


def _reading(gpu: Gpu, source: Source, in_flight: int, data: DeviceArray, checksums: DeviceArray) -> Launch:
    kernel = load_with(gpu, source, {"IN_FLIGHT": in_flight})["read_all"]
    blocks = -(-data.nbytes // _block_bytes(in_flight))
    return kernel.bind(blocks, _THREADS, data, data.nbytes // _LOAD_BYTES, checksums)


def read_timer(source: Source, data: DeviceArray, gpu: Gpu) -> Timer:
    """Microseconds for one read from cold, with the number of loads in flight that is fastest on this card.

    Several reads in a row are timed, so that the events' cost is lost. The samples that choose are not kept.
    """
    checksums, repeats = gpu.zeros(_CHECKSUMS, np.uint32), 4

    def timer(in_flight: int) -> Callable[[], float]:
        read = _reading(gpu, source, in_flight, data, checksums)

        def in_a_row() -> None:
            for _ in range(repeats):
                read()

        return held_timer(gpu, in_a_row, per=repeats, before=gpu.once(evictor))

    timers = [timer(in_flight) for in_flight in _IN_FLIGHT]
    return min(timers, key=lambda sample: min(sample(), sample()))


def read_subject(source: Source) -> Subject:
    def checksums(words: np.ndarray, in_flight: int) -> np.ndarray:
        sums = np.zeros(_CHECKSUMS, np.uint32)
        np.add.at(sums, np.arange(len(words)) // (_block_bytes(in_flight) // 4) % _CHECKSUMS, words)
        return sums

    def reference(words: np.ndarray) -> dict[str, np.ndarray]:
        return {f"checksums_{n}": checksums(words, n) for n in _IN_FLIGHT}

    def run(gpu: Gpu, words: DeviceArray) -> dict[str, DeviceArray]:
        found = {}
        for n in _IN_FLIGHT:
            found[f"checksums_{n}"] = sums = gpu.zeros(_CHECKSUMS, np.uint32)
            _reading(gpu, source, n, words, sums)()
        return found

    shapes = [4, 40_004]
    return Subject(
        "read_all", lambda values, n: {"words": values(n, np.uint32)}, reference, run, shapes, INTEGER_WAIVERS
    )
