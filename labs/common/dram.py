"""What the labs on random reads share: a buffer far larger than L2, and the bandwidth to judge it by."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.gpu import DeviceArray, Gpu, Launch, Source, cu
from labkit.gpu.card import attribute
from labkit.measure import Timer, held_timer

DEFAULT_MIB = 1024
_TIMES_L2 = 16  # so that at most a sixteenth of random reads can hit L2
_COPIES = 6.5  # of a table, that the hash lab holds at once


def table_bytes(mib: int, card: dict[str, Any]) -> int:
    """Rounds a size down to a power of two, in bytes. Only the default is fitted to the card first."""
    if mib == DEFAULT_MIB:
        mib = max(mib, 2 ** int(np.ceil(np.log2(_TIMES_L2 * card["l2_bytes"] / 2**20))))
        mib = min(mib, 2048, int(0.75 * card["memory_bytes"] / _COPIES / 2**20))
    return 2 ** int(np.log2(mib)) * 2**20


def too_small(nbytes: int, card: dict[str, Any]) -> str:
    """Says why a table's reads are in doubt, if L2 can hold too much of it."""
    share = card["l2_bytes"] / nbytes
    if share > 1 / _TIMES_L2:
        return f"L2 can hold {share:.0%} of the table, so these are not all reads of DRAM"
    return ""


def scramble(x: NDArray[Any]) -> NDArray[np.uint32]:
    """Permutes 32-bit words as scramble.cuh does."""
    x = (x ^ x >> 16) * np.uint32(0x7FEB352D)
    x = (x ^ x >> 15) * np.uint32(0x846CA68B)
    return x ^ x >> 16


def everywhere(kernel: Any, *args: object) -> Launch:
    """Binds a launch of as many 256-thread blocks as the card holds at once."""
    each = cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(kernel.function, 256, 0)
    return kernel.bind(each * attribute("MULTIPROCESSOR_COUNT"), 256, *args)


def make_pairs(gpu: Gpu, source: Source, nbytes: int, seed: int) -> DeviceArray:
    """Fills a buffer in which pair i is a key that no other pair has, and i."""
    pairs = gpu.empty((nbytes // 8, 2), np.uint32)
    everywhere(gpu.load(source)["make_pairs"], pairs, len(pairs), seed)()
    return pairs


def copy_time(gpu: Gpu, source: DeviceArray, target: DeviceArray) -> Any:
    """Times a device copy, in microseconds for each byte read or written."""
    copy = partial(cu.cuMemcpyDtoDAsync, target.pointer, source.pointer, source.nbytes, gpu.stream)
    return held_timer(gpu, copy, per=2 * source.nbytes)


def copy_rate(source: DeviceArray, target: DeviceArray, gpu: Gpu) -> Timer:
    timer = copy_time(gpu, source, target)
    return lambda: {"gb_s": 1 / timer() / 1000}


def read_checksum(nbytes: int, size: int, reads: int) -> NDArray[np.uint32]:
    """Computes what `read_randomly` adds up. A pair's value is its index, so a start gives a sum."""
    count = size // 8
    starts = scramble(np.arange(reads, dtype=np.uint32)) % np.uint32(nbytes // size) * np.uint32(count)
    return np.array([(count * int(starts.sum()) + reads * sum(range(count))) % 2**32], np.uint32)
