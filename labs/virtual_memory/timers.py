"""The timers of `virtual_memory`: a cache's growth and single calls, idle or beside the decoder."""

import time
from collections.abc import Callable
from statistics import fmean
from typing import Any, Protocol

import numpy as np

from common.watched import Watched
from labkit.gpu import DeviceArray, Gpu, cu
from labkit.measure import Timer, expect_equal

GROWTHS = 16
REPLY_TOKENS = 10
#: Makes the driver call of that name, and gives its result.
Call = Callable[..., Any]


class Cache(Protocol):
    def grow(self, more: int) -> None: ...

    def address(self, offset: int) -> int:
        """Says where the bytes of the growth that began at `offset` now are."""


def growing(gpu: Gpu, make: Callable[[Gpu], Cache], held: int, step: int, watched: Watched | None) -> Timer:
    """Times 16 growths of a cache that holds `held` bytes. Beside the decoder, they end with its reply."""

    def sample() -> dict[str, float]:
        times: list[float] = []

        def grow() -> None:
            while len(times) < GROWTHS and not (times and watched and not watched.is_running()):
                start = time.perf_counter_ns()
                cache.grow(step)
                times.append((time.perf_counter_ns() - start) / 1000)

        with gpu.scope() as scope:
            cache = make(scope)
            cache.grow(held)
            mark = time.perf_counter_ns()  # new for each sample, since memory comes back with old marks in it
            _mark(gpu, cache, {0: held}, mark)
            tokens = {}
            if watched:
                watched.during(lambda: None)  # a reply to spare, while the card settles after allocating
                tokens = watched.during(grow)
            else:
                grow()
            added = {held + nth * step: step for nth in range(len(times))}
            _mark(gpu, cache, added, mark)
            _check(gpu, cache, {0: held} | added, mark)
        cu.cuCtxSynchronize()  # at which a pool gives back what it does not keep
        return {"us": fmean(times), "slowest_us": max(times), **tokens}

    return sample


def _ends(gpu: Gpu, cache: Cache, growths: dict[int, int]) -> dict[int, DeviceArray]:
    """Gives the first and last word of each growth, by their offsets in the cache."""
    return {
        offset + within: DeviceArray(cache.address(offset) + within, (1,), np.dtype(np.uint64), gpu.stream)
        for offset, nbytes in growths.items()
        for within in (0, nbytes - 8)
    }


def _mark(gpu: Gpu, cache: Cache, growths: dict[int, int], mark: int) -> None:
    cu.cuCtxSynchronize()  # a pool's block is not there until its stream has come that far
    for offset, word in _ends(gpu, cache, growths).items():
        word.set(np.array([mark + offset], np.uint64))


def _check(gpu: Gpu, cache: Cache, growths: dict[int, int], mark: int) -> None:
    ends = _ends(gpu, cache, growths)
    expect_equal(
        [word.get()[0] for word in ends.values()], [mark + offset for offset in ends], "The grown cache"
    )


def each_call(calls: Callable[[Call], object], watched: Watched | None) -> Timer:
    """Times every call that `calls` makes. Beside the decoder, each has a reply to itself."""

    def sample() -> dict[str, float]:
        figures = {}

        def call(name: str, *arguments: Any) -> Any:
            function, results = getattr(cu, name), []

            def timed() -> None:
                start = time.perf_counter_ns()
                results.append(function(*arguments))
                figures[name] = (time.perf_counter_ns() - start) / 1000

            if watched:
                figures[f"{name} longest_us"] = watched.during(timed)["longest_us"]
            else:
                timed()
            return results[0]

        calls(call)
        return figures

    return sample
