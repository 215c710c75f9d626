"""The library's own decoder, with a cache that grows and with one that is allocated at once."""

import time
from functools import partial
from statistics import median

import pandas as pd

from common.variants import Variant, sampled_in_turn
from labkit.decode import Decoder
from labkit.decode.engine import Chain, chain_engine
from labkit.gpu import Gpu, cu
from virtual_memory.arms import ALLOCATED, MAPPED

CONTEXT, CACHED = 32768, 16384
_STEPS = 16


def in_the_decoder(gpu: Gpu, seed: int) -> pd.DataFrame:
    """Times a token after a long prompt, whose reply must be the same in both."""
    model = Variant("1b", "16_bits").model(seed)
    Chain(gpu, model.checkpoint, 1)  # loads the weights, which the two then share
    chains, taken = {}, {}
    for arm in (ALLOCATED, MAPPED):
        free_before, _ = cu.cuMemGetInfo()
        chains[arm] = Chain(gpu, model.checkpoint, CONTEXT, cache_at_once=arm == ALLOCATED)
        _ = chains[arm].prompt_pass  # which a Decoder builds at once too
        taken[arm] = free_before - cu.cuMemGetInfo()[0]

    cache = chains[MAPPED].cache
    first_room, growths = cache.room, []
    while cache.room < CACHED:
        start = time.perf_counter_ns()
        cache.make_room(cache.room + 1)
        growths.append((time.perf_counter_ns() - start) / 1000)

    decoders = {arm: Decoder(gpu, model.checkpoint, engine=chain_engine(chains[arm])) for arm in chains}
    timers = {arm: partial(model.step, decoder, CACHED, _STEPS) for arm, decoder in decoders.items()}
    table = sampled_in_turn(gpu, timers, seed)
    return table.assign(taken=table["arm"].map(taken), grow_us=median(growths), grows_by=first_room)
