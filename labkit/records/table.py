"""`results.csv`, its twin for Excel and the headline table, all rebuilt from the records."""

import csv
import io
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from labkit.records import wording
from labkit.records.claims import Claim, verdict
from labkit.records.folder import CUSTOM, card_folders, current_name, latest, write_text, writing
from labkit.records.record import Record, card_slug
from labkit.records.staleness import stale

COLUMNS = (
    *("lab", "claim", "headline", "statement", "unit", "documented", "documented_as", "source"),
    *("prior", "prior_source", "driver_reported", "measured", "ci_low", "ci_high", "verdict"),
    *("gpu", "driver", "recorded_at", "stale"),
    *("note", "flags", "method", "clock", "better", "tolerance", "card"),
)


@dataclass(frozen=True)
class Entry:
    """A record as it is shown: under its card's folder name, and knowing whether the code has moved on."""

    card: str
    record: Record
    stale: bool

    @property
    def caveats(self) -> list[str]:
        return ["stale"] * self.stale + self.record.flags


def entry(card: str, record: Record, custom: bool = False) -> Entry:
    return Entry(card, record, not record.failed and stale(record, record.parameters if custom else {}))


def entries(results: Path) -> list[Entry]:
    custom = results.resolve().parent.name == CUSTOM
    found = [entry(card.name, r, custom) for card in card_folders(results) for r in latest(card).values()]
    return sorted(found, key=lambda e: (e.record.lab, e.card))


def rebuild(results: Path) -> list[Entry]:
    with writing(results):
        found = entries(results)
        headlines = headline_markdown(found)
        write_text(results / "results.csv", text := as_csv(found))
        # Excel needs a byte-order mark to read µ from a CSV file, and that would rename the column `lab`
        # for programs that read plain UTF-8.
        write_text(results / "results-excel.csv", "\ufeff" + text)
        write_text(results / "README.md", _INTRODUCTION + headlines)
        if results.name == "results":
            _quote_in(results.parent / "README.md", headlines)
    return found


def _quote_in(readme: Path, headlines: str) -> None:
    """Keep a project's README in step, if it has the two markers."""
    text = readme.read_bytes().decode("utf-8", "replace") if readme.is_file() else ""
    before, start, rest = text.partition("<!-- headlines -->\n")
    _, end, after = rest.partition("<!-- /headlines -->")
    if end and "\ufffd" not in text:
        write_text(readme, f"{before}{start}{headlines}{end}{after}")


def as_csv(found: Iterable[Entry]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(COLUMNS)
    writer.writerows(map(_cell, _row(e, claim)) for e in found for claim in e.record.claims)
    return text.getvalue()


def _row(e: Entry, claim: Claim) -> list[object]:
    record, documented, prior = e.record, claim.documented, claim.prior
    stated = documented and (
        documented.value if documented.relation == "equal" else wording.documented(claim)
    )
    return [
        *(record.lab, claim.id, claim.headline, claim.statement, claim.unit, stated),
        *((documented.strength, documented.source) if documented else ("none", "")),
        *((prior.value, prior.source) if prior else ("", "")),
        *(claim.driver_reported, claim.measured, claim.low, claim.high, verdict(claim)),
        *(record.card["gpu"], record.card["driver"], record.recorded_at, e.stale, claim.note),
        *("; ".join(record.flags), claim.method, claim.clock, claim.better),
        *(documented.tolerance if documented and not claim.is_behaviour else None, e.card),
    ]


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return wording.number(value)
    return wording.spreadsheet(str(value or "").replace("\r\n", "\n").replace("\r", "\n"))


_INTRODUCTION = """\
# Results

Generated from the records in this folder; do not edit. [results.csv](results.csv) has every claim.
Ranges are 95% intervals.

"""
HEADLINE_COLUMNS = ("Lab", "Headline", "Card", "Measured", "Documented", "Verdict")


def headline_row(e: Entry) -> tuple[str, ...]:
    record, claim = e.record, e.record.headline
    renamed = current_name(e.card) not in (card_slug(record.card["gpu"]), record.card["gpu"])
    place = f"in {e.card}/" * renamed  # two machines may have the same card and driver
    about = filter(None, (record.card["gpu"], record.card["driver"], record.recorded_at[:10], place))
    stated = wording.documented_as(claim) or "–"
    outcome = "; ".join(filter(None, [verdict(claim), *e.caveats, claim.note if claim.withheld else ""]))
    return (
        record.lab,
        f"{claim.id}: {claim.statement}",
        ", ".join(about),
        wording.reading(claim),
        stated,
        outcome,
    )


def headline_markdown(found: Iterable[Entry]) -> str:
    rows = [HEADLINE_COLUMNS, ("---",) * len(HEADLINE_COLUMNS), *map(headline_row, found)]
    return "".join(f"| {' | '.join(map(wording.markdown, row))} |\n" for row in rows)
