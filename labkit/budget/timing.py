"""The time of a token and of a prompt on the chain engine.

The llama lab's constants give a token in 16 bits. All else is a sum of the terms in work.py.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from labkit.budget.footprint import Footprint
from labkit.budget.work import config_of, prompt_work, token_work, wide_work
from labkit.decode.engine.plan import WIDTH
from labkit.decode.model import cost
from labkit.decode.weights import Tiler

#: The longest context that the budget lab tries.
CHECKED_CONTEXT = 16384


@dataclass(frozen=True)
class Predictor:
    """A card's figures. The last two come from the budget lab, and a time that needs them is None without."""

    constants: cost.Constants
    costs: Mapping[str, float]
    tiler: Tiler | None

    def token_us(self, model: Footprint, context: int) -> float | None:
        config = config_of(model)
        saved = self._read_us(cost.weight_bytes(config) - model.weight_bytes)
        us = self.constants.predicted_us(config, context) - saved
        if not model.narrow:
            return us
        return us + self._time_of(token_work(model, self.tiler)) if self.tiler else None

    def first_token_us(self, model: Footprint, new: int, cached: int) -> float | None:
        context = cached + new
        token = self.token_us(model, context)
        if token is None or not self.tiler:
            return None
        in_chunks = 0.0
        if config_of(model).family.terms == 1:
            work, read = prompt_work(model, self.tiler, cached, context - 1)
            in_chunks = self._time_of(work)
            new -= read
        # Ordinary passes read the rest, and only the last of them reads the output head.
        head = self._read_us(model.head_bytes)
        widening = self._time_of(wide_work(model, context)) * (new - 1) / WIDTH
        return in_chunks + math.ceil(new / WIDTH) * (token - head) + widening + head

    def _read_us(self, nbytes: float) -> float:
        return nbytes / self.constants.read_bandwidth / 1000

    def _time_of(self, work: Mapping[str, float]) -> float:
        return sum(amount * self.costs[term] for term, amount in work.items() if amount)
