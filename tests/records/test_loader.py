"""`load_results` gives back what was recorded, and the file for Excel holds the same."""

import codecs
import csv
import math
import subprocess
import sys

import pandas as pd
import pytest

from labkit.errors import UsageError
from labkit.records import Documented, load_results, table
from labkit.records.record import failure
from labkit.records.store import store
from tests.conftest import CARD, make_claim, make_record

WORDS = ["=1+1", "'=x", "'tis", "-1", "nan", "NA", 'µs, "a"\nb <&>']


@pytest.fixture
def results(project):
    bound = Documented(-2, "hint", "Guide", 0.5, "at least")
    claims = [make_claim(-0.25, low=-0.5, high=1.5e-9, documented=bound, driver_reported=3)]
    claims += [make_claim(word, f"c{n}", statement=word, headline=False) for n, word in enumerate(WORDS)]
    store(project.results, make_record(*claims, card={**CARD, "driver": "580.10"}))
    store(project.results, failure("lost", CARD, "it hung"))
    (project.results / "test-100/lost/failure.json").write_text("{")  # a row with no time
    table.rebuild(project.results)
    return project.results


def test_every_column_has_its_type_and_words_come_back_as_they_were(results):
    rows = load_results()
    first = rows.iloc[0]
    assert (first.measured, first.ci_low, first.ci_high, first.driver_reported) == (-0.25, -0.5, 1.5e-9, 3)
    assert (first.measured_text, first.documented_text, first.driver) == ("", "at least -2", "580.10")
    assert first.recorded_at == pd.Timestamp(2026, 1, 2, 3, 4, 5, tz="UTC") and math.isnan(first.documented)
    assert rows.measured_text[1:-1].tolist() == rows.statement[1:-1].tolist() == WORDS
    assert rows.measured[1:].isna().all() and pd.isna(rows.recorded_at.iloc[-1])
    assert rows[rows.headline].lab.tolist() == ["demo", "lost"] and rows.stale.dtype == bool
    for path in (results, str(results / "results.csv")):
        pd.testing.assert_frame_equal(load_results(path), rows)


@pytest.mark.parametrize(
    ("delimiter", "point"), [(",", "."), (";", ","), (";", "."), ("\t", "."), (",", ",")]
)
def test_a_file_that_a_spreadsheet_has_saved_reads_the_same(results, delimiter, point):
    with (results / "results.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))
    changes = {"true": "TRUE", "false": "FALSE", "1.5e-09": f"1{point}50E-09"}
    changes |= {number: number.replace(".", point) for number in ("-0.25", "-0.5", "0.5")}
    with (results / "saved.csv").open("w", encoding="utf-8-sig", newline="") as file:
        saved = [
            ["My results"],
            *([changes.get(cell, cell) for cell in row] for row in rows),
            [""] * len(rows[0]),
        ]
        csv.writer(file, delimiter=delimiter).writerows(saved)
    pd.testing.assert_frame_equal(load_results(results / "saved.csv"), load_results(results))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"-0.25", b'"1,234"', "line 2: measured is '1,234'"),
        (b"-0.5", b"low", "line 2: ci_low is 'low'"),
        (b"true", b"maybe", "headline is 'maybe'"),
        (b"2026-01-02T03:04:05Z", b"01/02/2026", "recorded_at is '01/02/2026'"),
        ("µ".encode(), b"\xb5", "CSV UTF-8"),
        (b"lab,claim", b"a,b", "not a table of results"),
        (b"-0.25,", b"", f"line 2: {len(table.COLUMNS) - 1} cells"),
        (b"-0.25,", b"-0,25,", "line 2: recorded_at is '580.10'"),  # the cell pushed off the end is empty
        (b"ci_low", b"Measured", "two columns named measured"),
    ],
)
def test_what_cannot_be_read_is_named(results, old, new, cause):
    path = results / "results.csv"
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(UsageError, match=cause):
        load_results(path)


def load_text(tmp_path, text):
    (tmp_path / "results.csv").write_bytes(text.encode())
    return load_results(tmp_path)


@pytest.mark.parametrize(
    "pair",
    [
        "WAHR FALSCH",
        "VRAI FAUX",
        "VERDADERO FALSO",
        "WAAR ONWAAR",
        "tosi epätosi",
        "DOĞRU YANLIŞ",
        "ИСТИНА ЛОЖЬ",
    ],
)
def test_a_spreadsheet_in_another_language_reads_the_same(tmp_path, pair):
    yes, no = pair.split()
    text = "\ufefflab;claim;headline;prior;measured;stale\r\n"
    text += f"a;b;{yes};4,304;8,98045;{no}\r\na;c;{no};;9,63592;{yes}\r\n"
    rows = load_text(tmp_path, text)
    assert (rows.headline.tolist(), rows.stale.tolist()) == ([True, False], [False, True])
    assert (rows.measured.tolist(), rows.prior[0]) == ([8.98045, 9.63592], 4.304)


def test_the_run_history_loads_as_floats_and_a_move_as_text(tmp_path):
    header = "lab,claim,measured,runs,run_low,run_high,moved_to\n"
    rows = load_text(tmp_path, header + "a,b,9.3,8,8.06,12.65,\na,c,1,,,,new_name")
    history = pd.DataFrame(
        {"runs": [8, math.nan], "run_low": [8.06, math.nan], "run_high": [12.65, math.nan]}
    )
    pd.testing.assert_frame_equal(rows[list(history)], history, check_exact=True)
    assert rows.moved_to.tolist() == ["", "new_name"]


def test_a_cell_past_the_csv_modules_limit_loads(tmp_path):
    note = "a, b\r\n" * 30_000
    assert load_text(tmp_path, f'lab,claim,note,measured\na,b,"{note}",1\n').note.tolist() == [note]


def test_a_table_without_rows_keeps_its_types(results, tmp_path):
    empty = load_text(tmp_path, ",".join(table.COLUMNS))
    pd.testing.assert_frame_equal(empty, load_results(results).iloc[:0])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('a,c,,"1,5",', "line 7: measured is '1,5'"),
        ("a,c,,5%,", "line 7: measured is '5%'"),
        ("a,c,,1,now", "line 7: recorded_at is 'now'"),
        ("a,c,1,", "line 7: 4 cells, for 5 columns"),
        ("a,c,,1,,,x", "line 7: 7 cells, for 5 columns"),
        ('a,c,"never closed,1,', "EOF inside string"),
    ],
)
def test_a_fault_is_placed_past_titles_blank_lines_and_line_breaks(tmp_path, row, cause):
    with pytest.raises(UsageError, match=cause):
        load_text(tmp_path, f'Title\n\nlab,claim,note,measured,recorded_at\na,b,"x\ny",2.5,,\n\n{row}\n')


def test_a_folder_without_a_table_names_the_remedy(tmp_path):
    with pytest.raises(UsageError, match="labkit report"):
        load_results(tmp_path)


def test_the_import_leaves_pandas_alone():
    code = "import sys; from labkit.records import load_results; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_excel_gets_a_byte_order_mark_and_programs_get_none(results):
    plain = (results / "results.csv").read_bytes()
    assert plain.startswith(b"lab,")
    assert (results / "results-excel.csv").read_bytes() == codecs.BOM_UTF8 + plain
