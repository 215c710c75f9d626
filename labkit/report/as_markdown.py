"""The report as Markdown, with GitHub's tables."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from labkit.records import wording
from labkit.report.columns import Column
from labkit.report.content import TITLE, Line, Report, linked
from labkit.report.rows import MARKS, Cell, Row
from labkit.report.sections import Section


def as_markdown(report: Report, beside: Path | None) -> str:
    """Lays out the report. Figures are links from the folder `beside`; with none they are left out."""
    return wording.terminal("\n\n".join(filter(None, _blocks(report, beside)))) + "\n"


def _blocks(report: Report, beside: Path | None) -> Iterator[str]:
    yield from (f"# {TITLE}", _text(report.summary))
    yield "## The decisions"
    yield _table(
        ["Lab", "Decision", "Figure"],
        report.columns,
        (each for line in report.lines for each in _brief(line)),
    )

    yield from ("## Where the card and the documentation part", report.settled)
    mismatches = []
    for each in report.mismatches:
        theirs = (
            f"{_text(f'{each.says} Expected: {each.documented}.')} {'; '.join(map(_source, each.sources))}"
        )
        mismatches.append(
            ([_text(each.row.lab), _text(each.row.id), theirs, _text(each.row.statement)], each.row)
        )
    first = ["Lab", "Id", "NVIDIA's text, in our words", "What we measured"]
    yield _table(first, report.columns, mismatches) if mismatches else ""
    if report.cautions:
        yield from ("### Read with care", _list(map(_text, report.cautions)))

    for section in report.sections:
        yield from _section(section, beside)
    yield from ("## The marks", _list(f"{_marks([word])}: {meaning}" for word, (_, meaning) in MARKS.items()))
    yield "A figure with no verdict is undocumented: there is nothing to compare it with."


def _brief(line: Line) -> Iterator[tuple[list[str], Row]]:
    decisions = _text(" ".join(line.decisions))
    yield [_text(line.section.question), decisions, _text(line.headline.statement)], line.headline
    yield from ((["", "", _text(row.statement)], row) for row, _ in line.beside)


def _section(section: Section, beside: Path | None) -> Iterator[str]:
    yield from (
        f"## {_text(section.question)}",
        f"Lab: {_text(', with '.join(filter(None, (section.lab, section.changed))))}",
    )
    for conclusion in section.conclusions:
        yield f"### {_text(conclusion.column.name)} {_marks(conclusion.marks)}".strip()
        yield _list(f"**{outcome.capitalize()}.** {_text(text)}" for outcome, text in conclusion.decisions)
        yield from ("For a design doc:", f"> {_text(conclusion.quotation)}")
    for figure in section.figures:
        if beside and figure.path:
            link = quote(os.fsencode(os.path.relpath(figure.path, beside)))
            yield from (f"![The key figure of {_text(section.lab)}]({link})", _text(figure.caption))
    lines = (([_text(row.id), _text(row.statement)], row) for row in (*section.rows, *section.minor_rows))
    yield from ("### Claims", _table(["Id", "Claim"], section.columns, lines))
    if sources := section.notes.sources:
        yield from (
            "### Sources",
            _list(f"{_text(label)} {_source(text)}" for text, label in sources.items()),
        )
    methods = [f"{label}: {text}" for text, label in section.notes.methods.items()]
    yield from ("### Method", _list(map(_text, [*methods, *(c.setting for c in section.conclusions)])))


def _table(first: list[str], columns: Sequence[Column], lines: Iterable[tuple[list[str], Row]]) -> str:
    names = [_text(", ".join(filter(None, (column.name, column.detail)))) for column in columns]
    header = [*first, *names, "Our notes"]
    body = [[*start, *map(_cell, row.cells), _text("; ".join(row.remarks))] for start, row in lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *body))


def _cell(cell: Cell | None) -> str:
    if not cell:
        return "not recorded"
    reading = wording.markdown(f"{cell.value} ({cell.interval})" if cell.interval else cell.value)
    return "; ".join([f"{reading} {_marks(cell.marks)}".strip(), *map(_text, cell.remarks)])


def _marks(words: Sequence[str]) -> str:
    return " ".join(word if word == "agrees" else f"**{word}**" for word in words)


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _source(text: str) -> str:
    def kept(part: str) -> str:
        before = " " if part[0].isspace() else ""
        after = " " if part[-1].isspace() else ""
        return before + _text(part) + after

    parts = (f"<{part.replace('|', '%7C')}>" if address else kept(part) for part, address in linked(text))
    return "".join(parts).strip()


def _text(text: str) -> str:
    """Escapes text for Markdown, also where a line starts and where a heading ends."""
    escaped = wording.markdown(text).replace("#", "\\#")
    return re.sub(r"^(?=[-+])|^\d+(?=[.)](?: |$))", lambda match: f"{match[0]}\\", escaped)
