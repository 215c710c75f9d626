"""Rings of pointers for constant_cache.cu to chase, and where each chase must end."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from labkit.gpu import DeviceArray, Gpu, Source
from labkit.measure import INTEGER_WAIVERS, Subject, Values, expect_equal

READS = 1024
#: (gpu, kernel, ring, starts, reads) gives where each thread ended, and the cycles that it took.
Chase = Callable[[Gpu, str, DeviceArray, DeviceArray, int], tuple[DeviceArray, DeviceArray]]


def ring(nbytes: int, parts: int = 1) -> NDArray[np.uint32]:
    """Makes a ring whose every word points to that word of the next 64-byte line, around its own part."""
    offsets = np.arange(0, nbytes, 4, dtype=np.uint32)
    part = nbytes // parts
    return offsets // part * part + (offsets + 64) % part


def _ends(ring: NDArray[Any], starts: NDArray[Any], reads: int) -> dict[str, NDArray[Any]]:
    for _ in range(2 * reads):
        starts = ring[starts // 4]
    return {"ends": starts}


def chase_subject(kernel: str, chase: Chase) -> Subject:
    def inputs(values: Values, shape: tuple[int, int]) -> dict[str, Any]:
        ring, starts = (values(count, np.uint32) % shape[0] * 4 for count in shape)
        return {"ring": ring, "starts": starts, "reads": 32}

    def run(gpu: Gpu, ring: DeviceArray, starts: DeviceArray, reads: int) -> dict[str, DeviceArray]:
        return {"ends": chase(gpu, kernel, ring, starts, reads)[0]}

    return Subject(kernel, inputs, _ends, run, [(1, 1), (16384, 128), (257, 33)], INTEGER_WAIVERS)


def latency(
    gpu: Gpu, chase: Chase, arm: str, x: int, words: NDArray[Any], starts: NDArray[Any]
) -> pd.DataFrame:
    """Takes six checked readings of the cycles a read. An arm's name starts with the memory that it reads."""
    starts = starts.astype(np.uint32)
    kernel = f"chase_{arm.partition(',')[0]}"
    readings = []
    expected = _ends(words, starts, READS)["ends"]
    with gpu.scope() as scope:
        on_device = scope.array(words), scope.array(starts)
        for _ in range(6):
            ends, cycles = chase(scope, kernel, *on_device, READS)
            expect_equal(ends.get(), expected, kernel)
            readings.append(cycles.get()[0] / READS)
    return pd.DataFrame({"arm": arm, "x": x, "block": range(6), "cycles": readings})


def chased(
    source: Source,
    fill_bank: Callable[..., object],
    gpu: Gpu,
    kernel: str,
    words: DeviceArray,
    starts: DeviceArray,
    reads: int,
) -> tuple[DeviceArray, DeviceArray]:
    """Chases a ring on the card. With its first two arguments bound, it is a `Chase`."""
    fill_bank(gpu, source, words)
    ends = gpu.empty(len(starts), np.uint32)
    cycles = gpu.empty(1, np.uint32)
    gpu.load(source)[kernel].bind(1, len(starts), words, starts, reads, ends, cycles)()
    return ends, cycles
