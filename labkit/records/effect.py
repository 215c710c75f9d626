"""The one rule for whether a figure shows an effect. Decisions, notes and the text to paste all ask it."""

from labkit.records.claims import LEAST_FOR_A_RANGE, Claim
from labkit.records.prediction import predicted

NO_EFFECT = "no measurable effect"


def side(claim: Claim, against: Claim | float) -> int:
    """Gives 1 if the claim lies wholly above what it is set against, -1 if wholly below, and otherwise 0.

    Its expected range decides. While it has none, its own run's interval and A/A control do.
    """
    if against == claim.neutral and inside_control(claim):
        return 0
    if isinstance(against, Claim) and (difference := _expected_difference(claim, against)):
        return _side_of(difference, (0, 0))
    return _side_of(_span(claim), _span(against) if isinstance(against, Claim) else (against, against))


def _side_of(span: tuple[float, float], other: tuple[float, float]) -> int:
    if span[0] > other[1]:
        return 1
    return -1 if span[1] < other[0] else 0


def inside_control(claim: Claim) -> bool:
    return not (claim.measurable or claim.expected)


def shows_nothing(claim: Claim) -> bool:
    """Tells whether it is an estimate that cannot be told from no effect."""
    return claim.low is not None and not claim.withheld and not side(claim, claim.neutral)


def note(claim: Claim) -> str:
    """Gives the claim's note, after the words for no effect where they apply."""
    return "; ".join(filter(None, (NO_EFFECT if shows_nothing(claim) else "", claim.note)))


def _expected_difference(one: Claim, other: Claim) -> tuple[float, float] | None:
    """Pairs two figures run by run, since a slow card or host moves both."""
    if not (one.seen and other.seen):
        return None
    theirs = {(time, unit): value for time, unit, value in other.seen.readings}
    differences = [
        (time, unit, value - theirs[time, unit])
        for time, unit, value in one.seen.readings
        if (time, unit) in theirs
    ]
    if len(differences) < LEAST_FOR_A_RANGE:
        return None
    apart = _side_of(_own_span(one), _own_span(other)) != 0
    return predicted(differences, one.seen.median - other.seen.median, one.seen.cards, apart)


def _own_span(claim: Claim) -> tuple[float, float]:
    ends = [float(claim.measured or 0), *(end for end in (claim.low, claim.high) if end is not None)]
    return min(ends), max(ends)


def _span(claim: Claim) -> tuple[float, float]:
    if claim.expected:
        return claim.expected
    ends = list(_own_span(claim))
    ends += [claim.seen.low, claim.seen.high] if claim.seen else []
    return min(ends), max(ends)
