"""Pages that lie scattered over a pool on the host and a pool on the card, and the checks on their copies."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cache_copy.arms import IN
from labkit.gpu import Gpu, cu
from labkit.measure import expect_equal

_POOL_BYTES = 64 * 2**20
_MOST_PAGES = 2048


class Pages(NamedTuple):
    """The arguments of a batch. All are 64-bit words, and the first two are addresses."""

    targets: NDArray[np.uint64]
    sources: NDArray[np.uint64]
    sizes: NDArray[np.uint64]

    @classmethod
    def of(cls, *copies: tuple[int, int, int]) -> "Pages":
        """Takes a target, a source and a size for each page."""
        return cls(*np.array(copies, np.uint64).T.copy())

    def part(self, start: int, count: int) -> "Pages":
        return Pages(*(column[start : start + count] for column in self))


def moved_bytes(page_bytes: int) -> int:
    return min(_POOL_BYTES // 2, _MOST_PAGES * page_bytes)


class Route:
    """Two pools and a direction. The source's words count up from 1, so no two are alike."""

    def __init__(self, gpu: Gpu, direction: str, pinned: bool) -> None:
        self._gpu = gpu
        self._to_card = direction == IN
        words = np.arange(1, _POOL_BYTES // 4 + 1, dtype=np.uint32)
        self._host = gpu.mapped(len(words), np.uint32).host if pinned else np.empty_like(words)
        self._host[:] = words
        self._card = gpu.array(words)
        host, card = self._host.ctypes.data, self._card.pointer
        self._target, self._source = (card, host) if self._to_card else (host, card)
        self._arrived = gpu.once(_pinned_words, len(words)) if self._to_card else self._host

    def scattered(self, page_bytes: int, seed: int) -> Pages:
        """Picks pages at random from both pools."""
        count = moved_bytes(page_bytes) // page_bytes
        random = np.random.default_rng(seed)
        targets, sources = (
            (pool + page_bytes * random.permutation(_POOL_BYTES // page_bytes)[:count]).astype(np.uint64)
            for pool in (self._target, self._source)
        )
        return Pages(targets, sources, np.full(count, page_bytes, np.uint64))

    def unbroken(self, page_bytes: int) -> Pages:
        """Gives as many bytes as `scattered` does, in one piece."""
        return Pages.of((self._target, self._source, moved_bytes(page_bytes)))

    def clear(self, pages: Pages | None = None) -> None:
        """Zeroes the target: at least the ends of those pages, or else all of it."""
        if self._to_card:
            self._card.fill_bytes(0)
        else:
            self._host[_ends(pages.targets - self._target, pages.sizes) if pages else slice(None)] = 0
        self._gpu.sync()

    def check_ends(self, pages: Pages) -> None:
        """Checks the first and last word of each page, which is quick enough to follow every sample."""
        found = self._target_words()[_ends(pages.targets - self._target, pages.sizes)]
        expect_equal(found, 1 + _ends(pages.sources - self._source, pages.sizes), "A page's copy")

    def check_all(self, pages: Pages) -> None:
        """Checks every word of the target, so also that nothing else was written."""
        expected = np.zeros(_POOL_BYTES // 4, np.uint32)
        in_words = np.stack([pages.targets - self._target, pages.sources - self._source, pages.sizes]) // 4
        for target, source, size in in_words.T.tolist():
            expected[target : target + size] = np.arange(source + 1, source + size + 1, dtype=np.uint32)
        expect_equal(self._target_words(), expected, "The target of the copies")

    def _target_words(self) -> NDArray[np.uint32]:
        if self._to_card:
            cu.cuMemcpyDtoHAsync(self._arrived.ctypes.data, self._card.pointer, _POOL_BYTES, self._gpu.stream)
        self._gpu.sync()
        return self._arrived


def _pinned_words(gpu: Gpu, count: int) -> NDArray[np.uint32]:
    return gpu.mapped(count, np.uint32).host


def _ends(offsets: NDArray[np.uint64], sizes: NDArray[np.uint64]) -> NDArray[np.uint64]:
    return np.concatenate([offsets, offsets + sizes - 4]) // 4
