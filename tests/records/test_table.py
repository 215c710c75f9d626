"""`results.csv` and the headline table, read back by the csv module, pandas and a Markdown parser."""

import io

import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from labkit.cli import main
from labkit.notebook.document import Notebook
from labkit.notebook.fingerprint import fingerprint
from labkit.records import table
from labkit.records.claims import Documented, Prior
from labkit.records.entries import Entry
from labkit.records.headlines import headline_markdown
from labkit.records.store import store
from tests.conftest import OTHER_CARD, make_claim, make_record, read_rows


@pytest.fixture
def rows_of(project):
    notebook = Notebook(project.lab("demo", "lab.measure(step)"))

    def build(*records):
        for record in records:
            record.fingerprint = record.fingerprint or fingerprint(notebook, {})
            store(project.results, record)
        table.rebuild(project.results)
        return read_rows(project.results / "results.csv")

    return build


def test_the_public_columns_come_first_and_hold_what_they_say(rows_of):
    documented, prior = Documented(75, "example", "Guide, 4.2"), Prior(60, "A paper, A100")
    claim = make_claim(62.5, unit="%", low=62, high=63, documented=documented, prior=prior, driver_reported=0)
    expected = {
        "lab": "demo",
        "claim": "cost",
        "headline": "true",
        "statement": "What it costs",
        "unit": "%",
        "documented": "75",
        "documented_as": "example",
        "source": "Guide, 4.2",
        "prior": "60",
        "prior_source": "A paper, A100",
        "driver_reported": "0",
        "measured": "62.5",
        "ci_low": "62",
        "ci_high": "63",
        "verdict": "differs",
        "gpu": "NVIDIA Test 100",
        "driver": "580.1",
        "recorded_at": "2026-01-02T03:04:05Z",
        "stale": "false",
    }
    (row,) = rows_of(make_record(claim))
    assert list(row.items())[: len(expected)] == list(expected.items())
    assert None not in row and None not in row.values()  # as many cells as columns


def test_one_row_a_claim_a_card_and_one_headline_each(rows_of):
    claims = 1.0, make_claim("refused", "rule", headline=False)
    rows = rows_of(make_record(*claims, card=OTHER_CARD), make_record(*claims))
    assert [(r["gpu"][-3:], r["headline"], r["measured"], r["ci_low"], r["documented_as"]) for r in rows] == [
        (card, *rest, "", "none") for card in ("100", "200") for rest in (("true", "1"), ("false", "refused"))
    ]


@pytest.mark.parametrize("formula", ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", " =1"])
def test_text_that_looks_like_a_formula_stays_text(rows_of, formula):
    (row,) = rows_of(make_record(make_claim(formula, statement=formula, note=formula)))
    assert row["measured"] == row["statement"] == row["note"] == "'" + formula


def test_negative_small_and_large_numbers_stay_numbers(rows_of, project):
    values = [-0.25, -3, -1.5e-9, 0, 2**40 + 1]
    rows_of(
        make_record(*(make_claim(v, f"c{i}", low=v, high=v, headline=not i) for i, v in enumerate(values)))
    )
    read = pd.read_csv(project.results / "results.csv")
    assert read["measured"].tolist() == read["ci_low"].tolist() == values


def test_commas_quotes_and_line_breaks_stay_in_their_cell(rows_of):
    (row,) = rows_of(make_record(make_claim(statement='µs, "a"\nb\r\nc\rd')))
    assert (row["statement"], row["measured"]) == ('µs, "a"\nb\nc\nd', "10")


def test_staleness_and_flags_show_in_both_tables(rows_of, project):
    (row,) = rows_of(make_record(fingerprint="older", conditions=[{"lost_to_others": 0.5}] * 2))
    assert (row["stale"], row["flags"]) == ("true", "busy")
    assert "stale; busy" in (project.results / "README.md").read_text()


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from([*"ab1 \n\\`*_[]()<>|&~!#;", "&amp;", "<b>", "__"])).map("".join))
@example("__constant__ memory")
@example("![a](b) | `c` <script>")
def test_any_statement_renders_as_itself_in_one_markdown_cell(statement):
    entry = Entry("card", make_record(make_claim(statement=statement)), stale=False)
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(headline_markdown([entry]))
    cells = [token.children for token in tokens if token.type == "inline"]
    assert len(cells) == 6
    assert {part.type for cell in cells for part in cell} == {"text"}
    assert "".join(part.content for part in cells[4]).split() == statement.split()


def test_report_rebuilds_the_tables_after_a_cards_folder_is_copied_in(rows_of, project, labkit):
    rows_of(make_record(1.0))
    store(project.root / "elsewhere", make_record(2.0, card=OTHER_CARD))
    (project.root / "elsewhere/test-200").rename(project.results / "test-200")
    code, out, _ = labkit("report")
    assert code == 0 and "Test 100" in out and "Test 200" in out
    assert [row["measured"] for row in read_rows(project.results / "results.csv")] == ["1", "2"]


def test_report_without_records_is_a_usage_error_and_creates_nothing(project, labkit):
    code, _, err = labkit("report", "--results", "nowhere")
    assert code == 2 and "holds no records" in err
    assert not (project.root / "nowhere").exists()


def test_report_prints_on_a_terminal_that_knows_only_ascii(rows_of, monkeypatch):
    rows_of(make_record(make_claim(8.5, unit="µs")))
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["report"]) == 0
    assert b"8.5 ?s" in terminal.buffer.getvalue()
