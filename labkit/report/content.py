"""What the report says, in its order. The HTML and the Markdown only lay it out."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from labkit.records import wording
from labkit.records.claims import Claim, verdict
from labkit.records.entries import Entry, entries, is_run, reading_order
from labkit.records.folder import CUSTOM, skipped
from labkit.records.summary import Summary, settled, summaries
from labkit.report.columns import Column, columns_of
from labkit.report.rows import Row, by_claim, row
from labkit.report.sections import Section, section_of

TITLE = "GPU mechanisms, measured"
_RANGES = (
    "A figure is the median of its code's runs. Its range is where the next run on another card of "
    "that model should fall, 9 times in 10."
)
_URL = re.compile(r"(\bhttps?://(?:[^\s<>\"()]|\([^\s<>\"()]*\))+(?<![.,;:!?']))")


@dataclass(frozen=True)
class Line:
    """A lab in brief: what it decides, its headline, and the figures to read with that."""

    section: Section
    decisions: list[str]  # the first card's, and those of cards that decide otherwise
    headline: Row
    beside: list[tuple[Row, str]]  # each with the anchor of its own section


@dataclass(frozen=True)
class Mismatch:
    """A documented statement that did not hold. `row` has only our own remarks."""

    row: Row
    says: str
    documented: str
    sources: list[str]


@dataclass(frozen=True)
class Report:
    summary: str
    columns: list[Column]
    lines: list[Line]
    cautions: list[str]
    settled: str  # how many documented statements were tried, and how many of them held
    mismatches: list[Mismatch]
    sections: list[Section]


def build(results: Path, found: Sequence[Entry], shipped: bool = False) -> Report:
    columns = columns_of(found)
    # A failure does not name its notebook, so a good record goes last and wins.
    records = {e.record.lab: e.record for e in sorted(found, key=lambda e: not e.record.failed)}
    labs = sorted(records, key=lambda lab: reading_order(records[lab]))
    in_brief = {(each.entry.card, each.record.lab): each for each in summaries(found)}
    customs = _custom_sections(results)
    lines, mismatches, sections = [], [], []
    for lab in labs:
        section = section_of(results, lab, columns)
        others = [each for each in customs if each.lab == lab]
        cards = [column.entries.get(lab) for column in columns]
        lines.append(_line(section, others, [in_brief[e.card, lab] if e else None for e in cards], columns))
        mismatches += _mismatches(cards)
        sections += [section, *others]
    sections += [each for each in customs if each.lab not in labs]
    mismatches.sort(key=lambda p: not any(cell and "contradicts" in cell.marks for cell in p.row.cells))
    cautions = [text for lab in labs for column in columns if (text := _caution(lab, column))]
    cautions += [] if is_run(results) else skipped(results)
    summary = _summary(found, columns, shipped)
    if is_run(results):
        summary += _own_values(found)
    return Report(summary, columns, lines, cautions, _settled(found), mismatches, sections)


def linked(text: str) -> list[tuple[str, bool]]:
    """Splits `text` into parts, each with whether it is a web address. No other scheme is ever a link."""
    return [(part, bool(index % 2)) for index, part in enumerate(_URL.split(text)) if part]


def _custom_sections(results: Path) -> list[Section]:
    sections = []
    for folder in sorted((results / CUSTOM).glob("[!.]*/")):
        found = entries(folder)
        for lab in dict.fromkeys(e.record.lab for e in found):
            sections.append(section_of(folder, lab, columns_of(found), custom=folder.name))
    return [each for each in sections if each.changed]  # the rest have since become the defaults


def _line(
    section: Section, customs: Sequence[Section], own: Sequence[Summary | None], columns: Sequence[Column]
) -> Line:
    headline = _headlines([each.entry if each else None for each in own])
    pairs: dict[tuple[str, str], list[tuple[Entry, Claim] | None]] = {}
    for at, each in enumerate(own):
        for entry, claim in each.beside if each else ():
            pairs.setdefault((f"lab-{entry.record.lab}", claim.id), [None] * len(own))[at] = entry, claim
    beside = [(row(cards, brief=True), anchor) for (anchor, _), cards in pairs.items()]
    for custom in customs:
        by_card = {(column.gpu, column.driver): column.entries[custom.lab] for column in custom.columns}
        cards = [by_card.get((column.gpu, column.driver)) for column in columns]
        if any(cards) and (line := _headlines(cards)).statement != headline.statement:
            beside.append(
                (replace(line, statement=f"{line.statement}, with {custom.changed}"), custom.anchor)
            )
    return Line(section, _decisions(own, columns), headline, beside)


def _decisions(own: Sequence[Summary | None], columns: Sequence[Column]) -> list[str]:
    decided = [(column, each) for column, each in zip(columns, own, strict=True) if each and each.decision]
    texts = [first.decision for _, first in decided[:1]]
    if texts and len(columns) > 1:
        texts[0] = f"{texts[0].removesuffix('.')} on the {decided[0][0].name}."
    for column, each in decided[1:]:
        usual, theirs = decided[0][1].first_decision, each.first_decision
        assert usual and theirs
        verb = theirs.verb(each.record.claims)
        if usual.claim != theirs.claim:
            texts.append(f"On the {column.name}: {each.decision}")
        elif verb != usual.verb(decided[0][1].record.claims):
            texts.append(f"On the {column.name} it {verb}.")
    return texts


def _headlines(cards: Sequence[Entry | None]) -> Row:
    return row([(e, e.record.headline) if e else None for e in cards], brief=True)


def _mismatches(cards: Sequence[Entry | None]) -> list[Mismatch]:
    found = []
    for pairs in by_claim(cards):
        if (line := row(pairs, brief=True, with_documented=False)).is_mismatch:
            claims = [claim for _, claim in filter(None, pairs) if claim.documented]
            stated = [claim.documented for claim in claims if claim.documented]
            sources = list(dict.fromkeys(each.source for each in stated if each.source))
            found.append(Mismatch(line, stated[0].says, wording.documented_in_full(claims[0]), sources))
    return found


def _summary(found: Sequence[Entry], columns: Sequence[Column], shipped: bool) -> str:
    count = len({e.record.lab for e in found})
    days = sorted({e.record.recorded_at[:10] for e in found} - {""})
    when = f", recorded {' to '.join(dict.fromkeys([days[0], days[-1]]))} (UTC)" if days else ""
    cards = " and the ".join(dict.fromkeys(column.gpu for column in columns))
    drivers = sorted({column.driver for column in columns} - {""})
    noun = "drivers" if len(drivers) > 1 else "driver"
    under = f", under {noun} {' and '.join(drivers)}" if drivers else ""
    summary = f"{wording.counted_noun(count, 'lab')} on the {cards}{under}{when}. {_RANGES}"
    if shipped:
        summary += " These are the results that came with labkit: none was measured on this machine."
    return summary


def _settled(found: Sequence[Entry]) -> str:
    held = settled(claim for e in found for claim in e.record.claims)
    if not held:
        return "These records settle no documented statement."
    count, failing = len(held), len(held) - sum(held.values())
    outcome = f"{count - failing} held and {failing} did not" if failing else "None failed to hold"
    return f"These records settle {wording.counted_noun(count, 'documented statement')}. {outcome}."


def _own_values(found: Sequence[Entry]) -> str:
    values = {name: value for e in found for name, value in e.record.analysis_parameters.items()}
    listed = ", ".join(f"{name} = {json.dumps(value)}" for name, value in values.items())
    analysed = f", analysed with {listed}" if values else ""
    return f" This is the report of one `labkit run`{analysed}."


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
        troubles = [*e.caveats, *(wording.counted_noun(verdicts[word], f"{word} row") for word in withheld)]
    return f"{lab} on the {column.name}: {'; '.join(troubles)}." if troubles else ""
