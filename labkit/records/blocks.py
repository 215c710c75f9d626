"""The blocks of a project's README and docs that are written from the records.

A block is whatever stands between the lines `<!-- NAME ARGUMENTS -->` and `<!-- /NAME -->`.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from labkit.records import backtest, wording
from labkit.records.entries import Entry, entries
from labkit.records.folder import card_folders, good_records
from labkit.records.headlines import (
    card_label,
    findings_markdown,
    first_card_of_each_lab,
    headline_markdown,
    losses_markdown,
)
from labkit.records.history import History
from labkit.records.writing import write_text

NOT_RECORDED = "not recorded"
_BLOCK = re.compile(
    r"(?P<start><!-- (?P<name>[a-z-]+)(?P<arguments>[^<>\n]*) -->\n)"
    r"(?:(?!<!--).)*"  # no other comment, so that a start without its end cannot swallow the next block
    r"(?P<end><!-- /(?P=name) -->)",
    re.DOTALL,
)


def pages_of(project: Path) -> list[Path]:
    candidates = [project / "README.md", *sorted(project.glob("docs/*.md"))]
    return [page for page in candidates if page.is_file()]


def renew_pages(results: Path, found: Sequence[Entry]) -> None:
    """Renews the blocks in the pages beside `results`. A page that is not UTF-8 is left alone."""
    for page in pages_of(results.parent):
        earlier = page.read_bytes().decode("utf-8", "replace")
        text = renewed(earlier, results, found)
        if text != earlier and "\ufffd" not in earlier:
            write_text(page, text)


def renewed(text: str, results: Path, found: Sequence[Entry]) -> str:
    """Gives `text` with each block as the records have it. `found` is what `results` holds."""

    def renew(block: re.Match[str]) -> str:
        content = _content([block["name"], *block["arguments"].split()], results, found)
        if content is None:
            return block[0]
        return block["start"] + content + block["end"]

    return _BLOCK.sub(renew, text)


def without_markers(text: str) -> str:
    """Makes each block ordinary text, which nothing will renew."""
    return _BLOCK.sub(lambda block: block[0].removeprefix(block["start"]).removesuffix(block["end"]), text)


def _content(marker: list[str], results: Path, found: Sequence[Entry]) -> str | None:
    """Writes the block that a marker's words ask for. Gives None if the marker is not one of ours."""
    match marker:
        case ["headlines"]:
            return headline_markdown(found, linked=True)
        case ["findings", card, *names]:
            return findings_markdown(found, card, names)
        case ["losses"]:
            return losses_markdown(found)
        case ["differences"]:
            return _differences(found)
        case ["run-times"]:
            return _run_times(found)
        case ["forecast"]:
            return _forecast(results)
        case ["lab-rows", lab, *ids]:
            return _rows([entry for entry in found if entry.record.lab == lab], ids)
        case ["rows", folder, *ids]:
            return _rows(entries(results / folder), ids)
    return None


def _differences(found: Sequence[Entry]) -> str:
    """Tabulates the decisions that come out otherwise than on the first card that has the lab."""
    rows = [("Lab", "Card", "Finding there", "On the first card")]
    for first in first_card_of_each_lab(found):
        usual = {
            (decision.claim, decision.against): decision.outcome(first.record.claims)
            for decision in first.record.decisions
        }
        for other in (entry for entry in found if entry.record.lab == first.record.lab):
            for decision in other.record.decisions:
                outcome = decision.outcome(other.record.claims)
                expected = usual.get((decision.claim, decision.against), outcome)
                if outcome != expected and "undecided" not in (outcome, expected):
                    finding = "; ".join([decision.finding(other.record.claims), *other.caveats])
                    rows.append((other.record.lab, other.card, finding, expected))
    return wording.markdown_table(rows)


def _run_times(found: Sequence[Entry]) -> str:
    """Tabulates each lab's wall time, and the most that any of its experiments allocated."""
    rows = [("Lab", "Card", "Seconds", "GPU memory, GiB")]
    for entry in first_card_of_each_lab(found):
        record = entry.record
        peak = max((step.get("peak_bytes", 0) for step in record.steps.values()), default=0)
        rows.append((record.lab, entry.card, f"{record.seconds:.0f}", f"{peak / 2**30:.1f}"))
    return wording.markdown_table(rows)


def _forecast(results: Path) -> str:
    """Tabulates how often the quoted range held for a card that was left out."""
    rows: list[Sequence[str]] = [("Card", "Predicted from", *backtest.SCORE_COLUMNS)]
    for card in card_folders(results):
        for score in backtest.scores(good_records(card), History.read(card)):
            rows.append((card.name, score.basis, *score.cells))
    return wording.markdown_table(rows)


def _rows(found: Sequence[Entry], ids: Sequence[str]) -> str:
    """Tabulates some claims of one lab, with a column for each card."""
    rows = [("Row", "What it is", *map(card_label, found))]
    for id in ids:
        statement = NOT_RECORDED
        cells = []
        for entry in found:
            claim = next((claim for claim in entry.record.claims if claim.id == id), None)
            if claim:
                statement = claim.statement
                cells.append("; ".join([wording.reading(claim), *entry.caveats]))
            else:
                cells.append("–")
        rows.append((id, statement, *cells))
    return wording.markdown_table(rows)
