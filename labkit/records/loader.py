"""`results.csv` as a typed DataFrame, also after a spreadsheet has saved it."""

import io
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from labkit.errors import UsageError
from labkit.notebook.places import project_root, results_to_read
from labkit.records.wording import from_spreadsheet

if TYPE_CHECKING:
    import pandas as pd

_FLOATS = (
    *("ci_low", "ci_high", "tolerance", "runs", "run_low", "run_high", "run_median", "run_cards"),
    *("expect_low", "expect_high", "expect_runs", "expect_cards"),
)
#: These hold a number or words.
_MIXED = ("documented", "prior", "driver_reported", "measured")
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_FORMATTED = r"[-+−($€£\s]*\d[\d.,'\u2019\s]*([eE][-+]?\d+)?[-%)$€£\s]*"
_FRACTION = r"-?(0{0}\d+|\d+{0}(?!\d{{3}}$)\d+)([eE][-+]?\d+)?"  # not 1,234, which may be thousands
# A spreadsheet saves a truth value in its own language.
_TRUE = "1 TRUE WAHR VRAI VERDADERO VERDADEIRO VERO WAAR SANT SAND SANN TOSI PRAWDA PRAVDA IGAZ DOĞRU ИСТИНА"
_FALSE = "0 FALSE FALSCH FAUX FALSO ONWAAR FALSKT FALSK USANN EPÄTOSI FAŁSZ NEPRAVDA HAMIS YANLIŞ ЛОЖЬ"
_END = "\uffff"


def load_results(path: str | os.PathLike[str] | None = None) -> "pd.DataFrame":
    """Loads one row for each claim and card, from a results folder or its CSV (default: the project's).

    `measured`, `documented`, `prior` and `driver_reported` are floats. Where one holds words it is NaN,
    and the words are in the column beside it, such as `measured_text`. Empty text is "".
    """
    import pandas as pd  # not at the top: importing labkit.records stays quick

    file = results_to_read(project_root() / "results") if path is None else Path(path).expanduser()
    if file.is_dir() or path is None:
        file = file / "results.csv"
    table = _cells(file)
    point = _decimal_point(table)

    columns = {}
    for name, cells in table.items():
        bare = cells.str.strip()
        text = cells.map(from_spreadsheet).astype(str)
        if name in ("headline", "stale"):
            columns[name] = bare.str.upper().isin(_TRUE.split())
            bad = ~columns[name] & ~bare.str.upper().isin(_FALSE.split())
            wanted = "true or false"
        elif name == "recorded_at":
            dated = bare.where(bare.str.match(r"(19|2[01])\d\d-?\d\d-?\d\d"))  # pandas would also take "now"
            times = pd.to_datetime(dated, format="ISO8601", utc=True, errors="coerce")
            columns[name] = times.dt.as_unit("ns")
            bad = times.isna() & (bare != "")
            wanted = "a time such as 2026-01-31T12:00:00Z"
        elif name in _FLOATS + _MIXED:
            plain = bare.str.translate(str.maketrans(point + ".", "." + point))
            columns[name] = plain.where(plain.str.fullmatch(_NUMBER)).astype(float)
            bad = columns[name].isna() & (bare != "")
            wanted = f"a plain number such as -1234{point}5"
            if name in _MIXED:
                columns[f"{name}_text"] = text.where(columns[name].isna(), "")
                # Others may quote a figure as text, but a measurement that was formatted is no word.
                bad &= cells.str.fullmatch(_FORMATTED) & (name == "measured")
        else:
            columns[name] = text
            continue
        if bad.any():
            fault = f"line {bad.idxmax()}: {name} is {cells[bad.idxmax()]!r}, not {wanted}"
            raise UsageError(f"{file}, {fault}. `labkit report` writes results.csv afresh.")
    return pd.DataFrame(columns).reset_index(drop=True)


def _decimal_point(table: "pd.DataFrame") -> str:
    """Finds whether the measurements are written with a decimal point or a decimal comma."""
    import pandas as pd

    figures = pd.Series(table.filter(["measured", "ci_low", "ci_high"]).to_numpy().ravel(), dtype=object)
    return max(".,", key=lambda mark: figures.str.fullmatch(_FRACTION.format(re.escape(mark))).sum())


def _cells(file: Path) -> "pd.DataFrame":
    """Reads the cells under the header as text, indexed by their line in the file."""
    import pandas as pd

    try:
        text = file.read_bytes().decode("utf-8-sig")
        found = re.search(r'(?im)^.*?([,;\t])[\s"]*(lab|claim|measured)[\s"]*\1.*', text)
        header, sep = found.group(0, 1) if found else ("", ",")
        # read_csv pads a short row in silence and counts no lines, so a mark ends each line.
        marked = io.StringIO(re.sub(r"\r\n?|\n|\Z", rf"{sep}{_END}\g<0>", text))
        room = range(header.count(sep) + 64)
        padded = f"{sep} claim" in header
        rows = pd.read_csv(
            marked, sep=sep, names=room, dtype=object, na_filter=False, skipinitialspace=padded
        )
    except FileNotFoundError:
        remedy = "A live `labkit run` writes one, as does `labkit report` beside records."
        raise UsageError(f"There is no {file}. {remedy}") from None
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f'{file} is not UTF-8 text. In a spreadsheet, save it as "CSV UTF-8".') from None
    except pd.errors.ParserError as error:
        raise UsageError(f"{file} is not a readable CSV file ({str(error).strip()}).") from None
    rows.index = rows.sum(axis=1).str.count(_END).cumsum()
    widths = (rows == _END).idxmax(axis=1)
    rows = rows.replace(f"{sep}?{_END}", "", regex=True).astype(object)
    for top, *row in rows.itertuples():
        names = ["_".join(cell.lower().split()) for cell in row[: widths[top]]]
        if {"lab", "claim", "measured"} <= set(names):
            break
    else:
        raise UsageError(f"{file} is not a table of results: no row names the columns lab, claim, measured.")
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise UsageError(f"{file} has two columns named {twice[0]}.")
    rows = rows[(rows.index > top) & (rows.sum(axis=1).str.strip() != "")]
    ragged = (widths[rows.index] < len(names)) | (rows.iloc[:, len(names) :] != "").any(axis=1)
    if ragged.any():
        line = ragged.idxmax()
        raise UsageError(f"{file}, line {line}: {widths[line]} cells, for {len(names)} columns.")
    return rows.iloc[:, : len(names)].set_axis(names, axis=1).drop(columns="", errors="ignore")
