"""The card's read bandwidth, as the time that one kernel takes to read a buffer."""

import numpy as np

from labkit.gpu import DeviceArray, Gpu, Launch, Source
from labkit.measure import INTEGER_WAIVERS, Subject, Timer, Values, evictor, held_timer

# As in common/read_all.cu.
_THREADS = 256
_BLOCK_BYTES = 8192
_CHECKSUMS = 1024
_CHECKSUM_STRIDE = 32  # in words


def _bind_read(gpu: Gpu, source: Source, data: DeviceArray, checksums: DeviceArray) -> Launch:
    blocks = -(-data.nbytes // _BLOCK_BYTES)
    return gpu.load(source)["read_all"].bind(blocks, _THREADS, data, data.nbytes // 16, checksums)


def read_timer(source: Source, data: DeviceArray, gpu: Gpu) -> Timer:
    """Times one read of `data` from a cold L2, in microseconds."""
    read = _bind_read(gpu, source, data, gpu.zeros(_CHECKSUMS * _CHECKSUM_STRIDE, np.uint32))
    repeats = 4  # so that the events' own cost is lost

    def in_a_row() -> None:
        for _ in range(repeats):
            read()

    return held_timer(gpu, in_a_row, per=repeats, before=gpu.once(evictor))


def read_subject(source: Source) -> Subject:
    """Describes `read_all` to the contracts."""

    def inputs(values: Values, count: int) -> dict[str, np.ndarray]:
        return {"words": values(count, np.uint32)}

    def reference(words: np.ndarray) -> dict[str, np.ndarray]:
        sums = np.zeros(_CHECKSUMS * _CHECKSUM_STRIDE, np.uint32)
        blocks = np.arange(len(words)) // (_BLOCK_BYTES // 4)
        np.add.at(sums, blocks % _CHECKSUMS * _CHECKSUM_STRIDE, words)
        return {"checksums": sums}

    def run(gpu: Gpu, words: DeviceArray) -> dict[str, DeviceArray]:
        checksums = gpu.zeros(_CHECKSUMS * _CHECKSUM_STRIDE, np.uint32)
        _bind_read(gpu, source, words, checksums)()
        return {"checksums": checksums}

    return Subject("read_all", inputs, reference, run, [4, 40_004], INTEGER_WAIVERS)
