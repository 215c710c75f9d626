"""A claim as a row: what the cards share is said once, and the rest beside each card's figure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from labkit.records import effect, wording
from labkit.records.claims import MISMATCHING, Claim, verdict
from labkit.records.entries import Entry

#: Each has a sign of its own, so that colour is never the only cue.
MARKS = {
    "agrees": ("=", "the whole interval is within the tolerance of what is documented"),
    "differs": ("≠", "a documented hint, description or example does not hold here"),
    "contradicts": ("≠!", "a documented guarantee is broken"),
    "inconclusive": ("?", "the interval straddles the tolerance, or a control failed"),
    "unsupported": ("Ø", "this card or installation cannot measure it"),
    "failed": ("×", "the lab did not finish, or its record is damaged"),
    "stale": ("†", "the code has changed since it was measured"),
    "busy": ("!", "something else was using the card"),
    "throttled": ("!", "the card had lowered its clocks"),
}


@dataclass(frozen=True)
class Cell:
    value: str
    interval: str
    marks: list[str]
    remarks: list[str]


@dataclass(frozen=True)
class Row:
    lab: str
    id: str
    statement: str
    headline: bool
    remarks: list[str]
    cells: list[Cell | None]  # None where a card has no such claim

    @property
    def is_mismatch(self) -> bool:
        return any(mark in MISMATCHING for cell in self.cells if cell for mark in cell.marks)


@dataclass(frozen=True)
class Notes:
    """The labels under which a lab lists its sources and methods."""

    sources: Mapping[str, str]
    methods: Mapping[str, str]

    @classmethod
    def of(cls, claims: Sequence[Claim]) -> "Notes":
        cited = (part.source for claim in claims for part in (claim.documented, claim.prior) if part)
        sources = dict.fromkeys(filter(None, cited))
        methods = dict.fromkeys(claim.method for claim in claims if claim.method)
        return cls(
            {source: f"[{number}]" for number, source in enumerate(sources, 1)},
            {method: f"M{number}" for number, method in enumerate(methods, 1)},
        )


def row(
    pairs: Sequence[tuple[Entry, Claim] | None],
    notes: Notes | None = None,
    brief: bool = False,
    with_documented: bool = True,
) -> Row:
    """Builds a row from each card's claim. A `brief` one leaves out its runs, and what others have said."""
    present = [pair for pair in pairs if pair]
    figures = [pair for pair in present if not pair[0].record.failed] or present
    entry, first = figures[0]
    each = [_remarks(claim, notes, brief, with_documented) for _, claim in figures]
    shared = [remark for remark in each[0] if all(remark in remarks for remarks in each)]

    def cell(e: Entry, claim: Claim) -> Cell:
        own = [remark for remark in _remarks(claim, notes, brief, with_documented) if remark not in shared]
        if claim.statement != first.statement and not e.record.failed:
            own.insert(0, claim.statement)
        return Cell(*wording.value_and_extent(claim, counted=not brief), marks(verdict(claim), e), own)

    cells = [pair and cell(*pair) for pair in pairs]
    return Row(entry.record.lab, first.id, first.statement, first.headline, shared, cells)


def by_claim(entries: Sequence[Entry | None]) -> list[list[tuple[Entry, Claim] | None]]:
    """Lines up each claim across the cards. A lab that stopped has only its headline to say so."""
    ran = sorted(filter(None, entries), key=lambda e: bool(e.record.headline.withheld))
    headline = ran[0].record.headline.id
    claims = [
        {headline if c.headline and c.withheld else c.id: (e, c) for c in e.record.claims} if e else {}
        for e in entries
    ]
    names = dict.fromkeys([headline, *(name for card in claims for name in card)])
    return [[card.get(name) for card in claims] for name in names]


def marks(outcome: str, e: Entry) -> list[str]:
    """Picks those of `MARKS` that an outcome and its record's caveats earn."""
    words = dict.fromkeys([outcome, *(caveat.split()[0] for caveat in e.caveats)])
    return [word for word in words if word in MARKS]


def _remarks(claim: Claim, notes: Notes | None, brief: bool, with_documented: bool) -> list[str]:
    def cite(source: str) -> str:
        return f" {notes.sources[source]}" if notes and source else ""

    remarks = []
    if (stated := claim.documented) and with_documented:
        says = f". {stated.says}" if stated.says else ""
        remarks.append(f"Documented: {wording.documented_in_full(claim)}{cite(stated.source)}{says}")
    if stated and stated.remark:
        remarks.append(f"Our note: {stated.remark}" if with_documented else stated.remark)
    if claim.prior and not brief:
        remarks.append(
            f"Measured by others: {wording.amount(claim.prior.value, claim.unit)}{cite(claim.prior.source)}"
        )
    if claim.driver_reported is not None and claim.driver_reported != "" and not brief:
        remarks.append(f"The driver says: {wording.amount(claim.driver_reported, claim.unit)}")
    if note := effect.note(claim):
        remarks.append(note)
    if notes and claim.method:
        remarks.append(f"Method {notes.methods[claim.method]}")
    return remarks
