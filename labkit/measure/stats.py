"""Medians with 95% intervals. Samples within a replicate are correlated, so that is the unit."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from labkit.errors import LabkitError

AGAIN = " (again)"  # names the baseline's second copy, the A/A control
REPLICATE = "block"  # the name of its column in stored samples
MIN_REPLICATES = 6  # with fewer, even the full range covers the median less than 95% of the time


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval. `measurable` is False for an effect inside its A/A band."""

    value: float
    low: float
    high: float
    measurable: bool = True

    def map(self, monotonic: Callable[[float], float]) -> "Estimate":
        low, high = sorted((monotonic(self.low), monotonic(self.high)))
        return replace(self, value=monotonic(self.value), low=low, high=high)


def median_interval(independent: ArrayLike) -> Estimate:
    """Estimates the median, between two order statistics that cover it at least 95% of the time.

    These are the values that bootstrapping a median lands on. Taking their ranks from the binomial
    distribution keeps the coverage with few values, and needs no resampling.
    """
    values = np.sort(np.asarray(independent, float).ravel())
    n = len(values)
    if n < MIN_REPLICATES or not np.isfinite(values).all():
        finite = np.isfinite(values).sum()
        raise LabkitError(
            f"An interval needs {MIN_REPLICATES} or more values, all finite: {finite} of {n} are."
        )
    rank, tail = 0, 1
    while 40 * (tail + math.comb(n, rank + 1)) <= 2**n:
        rank += 1
        tail += math.comb(n, rank)
    return Estimate(float(np.median(values)), float(values[rank]), float(values[-1 - rank]))


class Comparison:
    """Paired estimates from one table of `interleave`. Keywords pick its rows out of a sweep."""

    def __init__(self, samples: pd.DataFrame, value: str = "us", **where: Any) -> None:
        for column, wanted in where.items():
            samples = samples[samples[column] == wanted]
        if samples.empty:
            raise LabkitError(f"There are no samples{f' where {where}' if where else ''}.")
        #: One row a round, one column an arm.
        self.rounds = samples.pivot(index=[REPLICATE, "round"], columns="arm", values=value)
        self._again = next(arm for arm in self.rounds if arm.endswith(AGAIN))
        self._baseline = self._again.removesuffix(AGAIN)

    def estimate(self, per_round: pd.Series) -> Estimate:
        """Estimates any figure that was computed from `rounds`."""
        return median_interval(per_round.groupby(REPLICATE).median())

    def time(self, arm: str) -> Estimate:
        return self.estimate(self.rounds[arm])

    def control(self) -> Estimate:
        """Estimates the A/A control: the baseline minus its own second copy."""
        return self.estimate(self.rounds[self._baseline] - self.rounds[self._again])

    def difference(self, first: str, second: str) -> Estimate:
        """Estimates `first` minus `second`, which is measurable if it lies outside the control's band."""
        gap = self.estimate(self.rounds[first] - self.rounds[second])
        control = self.control()
        outside_band = abs(gap.value) > max(abs(control.low), abs(control.high))
        return replace(gap, measurable=outside_band and not gap.low <= 0 <= gap.high)

    def ratio(self, first: str, second: str) -> Estimate:
        ratio = self.estimate(self.rounds[first] / self.rounds[second])
        return replace(ratio, measurable=self.difference(first, second).measurable)


def summarise(samples: pd.DataFrame, by: str | Sequence[str] = "arm", value: str = "us") -> pd.DataFrame:
    """Estimates `value`, `low` and `high` for each group of samples, in order, without the control."""
    keys = [by] if isinstance(by, str) else list(by)
    if "arm" in samples:
        samples = samples[~samples["arm"].str.endswith(AGAIN)]
    medians = samples.groupby([*keys, REPLICATE], sort=False)[value].median().reset_index()
    rows = []
    for key, group in medians.groupby(keys, sort=False):
        estimate = median_interval(group[value])
        rows.append((*key, estimate.value, estimate.low, estimate.high))
    return pd.DataFrame(rows, columns=[*keys, "value", "low", "high"])


def savings(
    samples: pd.DataFrame, by: str | Sequence[str], pairs: Mapping[str, tuple[str, str]], value: str = "us"
) -> pd.DataFrame:
    """Subtracts each pair's second arm from its first, round by round. The pair's name becomes `arm`."""
    keys = [by] if isinstance(by, str) else list(by)
    rounds = samples.pivot(index=[*keys, REPLICATE, "round"], columns="arm", values=value)
    saved = pd.DataFrame({name: rounds[first] - rounds[second] for name, (first, second) in pairs.items()})
    return saved.melt(var_name="arm", value_name="us", ignore_index=False).reset_index()
