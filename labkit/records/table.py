"""`results.csv`, `headlines.csv`, their twins for Excel and the folder's README, rebuilt from the records."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from labkit.records import effect, summary_table, wording
from labkit.records.blocks import renew_pages
from labkit.records.claims import Claim, verdict
from labkit.records.entries import Entry, entries
from labkit.records.headlines import headline_markdown
from labkit.records.upgrade import DROPPED_COLUMNS
from labkit.records.writing import check_ours, write_text, writing

COLUMNS = (
    *("lab", "claim", "headline", "statement", "unit", "documented", "documented_as", "source"),
    *("prior", "prior_source", "driver_reported", "measured", "ci_low", "ci_high", "verdict"),
    *("gpu", "driver", "recorded_at", "stale", "note", "flags", "method", "clock", "better", "tolerance"),
    *("card", "runs", "run_low", "run_high", "run_median", "run_cards"),
    *("expect_low", "expect_high", "expect_runs", "expect_cards"),
)
_MARK = "# Results\n\nGenerated from the records in this folder; do not edit."
_INTRODUCTION = f"{_MARK} [headlines.csv](headlines.csv) has a row for each lab and card, "
_INTRODUCTION += "and [results.csv](results.csv) has every claim.\n\n"


def check_replaceable(results: Path) -> None:
    """Refuses a results folder in which one of the generated files is not labkit's own."""
    remedy = "Move it away, or name another folder with --results."
    for name in ("results.csv", "results-excel.csv"):
        check_ours(results / name, _has_our_header, remedy)
    for name in ("headlines.csv", "headlines-excel.csv"):
        check_ours(
            results / name, lambda data: _first_lines(data, 1) == ",".join(summary_table.COLUMNS), remedy
        )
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
        for name, text in csv_files(found).items():
            write_text(results / f"{name}.csv", text)
            # Excel needs a byte-order mark to read µ from a CSV file, and that would rename the column `lab`
            # for programs that read plain UTF-8.
            write_text(results / f"{name}-excel.csv", "\ufeff" + text)
        write_text(results / "README.md", _INTRODUCTION + headline_markdown(found))
        if results.name == "results":
            renew_pages(results, found)
    return found


def csv_files(found: Sequence[Entry], others: Sequence[Entry] = ()) -> dict[str, str]:
    """Gives the text of each table, by the stem of its file. `others` are as for `summaries`."""
    headlines = _csv(summary_table.COLUMNS, summary_table.rows(found, others))
    return {"results": as_csv(found), "headlines": headlines}


def as_csv(found: Sequence[Entry]) -> str:
    """Writes the text of `results.csv`: a row for each claim of each entry."""
    return _csv(COLUMNS, (_row(e, claim) for e in found for claim in e.record.claims))


def _csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({column: _cell(value) for column, value in row.items()} for row in rows)
    return text.getvalue()


def _row(e: Entry, claim: Claim) -> dict[str, object]:
    """Gives a claim's values by column, without the columns that it leaves empty."""
    row: dict[str, object] = {
        "lab": e.record.lab,
        "claim": claim.id,
        "headline": claim.headline,
        "statement": claim.statement,
        "unit": claim.unit,
        "documented_as": "none",
        "driver_reported": claim.driver_reported,
        "measured": claim.measured,
        "ci_low": claim.low,
        "ci_high": claim.high,
        "verdict": verdict(claim),
        "gpu": e.record.card["gpu"],
        "driver": e.record.card["driver"],
        "recorded_at": e.record.recorded_at,
        "stale": e.stale,
        "note": effect.note(claim),
        "flags": "; ".join(caveat for caveat in e.caveats if caveat != "stale"),
        "method": claim.method,
        "clock": claim.clock,
        "better": claim.better,
        "card": e.card,
    }
    if documented := claim.documented:
        row["documented"] = documented.value if documented.relation == "equal" else wording.documented(claim)
        row["documented_as"] = documented.strength
        row["source"] = documented.source
        row["tolerance"] = None if claim.is_behaviour else documented.tolerance
    if claim.prior:
        row["prior"] = claim.prior.value
        row["prior_source"] = claim.prior.source
    if seen := claim.seen:
        row["runs"] = seen.runs
        row["run_low"] = seen.low
        row["run_high"] = seen.high
        row["run_median"] = seen.median
        row["run_cards"] = seen.cards
        if seen.expected:
            row["expect_low"], row["expect_high"] = seen.expected
            row["expect_runs"] = seen.range_runs
            row["expect_cards"] = seen.range_cards
    return row


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return wording.number(value)
    return wording.spreadsheet(str(value or "").replace("\r\n", "\n").replace("\r", "\n"))
