"""What the report says, in its order. The HTML and the Markdown only lay it out."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from labkit.errors import UsageError
from labkit.notebook.document import Notebook
from labkit.records.claims import Claim, verdict
from labkit.records.entries import Entry, is_run, reading_order
from labkit.records.figure import FIGURE, key_figure, stored_figure
from labkit.records.folder import is_earlier_driver, skipped
from labkit.records.quotation import quotation
from labkit.records.staleness import notebook_of
from labkit.records.wording import counted_noun
from labkit.report.columns import Column, columns_of
from labkit.report.rows import MISMATCHING, Notes, Row, marks, row

TITLE = "GPU mechanisms, measured"
_RANGES = (
    "A figure is the median of its code's runs. Its range is where the next run on another card of "
    "that model should fall, 9 times in 10."
)
_URL = re.compile(r"(\bhttps?://(?:[^\s<>\"()]|\([^\s<>\"()]*\))+(?<![.,;:!?']))")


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
    question: str
    conclusions: list[Conclusion]
    figures: list[Figure]
    rows: list[Row]
    notes: Notes

    @property
    def columns(self) -> list[Column]:
        return [conclusion.column for conclusion in self.conclusions]


@dataclass(frozen=True)
class Mismatch:
    row: Row
    sources: list[str]


@dataclass(frozen=True)
class Report:
    summary: str
    columns: list[Column]
    headlines: list[Row]  # one for each section
    cautions: list[str]
    settled: str  # how many documented statements were tried, and how many of them held
    mismatches: list[Mismatch]
    sections: list[Section]


def build(results: Path, found: Sequence[Entry], shipped: bool = False) -> Report:
    columns = columns_of(found)
    # A failure does not name its notebook, so a good record goes last and wins.
    records = {e.record.lab: e.record for e in sorted(found, key=lambda e: not e.record.failed)}
    notebooks = {lab: notebook_of(record) for lab, record in records.items()}
    labs = sorted(records, key=lambda lab: reading_order(records[lab]))
    headlines, mismatches = [], []
    for lab in labs:
        entries = [column.entries.get(lab) for column in columns]
        headlines.append(row([(e, e.record.headline) if e else None for e in entries], brief=True))
        for pairs in _by_claim(entries):
            line = row(pairs, brief=True)
            if line.is_mismatch:
                cited = (pair[1].documented.source for pair in pairs if pair and pair[1].documented)
                mismatches.append(Mismatch(line, list(dict.fromkeys(filter(None, cited)))))
    mismatches.sort(key=lambda p: not any(cell and "contradicts" in cell.marks for cell in p.row.cells))
    cautions = [text for lab in labs for column in columns if (text := _caution(lab, column))]
    cautions += [] if is_run(results) else skipped(results)
    sections = [_section(results, lab, notebooks[lab], columns) for lab in labs]
    summary = _summary(found, columns, shipped)
    if is_run(results):
        summary += _own_values(found)
    return Report(summary, columns, headlines, cautions, _settled(found), mismatches, sections)


def linked(text: str) -> list[tuple[str, bool]]:
    """Splits `text` into parts, each with whether it is a web address. No other scheme is ever a link."""
    return [(part, bool(index % 2)) for index, part in enumerate(_URL.split(text)) if part]


def _summary(found: Sequence[Entry], columns: Sequence[Column], shipped: bool) -> str:
    count = len({e.record.lab for e in found})
    days = sorted({e.record.recorded_at[:10] for e in found} - {""})
    when = f", recorded {' to '.join(dict.fromkeys([days[0], days[-1]]))} (UTC)" if days else ""
    cards = " and the ".join(dict.fromkeys(column.gpu for column in columns))
    drivers = sorted({column.driver for column in columns} - {""})
    noun = "drivers" if len(drivers) > 1 else "driver"
    under = f", under {noun} {' and '.join(drivers)}" if drivers else ""
    summary = f"{counted_noun(count, 'lab')} on the {cards}{under}{when}. {_RANGES}"
    if shipped:
        summary += " These are the results that came with labkit: none was measured on this machine."
    return summary


def _settled(found: Sequence[Entry]) -> str:
    """Counts the documented statements that were settled. One holds only if it does in every row and card."""
    held: dict[str, bool] = {}
    for claim in (claim for e in found for claim in e.record.claims):
        if claim.documented and (outcome := verdict(claim)) in ("agrees", *MISMATCHING):
            statement = claim.documented.says or f"{claim.documented.source} {claim.id}"
            held[statement] = held.get(statement, True) and outcome == "agrees"
    if not held:
        return "These records settle no documented statement."
    count, failing = len(held), len(held) - sum(held.values())
    outcome = f"{count - failing} held and {failing} did not" if failing else "None failed to hold"
    return f"These records settle {counted_noun(count, 'documented statement')}. {outcome}."


def _own_values(found: Sequence[Entry]) -> str:
    values = {name: value for e in found for name, value in e.record.analysis_parameters.items()}
    listed = ", ".join(f"{name} = {json.dumps(value)}" for name, value in values.items())
    analysed = f", analysed with {listed}" if values else ""
    return f" This is the report of one `labkit run`{analysed}."


def _by_claim(entries: Sequence[Entry | None]) -> list[list[tuple[Entry, Claim] | None]]:
    """Lines up each claim across the cards. A lab that stopped has only its headline to say so."""
    ran = sorted(filter(None, entries), key=lambda e: bool(e.record.headline.withheld))
    headline = ran[0].record.headline.id
    claims = [
        {headline if c.headline and c.withheld else c.id: (e, c) for c in e.record.claims} if e else {}
        for e in entries
    ]
    names = dict.fromkeys([headline, *(name for card in claims for name in card)])
    return [[card.get(name) for card in claims] for name in names]


def _caution(lab: str, column: Column) -> str:
    """Words what is wrong with a lab's record on one card, or nothing."""
    e = column.entries.get(lab)
    if not e:
        return ""
    headline = e.record.headline
    if headline.withheld in ("failed", "unsupported"):
        troubles = [f"{headline.withheld}: {headline.note.rstrip('.')}", *e.caveats]
    else:
        verdicts = Counter(map(verdict, e.record.claims))
        withheld = (word for word in ("failed", "inconclusive", "unsupported") if verdicts[word])
        troubles = [*e.caveats, *(counted_noun(verdicts[word], f"{word} row") for word in withheld)]
    return f"{lab} on the {column.name}: {'; '.join(troubles)}." if troubles else ""


def _section(results: Path, lab: str, notebook: Notebook, columns: Sequence[Column]) -> Section:
    cards = [(column, column.entries[lab]) for column in columns if lab in column.entries]
    entries = [e for _, e in cards]
    notes = Notes.of([claim for e in entries for claim in e.record.claims])
    try:
        question = notebook.title
    except UsageError:
        question = lab
    rows = [row(pairs, notes) for pairs in _by_claim(entries)]
    conclusions = [_conclusion(column, e) for column, e in cards]
    return Section(lab, question, conclusions, _figures(results, notebook, cards), rows, notes)


def _conclusion(column: Column, e: Entry) -> Conclusion:
    record, card = e.record, e.record.card
    decisions = [(d.outcome(record.claims), d.sentence(record.claims)) for d in record.decisions]
    facts = {"driver": "driver", "cuda": "CUDA", "nvrtc": "NVRTC", "cpu": "host"}
    about = [card["gpu"], *(f"{label} {card[key]}" for key, label in facts.items() if card.get(key))]
    parameters = record.settings
    values = ", ".join(f"{name} = {json.dumps(v, ensure_ascii=False)}" for name, v in parameters.items())
    setting = ", ".join(filter(None, [*about, record.recorded_at, *e.caveats]))
    return Conclusion(
        column,
        marks(record.headline.withheld or "", e),
        decisions,
        quotation(record, e.caveats),
        f"{setting}. Parameters: {values}." if values else f"{setting}.",
    )


def _figures(results: Path, notebook: Notebook, cards: Sequence[tuple[Column, Entry]]) -> list[Figure]:
    own, lacking = [], []
    # The picture beside a failure belongs to an older record, and a lab that could not run drew none.
    for column, e in (card for card in cards if card[1].record.headline.withheld in (None, "inconclusive")):
        folder = e.record.path and e.record.path.parent
        if is_run(results) and (png := key_figure(results / notebook.path.name)):
            figure = Figure(png, column.name, f"{column.name}, as this run drew it", None)
            own.append(((False, False), figure))
        elif folder and (png := stored_figure(folder / FIGURE)):
            about = [column.name, column.detail, e.record.recorded_at[:10], *e.caveats]
            rank = is_earlier_driver(folder.parent), bool(e.caveats)  # the first is the one left open
            own.append((rank, Figure(png, column.name, ", ".join(filter(None, about)), folder / FIGURE)))
        else:
            lacking.append(column.name)
    figures = [figure for _, figure in sorted(own, key=lambda pair: pair[0])]
    if lacking and (png := key_figure(notebook.path)):
        caption = (
            "From the published notebook, whose footnote names its own card and date. "
            f"No figure was stored for the {' or the '.join(lacking)}."
        )
        figures.append(Figure(png, "the published notebook", caption, None))
    return figures
