"""Seeded models by their shape and the format of their weights.

Narrow weights are random codes and scales: FP8 with a scale a row, and int4 with zeros, in groups of 128. The
embedding and the output head have 16 bits. NumPy checks a cut of one layer of each model, whose kernels are
the same.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from common.models import Model, errors, reference
from labkit.decode import Checkpoint, Decoder
from labkit.decode.engine import Sources
from labkit.decode.model import SHAPES, Config, cost, seeded, seeded_narrow
from labkit.errors import WrongResult
from labkit.gpu import Gpu
from labkit.gpu.source import compile_ahead
from labkit.measure import Timer, interleave

#: The bits and the group of each format, by the ending of its rows' ids.
FORMATS = {"16_bits": (16, 0), "fp8": (8, 0), "int4": (4, 128)}
_WORDS = {"16_bits": "16 bits", "fp8": "FP8", "int4": "int4"}
#: In standard deviations of the logits, as the llama lab's default.
LOGIT_BOUND = 0.5
_SPARE_BYTES = 2 * 2**30  # beside each model: its caches, its prompt pass, and a share of the CUDA context


#: The library's shapes, and those that only the budget is tried on: SmolLM2 (360m, 1.7b),
#: Qwen2.5-3B (3.1b), Qwen3-1.7B (2b) and Qwen3-4B.
_SHAPES = SHAPES | {
    "360m": replace(SHAPES["135m"], layers=32, hidden=960, heads=15, intermediate=2560),
    "1.7b": replace(SHAPES["135m"], layers=24, hidden=2048, heads=32, group=1, intermediate=8192),
    "2b": replace(SHAPES["0.6b"], hidden=2048, intermediate=6144),
    "3.1b": replace(SHAPES["1.5b"], layers=36, hidden=2048, heads=16, group=8, intermediate=11008),
    "4b": replace(SHAPES["0.6b"], layers=36, hidden=2560, heads=32, group=4, intermediate=9728),
}


class Variant(NamedTuple):
    shape: str
    format: str

    @property
    def config(self) -> Config:
        return _SHAPES[self.shape]

    @property
    def name(self) -> str:
        return f"{self.shape} shape in {_WORDS[self.format]}"

    def model(self, seed: int) -> Model:
        return Model(self.checkpoint(seed), seed, LOGIT_BOUND)

    def checkpoint(self, seed: int, **changes: Any) -> Checkpoint:
        wide = seeded(replace(self.config, **changes), seed, name=f"The {self.name}")
        bits, group = FORMATS[self.format]
        return wide if bits == 16 else seeded_narrow(wide, bits, group, seed)

    def stored_bytes(self) -> float:
        """Counts the weights' own bytes, with no scales."""
        config = self.config
        unnarrowed = cost.head_bytes(config) * (1 if config.tied else 2)
        return unnarrowed + (cost.stored_bytes(config) - unnarrowed) * FORMATS[self.format][0] / 16

    def read_bytes(self) -> float:
        """Counts those of them that a pass reads."""
        config = self.config
        return self.stored_bytes() - (0 if config.tied else cost.head_bytes(config))


def fit_together(variants: Sequence[Variant], card: Mapping[str, Any]) -> bool:
    return sum(variant.stored_bytes() + _SPARE_BYTES for variant in variants) < card["memory_bytes"]


def against_numpy(gpu: Gpu, variants: Sequence[Variant], seed: int) -> pd.DataFrame:
    """Checks a layer of each variant."""
    cuts = [variant.checkpoint(seed, layers=1, tied=True) for variant in variants]
    compile_ahead([each for cut in cuts for each in Sources(gpu, cut).all()], int(gpu.device.arch))
    rows = []
    for variant, cut in zip(variants, cuts, strict=True):
        text = Model(cut, seed, LOGIT_BOUND).prompt(20).tolist()
        found = errors(Decoder(gpu, cut, context=len(text)).logits(text), reference(cut, text))
        if not found["worst"] <= LOGIT_BOUND:
            raise WrongResult(f"{cut.name} gets no timing: a logit is off by {found['worst']:.3g}.")
        rows.append({**variant._asdict(), **found})
    return pd.DataFrame(rows)


def sampled_in_turn(gpu: Gpu, timers: Mapping[str, Timer], seed: int) -> pd.DataFrame:
    """Interleaves timers that every replicate shares, since a whole model is too slow to build again."""
    arms = {name: partial(_given, timer) for name, timer in timers.items()}
    return interleave(gpu, arms, seed=seed, replicates=6, rounds=1, warm_ms=0)


def _given(timer: Timer, _: Gpu) -> Timer:
    return timer
