"""Tokens and prompts of many lengths, on shapes to fit the budget to and on others to try it on."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import Any

import pandas as pd

from common.first_token import Prompt, check_prompt
from common.models import Model
from common.variants import Variant, against_numpy, fit_together
from labkit.decode import Decoder
from labkit.decode.engine import Chain, chain_engine
from labkit.gpu import Gpu

FITTED = [
    Variant("135m", "16_bits"),
    Variant("0.5b", "int4"),
    Variant("0.6b", "fp8"),
    Variant("1b", "16_bits"),
    Variant("1b", "fp8"),
    Variant("1b", "int4"),
    Variant("1.5b", "16_bits"),
    Variant("3b", "int4"),
    Variant("7b", "fp8"),
    Variant("8b", "16_bits"),
]
#: The formula's terms were chosen without these models, though with their shapes in other formats.
UNFITTED = [
    Variant("360m", "fp8"),
    Variant("1.7b", "16_bits"),
    Variant("2b", "int4"),
    Variant("3.1b", "int4"),
    Variant("4b", "fp8"),
]
#: With no new tokens, one token of a reply is timed after the cached ones.
FITTED_LENGTHS = [
    *(Prompt(0, cached) for cached in (128, 1024, 4096, 8000)),
    *(Prompt(new) for new in (16, 48, 128, 300, 512, 700, 1024, 2048, 8000)),
    *(Prompt(new, 5000) for new in (16, 128, 512)),
]
UNFITTED_LENGTHS = [
    *(Prompt(0, cached) for cached in (200, 2500, 16384)),
    *(Prompt(new) for new in (80, 600, 3500, 16384)),
    Prompt(20, 1500),
    Prompt(350, 900),
    Prompt(900, 14000),
]
_STEPS, _SAMPLES = 8, 3


def grid(
    gpu: Gpu, card: Mapping[str, Any], variants: Sequence[Variant], lengths: Sequence[Prompt], seed: int
) -> pd.DataFrame:
    """Times each variant that fits the card, once NumPy has checked a layer of it."""
    fitting = [variant for variant in variants if fit_together([variant], card)]
    with Gpu(gpu.device.device_id) as own:
        against_numpy(own, fitting, seed)
    rows = []
    for variant in fitting:
        with Gpu(gpu.device.device_id) as own:  # weights last as long as the outermost scope
            rows += [{**variant._asdict(), **row} for row in _timed(own, variant.model(seed), lengths)]
    return pd.DataFrame(rows)


def _timed(gpu: Gpu, model: Model, lengths: Sequence[Prompt]) -> Iterator[dict[str, float]]:
    check_prompt(gpu, model, Prompt(300))
    longest = model.checkpoint.config.positions - _STEPS - 1
    fitting = [prompt for prompt in lengths if prompt.length <= longest]
    chain = Chain(gpu, model.checkpoint, max(prompt.length for prompt in fitting) + _STEPS + 1)
    decoder = Decoder(gpu, model.checkpoint, engine=chain_engine(chain))

    def sample(prompt: Prompt) -> float:
        if not prompt.new:
            return model.step(decoder, prompt.cached, _STEPS)
        chain.cache.forget(keep=prompt.cached)
        return model.request(decoder, model.prompt(prompt.length), 1, history=prompt)

    for prompt in fitting:
        decoder.forget()
        model.request(
            decoder, model.prompt(prompt.length), 1, history="whole"
        )  # fills the cache, and warms up
        yield {**prompt._asdict(), "us": median(sample(prompt) for _ in range(_SAMPLES))}
