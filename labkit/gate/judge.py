"""Whether one claim has moved between two runs. docs/method.md gives the rule."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from labkit.records.claims import MIN_RUNS, Claim, verdict
from labkit.records.history import Run, same_code

TOLERANCE = {"device": 3.0, "host": 5.0}  # percent
# Four, because a deviation comes from a handful of runs, and a check judges a hundred figures at once.
_DEVIATIONS = 4


@dataclass(frozen=True)
class Judgement:
    outcome: str  # same, better, worse, changed, ambiguous or missing
    note: str = ""
    trips: bool = False
    limit: float | None = None  # how far a timing had to move to count; None if it was not judged
    moved: float = 0.0


def by_kind(a: Claim, b: Claim) -> Judgement | None:
    """Everything but two readings of a figure that varies."""
    if a.withheld == b.withheld == "unsupported":
        return Judgement("same")
    if b.withheld == "unsupported" and not b.optional:
        return Judgement("missing", b.note, trips=True)
    if a.withheld or b.withheld:
        return Judgement("ambiguous", (b if b.withheld else a).note)
    if a.unit != b.unit:
        return Judgement("changed", f"the unit was {a.unit or 'none'}", trips=True)
    if a.clock and not (a.is_behaviour or b.is_behaviour):
        return None
    if a.measured == b.measured:
        return Judgement("same", _reread(a, b))
    return Judgement("changed", f"{verdict(a)} to {verdict(b)}" * (verdict(a) != verdict(b)), trips=True)


def by_size(
    a: Claim, base: Run, b: Claim, new: Run, runs: Sequence[Run], tolerance: float | None
) -> Judgement:
    """`runs` is the history behind `a`. Another card of the model is set against its median."""
    units, values = {base.unit, *(run.unit for run in runs)}, [run.figures[a.id] for run in runs]
    against_history = new.unit != base.unit and len(runs) >= MIN_RUNS
    was = statistics.median(values) if against_history else float(a.measured or 0)
    moved = float(b.measured or 0) - was
    percent = TOLERANCE[a.clock or "device"] if tolerance is None else tolerance
    allowed, remark = max(abs(was) * percent / 100, a.slack), ""

    if a.clock == "host" and new.cpu not in {base.cpu, *(run.cpu for run in runs)}:
        return Judgement("ambiguous", "host-timed on a model of CPU that the history has not seen")
    # Cards of one model agree on a kernel's time, but not on their hosts' speed, nor on a small difference.
    if new.unit not in units and len(units) < (3 if a.clock == "host" else 2 if a.slack else 0):
        if not against_history:
            return Judgement(
                "ambiguous", f"differs between cards, and has fewer than {MIN_RUNS} earlier runs"
            )
        allowed = max(allowed, abs(was) / (1 if moved * was > 0 else 2))
        remark = " (a factor of two: the history has few cards)"

    within_runs = math.hypot(_reach(a, moved), _reach(b, -moved))
    deviation = _deviation(runs, a.id, by_card=True) if new.unit == base.unit else None
    deviation = _deviation(runs, a.id, by_card=False) if deviation is None else deviation
    if deviation is None:
        noise, remark = 2 * within_runs, " (too few runs for a deviation)"
    else:  # the base has a deviation of its own, which a median shrinks
        noise = max(
            within_runs, _DEVIATIONS * deviation * math.sqrt(1 + 1 / len(runs) if against_history else 2)
        )
    origin = f" from the median of {len(runs)} runs" * against_history
    note = f"{moved:+.3g}{origin}; tolerance {allowed:.2g}, noise {noise:.2g}{remark}"
    outcome, note = _outcome(a, b, moved, allowed, noise, note)
    return Judgement(outcome, note, outcome in ("worse", "changed"), allowed + noise, moved)


def passes(claim: Claim, run: Run, earlier: list[Run]) -> bool:
    """Whether a claim keeps its history: the code is the same, or its figure has not moved either way."""
    if same_code(claim, run, earlier):
        return True
    value = run.figures[claim.id]
    if own := [other.figures[claim.id] for other in earlier if other.identity == run.identity]:
        # The same samples, analysed afresh: no noise can excuse a move.
        return math.isclose(own[0], value, rel_tol=TOLERANCE["device"] / 100, abs_tol=claim.slack)
    base = next((other for other in earlier[::-1] if other.unit == run.unit), earlier[-1])
    shift = base.figures[claim.id] - value
    low, high = (None if end is None else end + shift for end in (claim.low, claim.high))
    before = replace(claim, measured=base.figures[claim.id], low=low, high=high)
    found = by_size(before, base, claim, run, earlier, None)
    if found.limit is not None:
        return abs(found.moved) <= found.limit
    # Another host may explain a factor of two. Beyond that, the old code's median would be quoted.
    was = statistics.median(other.figures[claim.id] for other in earlier)
    return math.isclose(was, value, rel_tol=0.5, abs_tol=claim.slack + _reach(claim, was - value))


def _outcome(a: Claim, b: Claim, moved: float, allowed: float, noise: float, note: str) -> tuple[str, str]:
    limit, before = allowed + noise, verdict(replace(a, documented=b.documented))
    if len(verdicts := {before, verdict(b)}) > 1:
        # A figure beside its documented limit may cross it by chance.
        if "inconclusive" not in verdicts and abs(moved) > noise:
            return "changed", f"{before} to {verdict(b)}"
        if abs(moved) <= limit or not a.better:
            return "ambiguous", f"{before} to {verdict(b)}"
    if abs(moved) <= (allowed if a.better else limit):
        return "same", _reread(a, b)
    if not a.better or abs(moved) <= limit:
        return "ambiguous", note
    return "better" if (moved > 0) == (a.better == "higher") else "worse", note


def _reread(a: Claim, b: Claim) -> str:
    """A new reading of the documentation is no change in the card."""
    return f"set against another statement: {verdict(a)} to {verdict(b)}" * (verdict(a) != verdict(b))


def _deviation(runs: Sequence[Run], claim: str, by_card: bool) -> float | None:
    """The standard deviation between runs, or between runs on the same card."""
    groups: dict[str | None, list[float]] = {}
    for run in runs:
        groups.setdefault(run.unit if by_card else None, []).append(run.figures[claim])
    if (freedom := len(runs) - len(groups)) < MIN_RUNS - 1:
        return None
    return math.sqrt(sum(len(part) * statistics.pvariance(part) for part in groups.values()) / freedom)


def _reach(claim: Claim, direction: float) -> float:
    """How far the claim's interval extends in that direction."""
    end = claim.high if direction > 0 else claim.low
    return abs(end - claim.measured) if end is not None and isinstance(claim.measured, int | float) else 0.0
