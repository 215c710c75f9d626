"""What a lab's figures mean for a design: helps, hurts or no measurable effect."""

from collections.abc import Sequence
from dataclasses import dataclass

from labkit.errors import UsageError
from labkit.records import effect, wording
from labkit.records.claims import Better, Claim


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
        """Finds the decision's own claim, and then the one that it is compared with, if any."""
        by_id = {claim.id: claim for claim in claims}
        names = [name for name in (self.claim, self.against) if isinstance(name, str)]
        for name in names:
            if name not in by_id or by_id[name].is_behaviour:
                raise UsageError(f"A decision needs an earlier claim with a number, and {name} is not one.")
        return [by_id[name] for name in names]

    def outcome(self, claims: Sequence[Claim]) -> str:
        """Decides: `helps`, `hurts`, `no measurable effect`, or `undecided` if a figure is withheld."""
        figures = self.figures(claims)
        if any(claim.withheld for claim in figures):
            return "undecided"
        if not (side := effect.side(figures[0], self._against(figures))):
            return effect.NO_EFFECT
        return "helps" if (side > 0) == (self.better == "higher") else "hurts"

    def _against(self, figures: Sequence[Claim]) -> Claim | float:
        return figures[1] if len(figures) > 1 else float(self.against)

    def finding(self, claims: Sequence[Claim]) -> str:
        """Gives "`subject` helps `condition`", without the figures."""
        return f"{self.subject} {self.verb(claims)} {self.condition}".rstrip()

    def verb(self, claims: Sequence[Claim]) -> str:
        outcome = self.outcome(claims)
        return f"has {outcome}" if outcome == effect.NO_EFFECT else outcome

    def clause(self, claims: Sequence[Claim], counted: bool = True) -> str:
        """Gives the finding with its figures. Unless `counted`, a range stands without its runs."""
        figures = self.figures(claims)
        outcome = self.outcome(claims)
        if withheld := [claim for claim in figures if claim.withheld]:
            reason = (withheld[0].note or str(withheld[0].withheld)).rstrip(".")
            return f"there is no decision on {self.subject} {self.condition}".rstrip() + f": {reason}"
        readings = ", against ".join(wording.reading(claim, counted) for claim in figures)
        if outcome == effect.NO_EFFECT and not all(claim.expected for claim in figures):
            readings += self._reason_for_none(figures)
        return f"{self.finding(claims)}: {self.quantity} is {readings}"

    def _reason_for_none(self, figures: Sequence[Claim]) -> str:
        """Says why there is no effect. With no range to quote, the figures alone would suggest one."""
        if self.against == figures[0].neutral and effect.inside_control(figures[0]):
            return ", within what the A/A control allows"
        return ", within the noise of so few runs"

    def sentence(self, claims: Sequence[Claim]) -> str:
        return wording.sentence(self.clause(claims))
