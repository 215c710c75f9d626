"""The medians and tails of a chain beside a batch job, worked out from its samples."""

from typing import Any

import pandas as pd

from common.kernel_chain import ALONE, JOB_ALONE
from labkit.measure import Comparison, Estimate


class Tails:
    """Compares the arms of one table of `KernelChain.timer`. Keywords pick its rows out of a sweep."""

    def __init__(self, samples: pd.DataFrame, **where: Any) -> None:
        self.medians = Comparison(samples, "us", **where)
        self.percentiles = Comparison(samples, "p99", **where)
        self._slowest = Comparison(samples, "slowest", **where)
        self._rates = Comparison(samples, "job_rate", **where)
        self._counts = Comparison(samples, "chains", **where)

    def median(self, arm: str) -> Estimate:
        """Estimates the arm's median chain, over the median chain alone."""
        return self.medians.ratio(arm, ALONE)

    def tail(self, arm: str) -> Estimate:
        """Estimates the arm's 99th percentile, over the median chain alone."""
        return self.medians.estimate(self.percentiles.rounds[arm] / self.medians.rounds[ALONE])

    def job_loses(self, arm: str, alone: str = JOB_ALONE) -> Estimate:
        """Estimates the percentage of its rate in the arm `alone` that the job loses."""
        rates = self._rates.rounds
        return self._rates.estimate(100 - 100 * rates[arm] / rates[alone])

    def note(self, arm: str) -> str:
        """Words the arm's 99th percentile and its slowest chain, in microseconds."""
        slowest = self._slowest.rounds[arm].max()
        count = self._counts.rounds[arm].sum()
        return f"{self.percentiles.time(arm).value:,.0f} µs; the slowest of {count:,.0f} took {slowest:,.0f}"
