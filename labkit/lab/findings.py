"""What a lab makes of its tables: claims, decisions, and a text to paste."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from labkit.errors import LabkitError, UsageError
from labkit.measure import Estimate
from labkit.records.catalogue import cite, published
from labkit.records.claims import Better, Claim, Documented, Prior
from labkit.records.decisions import Decision
from labkit.records.quotation import MAX_SENTENCES, quoted_ids


@dataclass
class Findings:
    claims: dict[str, Claim] = field(default_factory=dict)
    decisions: dict[str, Decision] = field(default_factory=dict)
    summary: list[str] = field(default_factory=list)

    def claim(
        self,
        claim: Claim,
        measured: Estimate | float | str,
        documented: Documented | str | None,
        prior: Prior | str | None,
        inconclusive: str,
    ) -> None:
        """Adds `claim`, which has only its wording so far, with its figure and its sources."""
        if claim.follows:
            self._earlier(claim.follows)
        if isinstance(measured, Estimate):
            claim = replace(claim, low=float(measured.low), high=float(measured.high))
            claim = replace(claim, clock=claim.clock or "device", measurable=bool(measured.measurable))
            measured = measured.value
        stated = cite(documented) if isinstance(documented, str) else documented
        self.claims[claim.id] = replace(
            claim,
            measured=plain(measured),
            documented=stated and replace(stated, value=plain(stated.value)),
            prior=published(prior) if isinstance(prior, str) else prior,
            withheld="inconclusive" if inconclusive else None,
            note="; ".join(filter(None, (inconclusive, claim.note))),
        )

    def decide(self, claim: str, wording: tuple[str, str, str], better: Better | None, against: Any) -> None:
        row = self._earlier(claim)
        way: Any = better or row.better or ("higher" if row.withheld else None)
        decision = Decision(claim, *wording, way, row.neutral if against is None else plain(against))
        decision.figures(list(self.claims.values()))
        self.decisions[claim] = decision

    def conclude(self, sentences: tuple[str, ...]) -> None:
        if not 0 < len(sentences) <= MAX_SENTENCES:
            raise UsageError(f"A text to paste has 1 to {MAX_SENTENCES} sentences, not {len(sentences)}.")
        for id in quoted_ids(" ".join(sentences)):
            self._earlier(id)
        self.summary = list(sentences)

    def headline_first(self) -> list[Claim]:
        claims = sorted(self.claims.values(), key=lambda claim: not claim.headline)
        count = sum(claim.headline for claim in claims)
        if count != 1:
            raise LabkitError(
                f"A lab records exactly one headline; this one recorded {count or 'no headline'}."
            )
        return claims

    def _earlier(self, claim: str) -> Claim:
        if claim not in self.claims:
            raise UsageError(f"There is no claim {claim} yet: run the cell that makes it first.")
        return self.claims[claim]


def plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, bool):
        return "yes" if value else "no"
    return value
