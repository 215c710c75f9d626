"""A claim as a row: what the cards share is said once, and the rest beside each card's figure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from labkit.records import effect, wording
from labkit.records.claims import Claim, verdict
from labkit.records.entries import Entry

MISMATCHING = ("differs", "contradicts")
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


def row(pairs: Sequence[tuple[Entry, Claim] | None], notes: Notes | None = None, brief: bool = False) -> Row:
    """Builds a row from each card's claim. A `brief` one leaves out what others have said of the figure."""
    present = [pair for pair in pairs if pair]
    figures = [pair for pair in present if not pair[0].record.failed] or present
    entry, first = figures[0]
    each = [_remarks(claim, notes, brief) for _, claim in figures]
    shared = [remark for remark in each[0] if all(remark in remarks for remarks in each)]

    def cell(e: Entry, claim: Claim) -> Cell:
        own = [remark for remark in _remarks(claim, notes, brief) if remark not in shared]
        if claim.statement != first.statement and not e.record.failed:
            own.insert(0, claim.statement)
        return Cell(*wording.value_and_extent(claim), marks(verdict(claim), e), own)

    cells = [pair and cell(*pair) for pair in pairs]
    return Row(entry.record.lab, first.id, first.statement, first.headline, shared, cells)


def marks(outcome: str, e: Entry) -> list[str]:
    """Picks those of `MARKS` that an outcome and its record's caveats earn."""
    words = dict.fromkeys([outcome, *(caveat.split()[0] for caveat in e.caveats)])
    return [word for word in words if word in MARKS]


def _remarks(claim: Claim, notes: Notes | None, brief: bool) -> list[str]:
    def amount(value: float | str, text: str = "") -> str:
        text = text or wording.number(value)
        return text if isinstance(value, str) else wording.with_unit(text, claim.unit)

    def cite(source: str) -> str:
        return f" {notes.sources[source]}" if notes and source else ""

    remarks = []
    if stated := claim.documented:
        figure = amount(stated.value, wording.documented(claim))
        margin = f", within {wording.number(stated.tolerance)}" if stated.tolerance else ""
        says = f". {stated.says}" if stated.says else ""
        remarks.append(f"Documented: {figure} ({stated.strength}{margin}){cite(stated.source)}{says}")
    if claim.prior and not brief:
        remarks.append(f"Measured by others: {amount(claim.prior.value)}{cite(claim.prior.source)}")
    if claim.driver_reported is not None and claim.driver_reported != "" and not brief:
        remarks.append(f"The driver says: {amount(claim.driver_reported)}")
    if note := effect.note(claim):
        remarks.append(note)
    if notes and claim.method:
        remarks.append(f"Method {notes.methods[claim.method]}")
    return remarks
