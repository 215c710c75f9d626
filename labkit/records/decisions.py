"""What a lab's figures mean for a design: helps, hurts or no measurable effect."""

from collections.abc import Sequence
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
        low, high = _span(figures[0])
        floor, ceiling = _span(figures[1]) if len(figures) > 1 else (float(self.against),) * 2
        if self._inside_control(figures[0]) or (low <= ceiling and floor <= high):
            return NO_EFFECT
        return "helps" if (low > ceiling) == (self.better == "higher") else "hurts"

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
        return f"{self.subject} {verb} {self.condition}".rstrip() + f": {self.quantity} is {readings}"

    def sentence(self, claims: Sequence[Claim]) -> str:
        clause = self.clause(claims)
        return f"{clause[:1].upper()}{clause[1:]}."


def inside_control(claim: Claim) -> bool:
    """One run's noisy control does not outweigh a history that lies wholly beyond the claim's slack."""
    seen, neutral = claim.quotable_history, claim.neutral
    settled = seen and (seen.low > neutral + claim.slack or seen.high < neutral - claim.slack)
    return claim.note.startswith(NO_EFFECT) and not settled


def _span(claim: Claim) -> tuple[float, float]:
    """This run's interval, and whatever other runs have shown."""
    ends = [float(claim.measured or 0), *(end for end in (claim.low, claim.high) if end is not None)]
    ends += [seen.low, seen.high] if (seen := claim.quotable_history) else []
    return min(ends), max(ends)
