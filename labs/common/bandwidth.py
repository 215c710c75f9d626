"""The card's read bandwidth, as the time that one kernel takes to read a buffer."""

import numpy as np

from labkit.gpu import DeviceArray, Gpu, Launch, Source
from labkit.measure import INTEGER_WAIVERS, Subject, Timer, evictor, held_timer

_THREADS, _BLOCK_BYTES, _CHECKSUMS, _APART = 256, 8192, 1024, 32  # as in common/read_all.cu


def _reading(gpu: Gpu, source: Source, data: DeviceArray, checksums: DeviceArray) -> Launch:
    blocks = -(-data.nbytes // _BLOCK_BYTES)
    return gpu.load(source)["read_all"].bind(blocks, _THREADS, data, data.nbytes // 16, checksums)


def read_timer(source: Source, data: DeviceArray, gpu: Gpu) -> Timer:
    """Microseconds for one read from cold. Several in a row are timed, so that the events' cost is lost."""
    read, repeats = _reading(gpu, source, data, gpu.zeros(_CHECKSUMS * _APART, np.uint32)), 4

    def in_a_row() -> None:
        for _ in range(repeats):
            read()

    return held_timer(gpu, in_a_row, per=repeats, before=gpu.once(evictor))


def read_subject(source: Source) -> Subject:
    def reference(words: np.ndarray) -> dict[str, np.ndarray]:
        sums = np.zeros(_CHECKSUMS * _APART, np.uint32)
        np.add.at(sums, np.arange(len(words)) // (_BLOCK_BYTES // 4) % _CHECKSUMS * _APART, words)
        return {"checksums": sums}

    def run(gpu: Gpu, words: DeviceArray) -> dict[str, DeviceArray]:
        _reading(gpu, source, words, checksums := gpu.zeros(_CHECKSUMS * _APART, np.uint32))()
        return {"checksums": checksums}

    shapes = [4, 40_004]
    return Subject(
        "read_all", lambda values, n: {"words": values(n, np.uint32)}, reference, run, shapes, INTEGER_WAIVERS
    )
