"""Which runs a figure quotes, and where the next run should fall. It is a pure function of the runs.

The figure is the median of the runs of one code. Earlier code of the same revision lends only its spread.
"""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from labkit.records.claims import LEAST_FOR_A_RANGE, Claim, Seen
from labkit.records.prediction import predicted
from labkit.records.record import disturbances
from labkit.records.run import Run

#: Code is a stray if its figure lies this many usual deviations, and this share, from that of the other code.
_FAR_DEVIATIONS, _FAR_SHARE = 8, 0.2


def forecast(claim: Claim, own: Run, others: Sequence[Run], measured_with: Mapping[str, Any]) -> Seen | None:
    """Sums up the claim's figure in the run `own`. Gives None if every run of its code was disturbed.

    A move within the claim's slack is never put down to an edit.
    """
    id, slack = claim.id, claim.slack
    usable = [run for run in others if run.revision == own.revision and run.has_parameters(measured_with)]
    alike = _analysed_alike(id, own, [run for run in usable if run.code == own.code])
    if not (quoted := _once_each(alike, own)):
        return None
    # Only earlier runs, so that trying an edit never moves the range of the code before it.
    first = min(run.recorded_at for run in quoted)
    earlier = _once_each((run for run in usable if run.recorded_at < first), own)
    earlier = _near(id, earlier, earlier, slack)

    values = [run.figures[id] for run in quoted]
    median = statistics.median(values)
    seen = Seen(median, min(values), max(values), len(values), _cards(quoted))
    if not earlier or _near(id, quoted, earlier, slack):
        behind = [*earlier, *quoted]
    elif seen.cards == 1 and quoted[0].unit not in {run.unit for run in earlier}:
        behind = quoted  # the new card may have moved the figure, and not the edit
    else:  # the edit has moved the figure, which says nothing of how it varies
        behind = max(quoted, earlier, key=lambda runs: (min(_cards(runs), LEAST_FOR_A_RANGE), len(runs)))
    if len(behind) < LEAST_FOR_A_RANGE:
        return seen
    readings = [(*run.identity, run.figures[id]) for run in behind]
    low, high = predicted(readings, median, seen.cards, claim.clear_of_zero)
    return replace(
        seen,
        expect_low=low,
        expect_high=high,
        range_runs=len(behind),
        range_cards=_cards(behind),
        readings=readings,
    )


def _analysed_alike(id: str, own: Run, runs: Sequence[Run]) -> list[Run]:
    """Picks the runs whose analysis is like that of `own` for the figure `id`.

    Two analyses are alike if they give the same number from the same samples.
    """

    def agree(one: Run, other: Run) -> bool:
        return math.isclose(one.figures[id], other.figures[id], rel_tol=1e-6, abs_tol=1e-12)

    def same_analysis(one: Run, other: Run) -> bool:
        return one.analysis == other.analysis and one.has_parameters(other.parameters)

    refuted = [run for run in runs if run.identity == own.identity and not agree(run, own)]
    waiting = [run for run in runs if not any(same_analysis(run, other) for other in refuted)]
    alike = [own]
    for known in alike:  # which grows meanwhile
        for run in list(waiting):
            if same_analysis(run, known) or (run.identity == known.identity and agree(run, known)):
                waiting.remove(run)
                alike.append(run)
    # Runs from before analyses were hashed count unless one of them is known to differ.
    unhashed = [run for run in waiting if not run.analysis and run.has_parameters(own.parameters)]
    counted = {run.identity for run in alike}
    return alike if any(run.identity in counted for run in unhashed) else alike + unhashed


def _once_each(runs: Iterable[Run], own: Run) -> list[Run]:
    """Leaves out further analyses of a run, and runs that were disturbed."""
    found: dict[object, Run] = {}
    for run in runs:
        found.setdefault(run.identity, run)
    return [run for run in found.values() if not disturbances(run.flags, own.flags)]


def _near(id: str, runs: list[Run], others: list[Run], slack: float) -> list[Run]:
    """Keeps the runs of each code that has come near the bulk of `others`."""
    if not others:
        return []
    middle = statistics.median_low(run.figures[id] for run in others)
    usual = statistics.median(abs(run.figures[id] - middle) for run in others)
    far = max(_FAR_DEVIATIONS * usual, _FAR_SHARE * abs(middle), slack)
    near = {(run.code, run.analysis) for run in runs if abs(run.figures[id] - middle) <= far}
    return [run for run in runs if (run.code, run.analysis) in near]


def _cards(runs: Iterable[Run]) -> int:
    return len({run.unit for run in runs})
