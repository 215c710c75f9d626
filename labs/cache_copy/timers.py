"""The timers of `cache_copy`: a copy alone, a copy beside the decoder, and computing a cache again."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

from cache_copy.pages import Pages, Route
from common.first_token import Prompt, check_prompt
from common.models import Model
from common.variants import sampled_in_turn
from common.watched import Watched
from labkit.decode import WeightsUnavailable
from labkit.errors import Unsupported
from labkit.gpu import Gpu, cu
from labkit.measure import Timer, held_timer, wall_timer

#: Prepares a copy of the pages in a stream, and gives the function that queues it.
Way = Callable[[Gpu, Any, Pages], Callable[[], object]]
_QUEUED_COPIES = 256  # at a time, since a stream's queue has an end
_LENGTHS = 64, 256, 1024, 4096, 16384


def on_the_host(gpu: Gpu, way: Way, route: Route, pages: Pages) -> Timer:
    """Times from the first call until the last byte has arrived."""
    copy = way(gpu, gpu.stream, pages)
    return wall_timer(gpu, copy, before=partial(route.clear, pages), after=partial(route.check_ends, pages))


def queued_ahead(gpu: Gpu, way: Way, route: Route, pages: Pages) -> Timer:
    """Times only the card's work: the stream is held still while the host makes its calls."""
    starts = range(0, len(pages.sizes), _QUEUED_COPIES)
    parts = [held_timer(gpu, way(gpu, gpu.stream, pages.part(start, _QUEUED_COPIES))) for start in starts]

    def sample() -> float:
        route.clear(pages)
        us = sum(part() for part in parts)
        route.check_ends(pages)
        return us

    return sample


def beside(gpu: Gpu, watched: Watched, way: Way, route: Route, pages: Pages) -> Timer:
    """Repeats the copy in a stream of its own for as long as a reply lasts. `us` is the mean copy's."""
    stream = gpu.new_stream()
    copy = way(gpu, stream, pages)

    def sample() -> dict[str, float]:
        clock = []

        def copying() -> None:
            clock.append(time.perf_counter())
            while len(clock) == 1 or watched.is_running():
                copy()
                cu.cuStreamSynchronize(stream)
                clock.append(time.perf_counter())

        route.clear(pages)
        tokens = watched.during(copying)
        route.check_ends(pages)
        return {"us": 1e6 * (clock[-1] - clock[0]) / (len(clock) - 1), **tokens}

    return sample


def prompts(gpu: Gpu, model: Model, seed: int) -> pd.DataFrame:
    """Times a request with nothing cached, less the same request with its prompt in the cache."""
    try:
        longest = min(_LENGTHS[-1], model.checkpoint.config.positions - 1)
        check_prompt(gpu, model, Prompt(min(300, longest)))
    except (WeightsUnavailable, Unsupported) as error:
        return pd.DataFrame([{"problem": str(error)}])
    decoder = model.decoder(gpu, context=longest + 1)

    def sample(length: int) -> dict[str, float]:
        request = partial(model.request, decoder, model.prompt(length), 1)
        decoder.forget()
        uncached = request()
        return {"us": uncached - request(), "tokens": length}

    lengths = [*(length for length in _LENGTHS if length < longest), longest]
    table = sampled_in_turn(gpu, {f"{length} tokens": partial(sample, length) for length in lengths}, seed)
    return table.assign(token_bytes=model.facts()["cache_bytes"], problem="")
