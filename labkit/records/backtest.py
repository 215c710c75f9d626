"""Trying the forecast on a history: each card in turn is left out, and predicted from the others."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from labkit.records.claims import Claim
from labkit.records.forecast import forecast
from labkit.records.history import History
from labkit.records.record import Record
from labkit.records.run import Run


class Trial(NamedTuple):
    claim: Claim  # as the other cards' runs would have quoted it
    left_out: Run  # the first run of its card
    same_code: bool  # or else the forecast is that of the code before

    @property
    def figure(self) -> float:
        return self.left_out.figures[self.claim.id]


def trials(record: Record, history: History) -> Iterator[Trial]:
    """Yields one for each figure and card, where several other cards give a range."""
    for claim in (claim for claim in record.claims if claim.clock):
        runs = history.of(record.lab, claim.id)
        runs = [run for run in runs if not run.flags and run.has_parameters(record.parameters)]
        for unit, left_out in {run.unit: run for run in reversed(runs)}.items():
            others = [run for run in runs if run.unit != unit and run.revision == left_out.revision]
            same_code = [run for run in others if run.code == left_out.code]
            before = [run for run in others if run.recorded_at < left_out.recorded_at]
            if not (basis := same_code or before):
                continue
            seen = forecast(claim.id, basis[-1], others, record.parameters, claim.slack)
            if seen and seen.covers_other_cards:
                yield Trial(replace(claim, seen=seen), left_out, bool(same_code))
