"""How often the gate would have tripped on a history's own runs, each judged from the other cards'."""

from typing import NamedTuple

from labkit.gate.judge import trips_at
from labkit.records.backtest import trials
from labkit.records.history import History
from labkit.records.record import Record


class FalseAlarms(NamedTuple):
    tripped: int
    runs: int  # of one lab on one card


def false_alarms(
    records: list[Record], history: History, tolerance: float | None = None, same_code: bool = True
) -> FalseAlarms:
    """Counts the runs that would have tripped the gate.

    Without `same_code`, a run is also judged against the code before its own.
    """
    tripped: dict[object, bool] = {}
    for record in records:
        for trial in trials(record, history):
            claim = trial.claim
            if claim.better and claim.seen and (trial.same_code or not same_code):
                worse = 1 if claim.better == "lower" else -1
                worse_by = (trial.figure - claim.seen.median) * worse
                run = record.lab, trial.left_out.identity
                tripped[run] = tripped.get(run, False) or worse_by > trips_at(claim, worse, tolerance)
    return FalseAlarms(sum(tripped.values()), len(tripped))
