"""The time to the first token after a long prompt.

A prompt is read in passes of sixteen tokens, and all but the last skip the output head. So does the arm that
reads it one token at a time. A third request changes only the last 32 tokens of the one before it, as a new
question after the same tool list would.
"""

from functools import partial

import pandas as pd

from labkit.decode.engine import WIDTH, Chain, chain_engine
from labkit.decode.request import Engine
from labkit.gpu import Gpu
from labkit.measure import Timer, interleave
from llama.models import Model

UNSHARED = 32


def prompts(gpu: Gpu, model: Model, length: int) -> pd.DataFrame:
    """Times a new prompt of `length` tokens, and one that the cache holds most of."""
    arms = {
        "ours": partial(_first_token, model, length),
        "shared": partial(_first_token, model, length, shared=length - UNSHARED),
    }
    return interleave(gpu, arms, seed=model.seed, replicates=6, rounds=1, warm_ms=0)


def one_at_a_time(gpu: Gpu, model: Model, length: int) -> pd.DataFrame:
    """Times the prompt at one token a pass. It takes one sample, since that is thousands of passes."""
    timer = _first_token(model, length, gpu, width=1)
    return pd.DataFrame({"us": [timer()]})


def _first_token(model: Model, length: int, gpu: Gpu, width: int = WIDTH, shared: int = 0) -> Timer:
    def engine(chain: Chain) -> Engine:
        chain.width = width
        return chain_engine(chain)

    text = model.prompt(length)
    decoder = model.decoder(gpu, engine, context=length + 1)

    def sample() -> float:
        if shared:
            model.request(decoder, text[:shared], 1)
        else:
            decoder.forget()
        return model.request(decoder, text, 1)

    return sample
