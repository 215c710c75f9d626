"""A lab on a card in brief: its headline, its decision, and how the documentation fared."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from labkit.errors import UsageError
from labkit.notebook.about import About
from labkit.notebook.places import results_to_read
from labkit.records import wording
from labkit.records.claims import MISMATCHING, Claim, verdict
from labkit.records.decisions import Decision
from labkit.records.entries import Entry, entries, reading_order
from labkit.records.record import Record
from labkit.records.staleness import notebook_of


@dataclass(frozen=True)
class Summary:
    entry: Entry
    question: str
    beside: list[tuple[Entry, Claim]]  # that the headline should not be read without

    @property
    def record(self) -> Record:
        return self.entry.record

    @property
    def first_decision(self) -> Decision | None:
        claims = self.record.claims
        return next((each for each in self.record.decisions if each.outcome(claims) != "undecided"), None)

    @property
    def decision(self) -> str:
        """Words the lab's first decision with its own figure, which need not be the headline."""
        first = self.first_decision
        return wording.sentence(first.clause(self.record.claims, counted=False)) if first else ""

    @property
    def started_from(self) -> Claim | None:
        """Finds the claim with the published figure that the lab set out to test, if it has one."""
        headline = self.record.headline
        if headline.prior or headline.documented:
            return headline
        return next((claim for claim in self.record.claims if claim.prior), None)

    @property
    def beside_in_words(self) -> list[str]:
        """Words each figure beside the headline. One from another record brings that record's caveats."""
        lines = []
        for other, claim in self.beside:
            caveats = [] if other is self.entry else other.caveats
            figure = "; ".join([wording.reading(claim, counted=False), *caveats])
            lines.append(f"{claim.statement}: {figure}.")
        return lines

    @property
    def statements(self) -> dict[str, bool]:
        return settled(self.record.claims)

    @property
    def not_held(self) -> list[Claim]:
        return [claim for claim in self.record.claims if verdict(claim) in MISMATCHING]


def summaries(found: Sequence[Entry], others: Sequence[Entry] = ()) -> list[Summary]:
    """Sums up each entry, card by card and in reading order. `others` only lend figures to stand beside."""
    by_lab = {(e.card, e.record.lab): e for e in (*others, *found)}

    def beside(e: Entry, names: Sequence[str]) -> Iterable[tuple[Entry, Claim]]:
        for lab, _, id in (name.rpartition(".") for name in names):
            if other := by_lab.get((e.card, lab or e.record.lab)):
                yield from (
                    (other, claim) for claim in other.record.claims if claim.id == id and not claim.withheld
                )

    made = []
    for e in sorted(found, key=lambda e: (e.card, reading_order(e.record))):
        question, about = described(e.record)
        made.append(Summary(e, question, [] if e.record.failed else list(beside(e, about.beside))))
    return made


def lenders(results: Path, found: Sequence[Entry]) -> list[Entry]:
    """Reads the records of labs that `found` lacks, but that have a figure to stand beside its headlines."""
    named = {name.rpartition(".")[0] for e in found for name in described(e.record)[1].beside}
    lacking = named - {"", *(e.record.lab for e in found)}
    return [e for lab in lacking for e in entries(results_to_read(results, lab)) if e.record.lab == lab]


def described(record: Record) -> tuple[str, About]:
    """Gives the question of a record's notebook, and what else that says of itself. It may be gone."""
    notebook = notebook_of(record)
    try:
        return notebook.title, notebook.about
    except UsageError:
        return record.lab, About()


def settled(claims: Iterable[Claim]) -> dict[str, bool]:
    """Tells for each documented statement with a verdict whether it held, which it must in every row."""
    held: dict[str, bool] = {}
    for claim in claims:
        if claim.documented and (outcome := verdict(claim)) in ("agrees", *MISMATCHING):
            statement = claim.documented.says or f"{claim.documented.source} {claim.id}"
            held[statement] = held.get(statement, True) and outcome == "agrees"
    return held


def published(claim: Claim) -> tuple[str, str]:
    """Words the figure that others gave for a claim, or else the documentation, and names its source."""
    other = claim.prior or claim.documented
    assert other
    return wording.amount(other.value, claim.unit), other.source


def our_notes(claim: Claim) -> list[str]:
    """Lists what we say of a documented statement and of its measurement, as sentences."""
    notes = claim.documented and claim.documented.remark, claim.note
    return [f"{note.rstrip('.')}." for note in notes if note]
