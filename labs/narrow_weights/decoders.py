"""Whole decoders with narrow weights, at the 1b and 8b shapes. Prompt passes are held to ordinary ones."""

from collections.abc import Sequence
from functools import partial

import pandas as pd

from common.first_token import Prompt, check_prompt, first_token
from common.models import PROMPT, Model
from common.variants import Variant, sampled_in_turn
from common.wide_pass import one_pass
from labkit.decode import Decoder
from labkit.decode.model import cost
from labkit.gpu import Gpu, cu
from labkit.measure import Timer

LONG_PROMPT = Prompt(2048)
STEPS = 16
_CONTEXT = 4096


def timed_together(gpu: Gpu, variants: Sequence[Variant], seed: int) -> pd.DataFrame:
    """Times a token, a pass of 1 and of 16, and a long prompt. An arm's name begins with its format."""
    arms: dict[str, Timer] = {}
    overheads = {}
    for variant in variants:
        model = variant.model(seed)
        decoder, overheads[variant.format] = _built(gpu, model, variant)
        check_prompt(gpu, model, LONG_PROMPT)
        timers: dict[str, Timer] = {
            "token": partial(model.step, decoder, PROMPT, STEPS),
            "pass of 1": one_pass(model, 1, gpu),
            "pass of 16": one_pass(model, 16, gpu),
            "prompt": first_token(gpu, model, LONG_PROMPT)(gpu),
        }
        arms |= {f"{variant.format}: {name}": timer for name, timer in timers.items()}
    table = sampled_in_turn(gpu, arms, seed)
    formats = table["arm"].str.partition(":")[0]
    return table.assign(shape=variants[0].shape, format=formats, overhead=formats.map(overheads))


def _built(gpu: Gpu, model: Model, variant: Variant) -> tuple[Decoder, float]:
    """Builds a decoder, and gives the percentage of memory that it takes beyond its weights and its cache."""
    free_before, _ = cu.cuMemGetInfo()
    decoder = Decoder(gpu, model.checkpoint, context=_CONTEXT)
    model.request(decoder, model.prompt(_CONTEXT - 2), 2)  # which makes the cache take all its memory
    free_after, _ = cu.cuMemGetInfo()
    needed = variant.stored_bytes() + cost.cache_bytes(decoder.config, _CONTEXT)
    return decoder, 100 * ((free_before - free_after) / needed - 1)
