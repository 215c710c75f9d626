"""`results.csv`, its twin for Excel and the folder's README, all rebuilt from the records."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path

from labkit.records import effect, wording
from labkit.records.claims import Claim, verdict
from labkit.records.entries import Entry, entries
from labkit.records.headlines import headline_markdown, losses_markdown
from labkit.records.upgrade import DROPPED_COLUMNS
from labkit.records.writing import check_ours, write_text, writing

COLUMNS = (
    *("lab", "claim", "headline", "statement", "unit", "documented", "documented_as", "source"),
    *("prior", "prior_source", "driver_reported", "measured", "ci_low", "ci_high", "verdict"),
    *("gpu", "driver", "recorded_at", "stale"),
    *("note", "flags", "method", "clock", "better", "tolerance", "card"),
    *("runs", "run_low", "run_high", "run_median", "run_cards"),
    *("expect_low", "expect_high", "expect_runs", "expect_cards"),
)
_MARK = "# Results\n\nGenerated from the records in this folder; do not edit."
_INTRODUCTION = f"{_MARK} [results.csv](results.csv) has every claim.\n\n"


def check_replaceable(results: Path) -> None:
    """Refuses a results folder in which one of the three generated files is not labkit's own."""
    remedy = "Move it away, or name another folder with --results."
    for name in ("results.csv", "results-excel.csv"):
        check_ours(results / name, _has_our_header, remedy)
    check_ours(results / "README.md", lambda data: _first_lines(data, 3).startswith(_MARK), remedy)


def _first_lines(data: bytes, count: int) -> str:
    return "\n".join(data.decode("utf-8-sig", "replace").splitlines()[:count])


def _has_our_header(data: bytes) -> bool:
    """Tells whether some release wrote this header. Any other column is someone's own work."""
    names = tuple(name for name in _first_lines(data, 1).split(",") if name not in DROPPED_COLUMNS)
    return "card" in names and names == COLUMNS[: len(names)]


def rebuild(results: Path) -> list[Entry]:
    with writing(results):
        check_replaceable(results)
        found = entries(results)
        headlines = headline_markdown(found)
        write_text(results / "results.csv", text := as_csv(found))
        # Excel needs a byte-order mark to read µ from a CSV file, and that would rename the column `lab`
        # for programs that read plain UTF-8.
        write_text(results / "results-excel.csv", "\ufeff" + text)
        write_text(results / "README.md", _INTRODUCTION + headlines)
        if results.name == "results":
            _quote_in(
                results.parent / "README.md", {"headlines": headlines, "losses": losses_markdown(found)}
            )
    return found


def _quote_in(readme: Path, parts: Mapping[str, str]) -> None:
    """Keeps each part of a project's README in step, if it has that part's two markers."""
    text = earlier = readme.read_bytes().decode("utf-8", "replace") if readme.is_file() else ""
    for name, part in parts.items():
        before, start, rest = text.partition(f"<!-- {name} -->\n")
        _, end, after = rest.partition(f"<!-- /{name} -->")
        if end:
            text = f"{before}{start}{part}{end}{after}"
    if text != earlier and "\ufffd" not in earlier:
        write_text(readme, text)


def as_csv(found: Sequence[Entry]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(COLUMNS)
    writer.writerows(map(_cell, row) for e in found for row in (_row(e, c) for c in e.record.claims))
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
        *(record.card["gpu"], record.card["driver"], record.recorded_at, e.stale, effect.note(claim)),
        *(
            "; ".join(caveat for caveat in e.caveats if caveat != "stale"),
            claim.method,
            claim.clock,
            claim.better,
        ),
        *(documented.tolerance if documented and not claim.is_behaviour else None, e.card),
        *((seen.runs, seen.low, seen.high, seen.median, seen.cards) if (seen := claim.seen) else [None] * 5),
        *((*seen.expected, seen.range_runs, seen.range_cards) if seen and seen.expected else [None] * 4),
    ]


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return wording.number(value)
    return wording.spreadsheet(str(value or "").replace("\r\n", "\n").replace("\r", "\n"))
