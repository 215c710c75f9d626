"""What a lab's figures mean for a design: helps, hurts or no measurable effect."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from labkit.errors import UsageError
from labkit.records import wording
from labkit.records.claims import Better, Claim

NO_EFFECT = "no measurable effect"


@dataclass(frozen=True)
class Decision:
    """Reads as "`subject` helps `condition`: `quantity` is 1.2×". The data gives the verb and figure."""

    claim: str
    subject: str
    condition: str
    quantity: str
    better: Better
    against: float | str = 0  # the figure that means no effect, or the id of a claim to compare with

    def __post_init__(self) -> None:
        if self.better not in ("lower", "higher"):
            raise UsageError(f'A decision on {self.claim} needs better="lower" or better="higher".')
        if not all(isinstance(text, str) for text in (self.subject, self.condition, self.quantity)):
            raise UsageError(f"A decision on {self.claim} is worded in text.")

    def figures(self, claims: Sequence[Claim]) -> list[Claim]:
        """Its own claim, and then the one that it is compared with, if any."""
        by_id = {claim.id: claim for claim in claims}
        names = [name for name in (self.claim, self.against) if isinstance(name, str)]
        for name in names:
            if name not in by_id or by_id[name].is_behaviour:
                raise UsageError(f"A decision needs an earlier claim with a number, and {name} is not one.")
        return [by_id[name] for name in names]

    def outcome(self, claims: Sequence[Claim]) -> str:
        """`helps`, `hurts`, `no measurable effect`, or `undecided` where a figure is withheld."""
        figures = self.figures(claims)
        if any(claim.withheld for claim in figures):
            return "undecided"
        side = self._side(figures, _span)
        if self._inside_control(figures[0]) or not side:
            return NO_EFFECT
        return "helps" if (side > 0) == (self.better == "higher") else "hurts"

    def _side(self, figures: Sequence[Claim], span: Callable[[Claim], tuple[float, float]]) -> int:
        """1 if its claim lies wholly above what it is set against, -1 if wholly below, and otherwise 0."""
        low, high = span(figures[0])
        floor, ceiling = span(figures[1]) if len(figures) > 1 else (float(self.against),) * 2
        return 1 if low > ceiling else -1 if high < floor else 0

    def _inside_control(self, claim: Claim) -> bool:
        return self.against == claim.neutral and inside_control(claim)

    def clause(self, claims: Sequence[Claim]) -> str:
        figures, outcome = self.figures(claims), self.outcome(claims)
        if withheld := [claim for claim in figures if claim.withheld]:
            reason = (withheld[0].note or str(withheld[0].withheld)).rstrip(".")
            return f"there is no decision on {self.subject} {self.condition}".rstrip() + f": {reason}"
        verb = f"has {outcome}" if outcome == NO_EFFECT else outcome
        readings = ", against ".join(map(wording.reading, figures))
        if self._inside_control(figures[0]):
            readings += ", within what the A/A control allows"
        elif outcome == NO_EFFECT and self._side(figures, _quoted_span):
            # The quoted ranges alone would read as an effect, so show what kept it from being one.
            intervals = (interval or value for value, interval in map(wording.this_run, figures))
            readings += f", but the latest run's 95% interval is {', against '.join(intervals)}"
        return f"{self.subject} {verb} {self.condition}".rstrip() + f": {self.quantity} is {readings}"

    def sentence(self, claims: Sequence[Claim]) -> str:
        clause = self.clause(claims)
        return f"{clause[:1].upper()}{clause[1:]}."


def inside_control(claim: Claim) -> bool:
    """One run's noisy control does not outweigh a history that lies wholly beyond the claim's slack."""
    seen, neutral = claim.quotable_history, claim.neutral
    settled = seen and (seen.low > neutral + claim.slack or seen.high < neutral - claim.slack)
    return claim.note.startswith(NO_EFFECT) and not settled


def _quoted_span(claim: Claim) -> tuple[float, float]:
    return (seen.low, seen.high) if (seen := claim.quotable_history) else _span(claim)


def _span(claim: Claim) -> tuple[float, float]:
    """This run's interval, and whatever other runs have shown."""
    ends = [float(claim.measured or 0), *(end for end in (claim.low, claim.high) if end is not None)]
    ends += [seen.low, seen.high] if (seen := claim.quotable_history) else []
    return min(ends), max(ends)
