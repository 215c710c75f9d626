"""`results.csv` as a typed DataFrame, also after a spreadsheet has saved it."""

import csv
import io
import math
import os
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from labkit.errors import UsageError
from labkit.notebook.places import project_root, results_to_read
from labkit.records import wording

if TYPE_CHECKING:
    import pandas as pd

_REQUIRED = ("lab", "claim", "measured")
_MIXED = ("documented", "prior", "driver_reported", "measured")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_FORMATTED_NUMBER = re.compile(r"[-+−($€£\s]*\d[\d.,'\u2019\s]*([eE][-+]?\d+)?[-%)$€£\s]*")


def load_results(path: str | os.PathLike[str] | None = None) -> "pd.DataFrame":
    """One row for each claim and card, from a results folder or its CSV file (default: the project's).

    `measured`, `documented`, `prior` and `driver_reported` are floats. Where one holds words it is NaN,
    and the words are in the column beside it, such as `measured_text`. Empty text is "".
    """
    import pandas as pd  # not at the top: importing labkit.records stays quick

    file = results_to_read(project_root() / "results") if path is None else Path(path).expanduser()
    file = file / "results.csv" if file.is_dir() or path is None else file
    try:
        names, rows, delimiter = _table(file)
    except csv.Error as error:
        raise UsageError(f"{file} is not a readable CSV file ({error}).") from None
    # A spreadsheet that separates cells with something else may be one that writes 1,5.
    numeric = (
        row[name] for row in rows.values() for name in ("measured", "ci_low", "ci_high") if name in row
    )
    comma = delimiter != "," and any(re.fullmatch(r"-?\d+,(?!\d{3}$)\d+", cell) for cell in numeric)

    def column(name: str, read: Callable[[str], Any], dtype: Any) -> "pd.Series":
        values = []
        for line, row in rows.items():
            try:
                values.append(read(row[name]))
            except ValueError as error:
                remedy = "`labkit report` writes results.csv afresh"
                raise UsageError(
                    f"{file}, line {line}: {name} is {row[name]!r}, {error}. {remedy}."
                ) from None
        return pd.Series(values, dtype=dtype)

    return pd.DataFrame(
        {new: column(name, read, dtype) for name in names for new, read, dtype in _readers(name, comma)}
    )


def _table(file: Path) -> tuple[list[str], dict[int, dict[str, str]], str]:
    """The column names, the rows by their line, and the delimiter."""
    try:
        text = file.read_bytes().decode("utf-8-sig")
    except FileNotFoundError:
        raise UsageError(
            f"There is no {file}. A live `labkit run` writes one, as does `labkit report` beside records."
        ) from None
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f'{file} is not UTF-8 text. In a spreadsheet, save it as "CSV UTF-8".') from None
    for delimiter in ",;\t":
        padded = f"{delimiter} claim" in text.partition("\n")[0]
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=padded)
        headers = (["_".join(cell.lower().split()) for cell in row] for row in reader)
        if names := next((row for row in headers if set(_REQUIRED) <= set(row)), None):
            break
    else:
        raise UsageError(
            f"{file} is not a table of results: no row names the columns {', '.join(_REQUIRED)}."
        )
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise UsageError(f"{file} has two columns named {twice[0]}.")
    rows = {}
    for row in (row for row in reader if "".join(row).strip()):
        if len(row) < len(names) or any(row[len(names) :]):
            raise UsageError(f"{file}, line {reader.line_num}: {len(row)} cells, for {len(names)} columns.")
        rows[reader.line_num] = dict(zip(names, row, strict=False))
    return list(filter(None, names)), rows, delimiter


def _readers(name: str, comma: bool) -> Iterator[tuple[str, Callable[[str], Any], Any]]:
    """The columns that one of the file's becomes: each with its name, its reader and its type."""
    number = partial(_number, comma=comma)
    if name in ("headline", "stale"):
        yield name, _truth, bool
    elif name == "recorded_at":
        yield name, _moment, "datetime64[ns, UTC]"
    elif name in ("ci_low", "ci_high", "tolerance"):
        yield name, number, float
    elif name in _MIXED:
        # Others may quote a figure as text, but a measurement that a spreadsheet has formatted is no word.
        def is_word(cell: str) -> bool:
            formatted = name == "measured" and _FORMATTED_NUMBER.fullmatch(cell)
            return not (formatted or _NUMBER.fullmatch(_plain(cell, comma)))

        yield name, lambda cell: math.nan if is_word(cell) else number(cell), float
        yield f"{name}_text", lambda cell: wording.from_spreadsheet(cell) if is_word(cell) else "", str
    else:
        yield name, wording.from_spreadsheet, str


def _plain(cell: str, comma: bool) -> str:
    return cell.strip().translate(str.maketrans(",.", ".,")) if comma else cell.strip()


def _number(cell: str, comma: bool) -> float:
    if (plain := _plain(cell, comma)) and not _NUMBER.fullmatch(plain):
        raise ValueError(f"not a plain number such as -1234{',' if comma else '.'}5")
    return float(plain or math.nan)


def _truth(cell: str) -> bool:
    if (word := cell.strip().lower()) not in ("true", "false", "1", "0"):
        raise ValueError("not true or false")
    return word in ("true", "1")


def _moment(cell: str) -> datetime | None:
    try:
        moment = datetime.fromisoformat(cell.strip()) if cell.strip() else None
    except ValueError:
        raise ValueError("not a time such as 2026-01-31T12:00:00Z") from None
    return moment and moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
