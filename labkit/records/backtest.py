"""Trying the forecast on a history: each card in turn is left out, and predicted from the others."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from labkit.records.claims import Claim
from labkit.records.forecast import forecast
from labkit.records.history import History
from labkit.records.record import Record, disturbances
from labkit.records.run import Run

SCORE_COLUMNS = ("Figures held", "Headlines held", "Median range")


class Trial(NamedTuple):
    claim: Claim  # as the other cards' runs would have quoted it
    left_out: Run  # the first run of its card
    same_code: bool  # or else the forecast is that of the code before

    @property
    def figure(self) -> float:
        return self.left_out.figures[self.claim.id]

    @property
    def held(self) -> bool:
        assert self.claim.expected
        low, high = self.claim.expected
        return low <= self.figure <= high

    @property
    def reach(self) -> float:
        """How far the range extends each way, as a share of its middle."""
        assert self.claim.expected
        low, high = self.claim.expected
        if high != -low:
            return (high - low) / abs(high + low)
        return math.inf if high else 0.0


class Score(NamedTuple):
    same_code: bool  # only the trials that were predicted from the same code, or else all
    figures: int
    share_held: float
    headlines: int
    headlines_held: int
    median_reach: float

    @property
    def basis(self) -> str:
        return "the same code" if self.same_code else "that, or else the code before"

    @property
    def cells(self) -> tuple[str, str, str]:
        """The text under `SCORE_COLUMNS`."""
        return (
            f"{self.share_held:.0%} of {self.figures:,}",
            f"{self.headlines_held} of {self.headlines}",
            f"±{self.median_reach:.1%}",
        )


def scores(records: Sequence[Record], history: History) -> Iterator[Score]:
    """Sums up the trials of unchanged code, and then all trials. A set with no headline is left out."""
    everything = [trial for record in records for trial in trials(record, history)]
    for same_code in (True, False):
        tried = [trial for trial in everything if trial.same_code or not same_code]
        headlines = [trial for trial in tried if trial.claim.headline]
        if headlines:
            yield Score(
                same_code,
                figures=len(tried),
                share_held=statistics.fmean(trial.held for trial in tried),
                headlines=len(headlines),
                headlines_held=sum(trial.held for trial in headlines),
                median_reach=statistics.median(trial.reach for trial in tried),
            )


def trials(record: Record, history: History) -> Iterator[Trial]:
    """Yields one for each figure and card, where several other cards give a range."""
    for claim in (claim for claim in record.claims if claim.clock):
        runs = history.of(record.lab, claim.id)
        runs = [run for run in runs if run.has_parameters(record.parameters)]
        runs = [run for run in runs if not disturbances(run.flags, record.flags)]
        for unit, left_out in {run.unit: run for run in reversed(runs)}.items():
            others = [run for run in runs if run.unit != unit and run.revision == left_out.revision]
            same_code = [run for run in others if run.code == left_out.code]
            before = [run for run in others if run.recorded_at < left_out.recorded_at]
            if not (basis := same_code or before):
                continue
            seen = forecast(claim, basis[-1], others, record.parameters)
            if seen and seen.covers_other_cards:
                yield Trial(replace(claim, seen=seen), left_out, bool(same_code))
