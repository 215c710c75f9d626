"""Whether one claim has moved between two runs. docs/method.md gives the rule."""

import math
from dataclasses import dataclass, replace

from labkit.records.claims import Claim, verdict

TOLERANCE = {"device": 3.0, "host": 5.0}  # percent


@dataclass(frozen=True)
class Judgement:
    outcome: str  # same, better, worse, changed, ambiguous or missing
    note: str = ""
    trips: bool = False
    limit: float | None = None  # how far a timing had to move to count; None if it was not judged


def by_kind(a: Claim, b: Claim) -> Judgement | None:
    """Judges a pair of claims, unless both are readings of a figure that varies. Those give None."""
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
    return Judgement("changed", _verdict_change(a, b), trips=True)


def by_size(a: Claim, b: Claim, tolerance: float | None) -> Judgement:
    """Sets `b` against the figure and the range that `a` is quoted with."""
    moved = float(b.measured or 0) - float(a.quoted or 0)
    allowed = _allowed(a, tolerance)
    if a.expected:
        noise = _expected_reach(a, moved)
        limit = trips_at(a, moved, tolerance)
        note = f"{moved:+.3g}; the range reaches {noise:.2g}, and the tolerance is {allowed:.2g}"
        allowed = max(allowed, noise)
    else:
        noise = 2 * math.hypot(_reach(a, moved), _reach(b, -moved))
        limit = allowed + noise
        note = f"{moved:+.3g}; tolerance {allowed:.2g}, noise {noise:.2g} (too few runs for a range)"
    outcome, note = _outcome(a, b, moved, note, allowed=allowed, noise=noise, limit=limit)
    return Judgement(outcome, note, outcome in ("worse", "changed"), limit)


def trips_at(claim: Claim, direction: float, tolerance: float | None) -> float:
    """Gives how far a figure must move that way: past its range by its whole width, and by the tolerance.

    One figure in ten leaves its range by chance, and a check judges hundreds at once.
    """
    assert claim.expected
    width = claim.expected[1] - claim.expected[0]
    return _expected_reach(claim, direction) + max(width, _allowed(claim, tolerance))


def _expected_reach(claim: Claim, direction: float) -> float:
    """Gives how far the claim's range extends in that direction. The figure need not be its middle."""
    assert claim.seen and claim.expected
    low, high = claim.expected
    return abs((high if direction > 0 else low) - claim.seen.median)


def _allowed(claim: Claim, tolerance: float | None) -> float:
    percent = TOLERANCE[claim.clock or "device"] if tolerance is None else tolerance
    return max(abs(float(claim.quoted or 0)) * percent / 100, claim.slack)


def _outcome(
    a: Claim, b: Claim, moved: float, note: str, *, allowed: float, noise: float, limit: float
) -> tuple[str, str]:
    """Classifies a move, and gives the note to show with it."""
    before = verdict(replace(a, documented=b.documented))
    verdicts = {before, verdict(b)}
    if len(verdicts) > 1:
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
    """Notes a verdict that changed only because the documentation was read anew."""
    change = _verdict_change(a, b)
    return f"set against another statement: {change}" if change else ""


def _verdict_change(a: Claim, b: Claim) -> str:
    return "" if verdict(a) == verdict(b) else f"{verdict(a)} to {verdict(b)}"


def _reach(claim: Claim, direction: float) -> float:
    """Gives how far the claim's interval extends in that direction."""
    end = claim.high if direction > 0 else claim.low
    return abs(end - claim.measured) if end is not None and isinstance(claim.measured, int | float) else 0.0
