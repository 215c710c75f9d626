"""The report as Markdown, with GitHub's tables."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from labkit.records import wording
from labkit.report.columns import Column
from labkit.report.content import TITLE, Report, Section, linked
from labkit.report.rows import MARKS, Cell, Row


def as_markdown(report: Report, beside: Path | None) -> str:
    """Lays out the report. Figures are links from the folder `beside`; with none they are left out."""
    return wording.terminal("\n\n".join(filter(None, _blocks(report, beside)))) + "\n"


def _blocks(report: Report, beside: Path | None) -> Iterator[str]:
    yield from (f"# {TITLE}", _text(report.summary))
    yield from ("## Where the card and the documentation part", report.settled)
    mismatches = [
        (
            [_text(p.row.lab), _text(p.row.id), "; ".join(map(_source, p.sources)), _text(p.row.statement)],
            p.row,
        )
        for p in report.mismatches
    ]
    yield _table(["Lab", "Id", "Source", "Claim"], report.columns, mismatches) if mismatches else ""

    yield "## Headlines"
    headlines = zip(report.sections, report.headlines, strict=True)
    lines = (([_text(section.question), _text(row.statement)], row) for section, row in headlines)
    yield _table(["Lab", "Headline"], report.columns, lines)
    if report.cautions:
        yield from ("### Read with care", _list(map(_text, report.cautions)))

    for section in report.sections:
        yield from _section(section, beside)
    yield from ("## The marks", _list(f"{_marks([word])}: {meaning}" for word, (_, meaning) in MARKS.items()))
    yield "A figure with no verdict is undocumented: there is nothing to compare it with."


def _section(section: Section, beside: Path | None) -> Iterator[str]:
    yield from (f"## {_text(section.question)}", f"Lab: {_text(section.lab)}")
    for conclusion in section.conclusions:
        yield f"### {_text(conclusion.column.name)} {_marks(conclusion.marks)}".strip()
        yield _list(f"**{outcome.capitalize()}.** {_text(text)}" for outcome, text in conclusion.decisions)
        yield from ("For a design doc:", f"> {_text(conclusion.quotation)}")
    for figure in section.figures:
        if beside and figure.path:
            link = quote(os.fsencode(os.path.relpath(figure.path, beside)))
            yield from (f"![The key figure of {_text(section.lab)}]({link})", _text(figure.caption))
    lines = (([_text(row.id), _text(row.statement)], row) for row in section.rows)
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
    header = [*first, *names, "Notes"]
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
