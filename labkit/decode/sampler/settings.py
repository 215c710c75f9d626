"""How a token is drawn, for `Sampler` and `Decoder` alike."""

from dataclasses import dataclass
from math import nan
from typing import SupportsFloat

import numpy as np

from labkit.errors import UsageError


@dataclass(frozen=True)
class Sampling:
    """As the kernels take them. The default is greedy."""

    temperature: float = 0.0
    top_k: int = 0  # no limit
    top_p: float = 1.0
    seed: int = 0

    @classmethod
    def checked(
        cls, vocabulary: int, temperature: float, top_k: int | None, top_p: float, seed: int
    ) -> "Sampling":
        if not 0 <= _number(temperature) <= 1e30:
            raise UsageError(f"The temperature is 0 for greedy, or positive and finite; not {temperature!r}.")
        if top_k is not None and (not isinstance(top_k, int | np.integer) or top_k < 0):
            raise UsageError(f"top_k is a whole number of tokens, or None or 0 for no limit; not {top_k!r}.")
        if not 0 < _number(top_p) <= 1:
            raise UsageError(f"top_p is above 0 and at most 1, which is no limit; not {top_p!r}.")
        kept = int(top_k) if top_k and top_k < vocabulary else 0
        return cls(float(temperature), kept, float(top_p), checked_seed(seed))


GREEDY = Sampling()


def _number(value: object) -> float:
    try:
        return float(value) if isinstance(value, SupportsFloat) else nan
    except OverflowError:
        return nan


def checked_seed(seed: int) -> int:
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**64:
        raise UsageError(f"A seed is an integer from 0 to 2^64 - 1, not {seed!r}.")
    return int(seed)
