"""Each arm's mean or median over the calls, with intervals from resampling them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from labkit.measure import Estimate
from labkit.measure.stats import AGAIN

_RESAMPLES = 2000


class ByCall:
    """One column of a table with `call`, `arm` and `tokens`. A call counts with its median sample."""

    def __init__(
        self, samples: pd.DataFrame, value: str = "us", centre: Callable[..., Any] = np.mean
    ) -> None:
        by_call = samples.pivot_table(value, "call", "arm", "median")
        by_call["tokens"] = samples.groupby("call")["tokens"].first()
        picks = np.random.default_rng(0).integers(len(by_call), size=(_RESAMPLES, len(by_call)))
        self._all = pd.Series(centre(by_call.to_numpy(), 0), by_call.columns)
        self._resampled = pd.DataFrame(centre(by_call.to_numpy()[picks], 1), columns=by_call.columns)

    def __contains__(self, arm: str) -> bool:
        return arm in self._all.index

    def of(self, figure: Callable[[Any], Any], neutral: float | None = None) -> Estimate:
        """Estimates `figure`, which gets the arms' centres by name, and `tokens`."""
        low, high = np.percentile(figure(self._resampled), [2.5, 97.5]).tolist()
        measurable = neutral is None or not low <= neutral <= high
        return Estimate(float(figure(self._all)), low, high, measurable)

    def time(self, arm: str) -> Estimate:
        return self.of(lambda means: means[arm])

    def ratio(self, first: str, second: str) -> Estimate:
        return self.of(lambda means: means[first] / means[second], 1)

    def control(self) -> Estimate:
        again = next(arm for arm in self._all.index if arm.endswith(AGAIN))
        return self.of(lambda means: means[again.removesuffix(AGAIN)] - means[again])
