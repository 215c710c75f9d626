"""What a long context adds to a token.

Each token also reads the keys and values of all before it, which the KV cache holds. Past 384 tokens several
blocks share a head's keys, and one of them joins the results.
"""

from collections.abc import Callable, Sequence
from functools import partial

import pandas as pd

from common.models import STEPS, Model
from labkit.gpu import Gpu
from labkit.measure import Timer, interleave

SHORT = 128


def contexts(gpu: Gpu, model: Model, long: int) -> pd.DataFrame:
    """Times a token at a short context and at a `long` one."""
    return at_contexts(gpu, model, [SHORT, long], STEPS)


def at_contexts(gpu: Gpu, model: Model, lengths: Sequence[int], steps: int) -> pd.DataFrame:
    """Times a token after a prompt of each length, from a request for `steps` more."""

    def arm(length: int) -> Callable[[Gpu], Timer]:
        # A long prompt is slow to read, so the replicates share one decoder.
        decoder = model.decoder(gpu, context=length + steps + 1)
        return lambda _: partial(model.step, decoder, length, steps)

    arms = {f"{length} tokens": arm(length) for length in lengths}
    return interleave(gpu, arms, seed=model.seed, replicates=6, rounds=1)
