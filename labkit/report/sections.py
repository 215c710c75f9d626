"""A lab's part of the report: what each card's record means, its figures, and all its claims."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from labkit.errors import UsageError
from labkit.notebook.document import Notebook
from labkit.records.entries import Entry, is_run
from labkit.records.figure import FIGURE, key_figure, stored_figure
from labkit.records.folder import is_earlier_driver
from labkit.records.quotation import quotation, quoted_ids
from labkit.records.record import Record
from labkit.records.staleness import notebook_of
from labkit.records.summary import described
from labkit.report.columns import Column
from labkit.report.rows import Notes, Row, by_claim, marks, row


@dataclass(frozen=True)
class Figure:
    png: bytes
    origin: str
    caption: str
    path: Path | None  # None for one inside a notebook


@dataclass(frozen=True)
class Conclusion:
    """What one card's record means for a design."""

    column: Column
    marks: list[str]
    decisions: list[tuple[str, str]]  # each outcome, with its sentence
    quotation: str
    setting: str  # where and how it was measured


@dataclass(frozen=True)
class Section:
    lab: str
    anchor: str
    question: str
    changed: str  # the parameters that are not the defaults, if it is a custom run
    topics: Sequence[str]
    conclusions: list[Conclusion]
    figures: list[Figure]
    rows: list[Row]  # those that the headline, the decisions and the text to paste rest on
    minor_rows: list[Row]
    notes: Notes

    @property
    def columns(self) -> list[Column]:
        return [conclusion.column for conclusion in self.conclusions]


def section_of(results: Path, lab: str, columns: Sequence[Column], custom: str = "") -> Section:
    """`custom` names the folder of a run with other parameters."""
    cards = [(column, column.entries[lab]) for column in columns if lab in column.entries]
    entries = [e for _, e in cards]
    record = min((e.record for e in entries), key=lambda record: record.failed)  # which names its notebook
    notebook = notebook_of(record)
    question, about = described(record)
    notes = Notes.of([claim for e in entries for claim in e.record.claims])
    rows = [row(pairs, notes) for pairs in by_claim(entries)]
    major = {id for e in entries for id in _decisive(e.record)}
    return Section(
        lab,
        f"lab-{custom or lab}",
        question,
        _changed(record, notebook) if custom else "",
        about.topics,
        [_conclusion(column, e) for column, e in cards],
        _figures(results, None if custom else notebook, cards),
        [each for each in rows if each.headline or each.id in major],
        [each for each in rows if not (each.headline or each.id in major)],
        notes,
    )


def _decisive(record: Record) -> set[str]:
    decided = {claim.id for decision in record.decisions for claim in decision.figures(record.claims)}
    return decided | set(quoted_ids(" ".join(record.summary)))


def _changed(record: Record, notebook: Notebook) -> str:
    defaults = {}
    with suppress(UsageError):
        defaults = notebook.defaults
    return _listed({name: value for name, value in record.settings.items() if value != defaults.get(name)})


def _listed(parameters: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in parameters.items()
    )


def _conclusion(column: Column, e: Entry) -> Conclusion:
    record, card = e.record, e.record.card
    decisions = [(d.outcome(record.claims), d.sentence(record.claims)) for d in record.decisions]
    facts = {"driver": "driver", "cuda": "CUDA", "nvrtc": "NVRTC", "cpu": "host"}
    about = [card["gpu"], *(f"{label} {card[key]}" for key, label in facts.items() if card.get(key))]
    values = _listed(record.settings)
    setting = ", ".join(filter(None, [*about, record.recorded_at, *e.caveats]))
    return Conclusion(
        column,
        marks(record.headline.withheld or "", e),
        decisions,
        quotation(record, e.caveats),
        f"{setting}. Parameters: {values}." if values else f"{setting}.",
    )


def _figures(results: Path, notebook: Notebook | None, cards: Sequence[tuple[Column, Entry]]) -> list[Figure]:
    """Finds each card's key figure. That of `notebook` stands in for any that is missing."""
    own, lacking = [], []
    # The picture beside a failure belongs to an older record, and a lab that could not run drew none.
    for column, e in (card for card in cards if card[1].record.headline.withheld in (None, "inconclusive")):
        folder = e.record.path and e.record.path.parent
        if notebook and is_run(results) and (png := key_figure(results / notebook.path.name)):
            figure = Figure(png, column.name, f"{column.name}, as this run drew it", None)
            own.append(((False, False), figure))
        elif folder and (png := stored_figure(folder / FIGURE)):
            about = [column.name, column.detail, e.record.recorded_at[:10], *e.caveats]
            rank = is_earlier_driver(folder.parent), bool(e.caveats)  # the first is the one left open
            own.append((rank, Figure(png, column.name, ", ".join(filter(None, about)), folder / FIGURE)))
        else:
            lacking.append(column.name)
    figures = [figure for _, figure in sorted(own, key=lambda pair: pair[0])]
    if notebook and lacking and (png := key_figure(notebook.path)):
        caption = (
            "From the published notebook, whose footnote names its own card and date. "
            f"No figure was stored for the {' or the '.join(lacking)}."
        )
        figures.append(Figure(png, "the published notebook", caption, None))
    return figures
