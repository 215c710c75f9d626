"""The table that a run ends with: each lab's headline and decision, and the statements that did not hold."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby

from labkit.records import effect, wording
from labkit.records.claims import Claim, verdict
from labkit.records.entries import Entry
from labkit.records.headlines import card_label
from labkit.records.summary import Summary, our_notes, published, settled, summaries

WIDTH = 100
_HEADER = "Lab", "Measured", "Published", "Statements held"
_WIDTHS = 17, 46, 20


def closing_table(found: Sequence[Entry], others: Sequence[Entry] = ()) -> str:
    """Lays it out the same for a terminal and for a log. `others` are as for `summaries`."""
    lines: list[str] = []
    for card, group in groupby(summaries(found, others), lambda summary: card_label(summary.entry)):
        labs = list(group)
        lines += ["", *_wrapped("", card, indent=0), "", *_row(_HEADER), "-" * WIDTH]
        lines += (line for summary in labs for line in _lab(summary))
        lines += _statements(labs)
    return "\n".join(lines)


def _lab(summary: Summary) -> Iterator[str]:
    headline, start = summary.record.headline, summary.started_from
    statements = summary.statements
    held = f"{sum(statements.values())} of {len(statements)}" if statements else "–"
    figure = published(start)[0] if start is headline else "–"
    yield from _row((summary.record.lab, _measured(headline), figure, held))

    yield from _wrapped("", headline.statement + ("" if headline.statement.endswith("?") else "."))
    if headline.withheld:
        yield from _wrapped("", headline.note)
    for line in summary.beside_in_words:
        yield from _wrapped("", line)
    if start and start is not headline:
        yield from _wrapped("", f"{start.statement}: {_measured(start)}; published, {published(start)[0]}.")
    if start:
        yield from _wrapped("", f"Published: {published(start)[1]}.")
    if summary.decision:
        yield from _wrapped("", f"Decision: {summary.decision}")
    no_effect = [f"the headline shows {effect.NO_EFFECT}"] if effect.shows_nothing(headline) else []
    runs = [wording.runs(headline)] if headline.expected else []  # a figure with no range says so itself
    if notes := [*no_effect, *runs, *summary.entry.caveats]:
        yield from _wrapped("", f"Notes: {'; '.join(notes)}.")
    yield ""


def _statements(labs: Sequence[Summary]) -> Iterator[str]:
    statements = settled(claim for summary in labs for claim in summary.record.claims)
    if not statements:
        return
    count = (
        f"{sum(statements.values())} of {wording.counted_noun(len(statements), 'documented statement')} held"
    )
    yield f"{count}." if all(statements.values()) else f"{count}. These did not:"
    yield ""
    for summary in labs:
        for claim in summary.not_held:
            assert claim.documented
            yield from _wrapped(summary.record.lab, f"{claim.statement}.")
            yield from _wrapped(
                "", f"Documented: {wording.documented_in_full(claim)}. {claim.documented.says}"
            )
            yield from _wrapped("", f"Measured:   {_measured(claim)}, which {verdict(claim)}.")
            for note in our_notes(claim):
                yield from _wrapped("", f"Our note:   {note}")
            yield ""


def _measured(claim: Claim) -> str:
    if claim.measured is None:
        return verdict(claim)
    return "; ".join(filter(None, (wording.reading(claim, counted=False), claim.withheld)))


def _row(cells: Sequence[str]) -> Iterator[str]:
    """Sets the cells in their columns. One that is too long pushes the rest along."""
    lab, *middle, last = cells
    padded = (f"{cell}  ".ljust(width) for cell, width in zip(middle, _WIDTHS[1:], strict=True))
    return _wrapped(lab, "".join(padded) + last)


def _wrapped(label: str, text: str, indent: int = _WIDTHS[0]) -> Iterator[str]:
    first = f"{wording.terminal(label)}  ".ljust(indent) if label else " " * indent
    for paragraph in wording.terminal(text).splitlines():
        yield from textwrap.wrap(
            paragraph, WIDTH, initial_indent=first, subsequent_indent=" " * indent, break_on_hyphens=False
        )
        first = " " * indent
