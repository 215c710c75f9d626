"""The table that a run ends with, and headlines.csv: the documentation beside the measurement."""

import json
import re

import pytest

from labkit.records.blocks import renewed
from labkit.records.claims import Documented, Prior
from labkit.records.decisions import Decision
from labkit.records.entries import entries
from labkit.records.headlines import side_by_side
from labkit.records.record import failure
from labkit.records.store import store
from labkit.records.summary import described, lenders, summaries
from labkit.runner.closing_table import closing_table
from tests.conftest import CARD, CHECKOUT, OTHER_CARD, make_claim, make_record, read_rows


def stated(id, value, says, documented=1):
    statement = Documented(documented, "guarantee", "Guide", says=says)
    return make_claim(value, id, statement=f"Row {id}", headline=False, documented=statement, unit="µs")


@pytest.fixture
def two_labs(project):
    notebook = project.lab("1_demo", "# Is it fast?")
    document = json.loads(notebook.read_text())
    document["metadata"]["labkit"] = {"beside": ["other.cost", "gone.cost"]}
    notebook.write_text(json.dumps(document))
    headline = make_claim(8.0, unit="µs", prior=Prior(4.3, "A write-up"))
    rows = stated("a", 1, "A holds."), stated("b", 1, "B is 1."), stated("c", 62.5, "B is 1.")
    decisions = [Decision("cost", "a graph", "at batch one", "the saving", "higher")]
    store(project.results, make_record(headline, *rows, decisions=decisions, notebook="labs/1_demo.ipynb"))
    store(project.results, make_record(make_claim(1.07, statement="=The real one"), lab="other"))
    store(project.results, failure("demo", OTHER_CARD, "it hung"))


def test_headlines_csv_has_a_row_for_each_lab_and_card(project, labkit, two_labs):
    assert labkit("report").code == 0
    demo, other, failed = read_rows(project.results / "headlines.csv")
    wanted = {
        "question": "Is it fast?",
        "measured": "8 µs",
        "value": "8",
        "published": "4.3 µs",
        "published_source": "A write-up",
        "decision": "A graph helps at batch one: the saving is 8 µs.",
        "beside": "'=The real one: 1.07; stale.",
        "statements_held": "1",
        "statements_settled": "2",
        "not_held": "Row c: documented 1 µs (guarantee) [Guide], measured 62.5 µs.",
        "gpu": CARD["gpu"],
    }
    assert {column: demo[column] for column in wanted} == wanted
    assert (other["published"], other["statements_settled"]) == ("", "0")
    assert (failed["card"], failed["measured"], failed["cautions"]) == ("test-200", "", "failed: it hung")


def test_the_table_sets_what_did_not_hold_against_its_measurement(labkit, two_labs):
    lines = [" ".join(line.split()) for line in labkit("report").out.splitlines()]
    wanted = ["demo 8 µs 4.3 µs 1 of 2", "=The real one: 1.07; stale.", "Published: A write-up."]
    wanted += ["Decision: A graph helps at batch one: the saving is 8 µs."]
    wanted += ["1 of 2 documented statements held. These did not:", "demo Row c."]
    wanted += ["Documented: 1 µs (guarantee). B is 1.", "Measured: 62.5 µs, which contradicts."]
    wanted += ["demo failed – –", "it hung"]
    assert [line for line in lines if line in wanted] == wanted


def test_the_shipped_table_fits_100_columns_in_a_log(project, labkit):
    lines = labkit("report").out.splitlines()
    assert len(lines) > 100 and max(map(len, lines)) <= 100


def test_a_headlines_csv_of_the_readers_own_is_not_written_over(project, labkit, two_labs):
    (project.results / "headlines.csv").write_text("mine,too\n")
    outcome = labkit("report")
    assert outcome.code == 2 and "headlines.csv: labkit did not write it" in outcome.err
    assert (project.results / "headlines.csv").read_text() == "mine,too\n"


def test_a_page_gets_the_findings_that_it_names(project, two_labs):
    page = "<!-- findings test-100 demo.cost gone.cost demo.a -->\nold\n<!-- /findings -->"
    assert renewed(page, project.results, entries(project.results)).splitlines()[1:-1] == [
        "- **Helps.** A graph, at batch one: the saving is 8 µs; stale. [demo](labs/1_demo.ipynb)"
    ]


def test_findings_stay_those_of_the_card_that_the_page_names(project, two_labs):
    decisions = [Decision("cost", "a graph", "at batch one", "the saving", "higher")]
    earlier_by_name = {**CARD, "gpu": "NVIDIA A100"}
    store(
        project.results, make_record(make_claim(-3.0, unit="µs"), decisions=decisions, card=earlier_by_name)
    )
    page = "<!-- findings test-100 demo.cost -->\n<!-- /findings -->"
    assert "is 8 µs" in renewed(page, project.results, entries(project.results))


def test_a_run_of_one_lab_shows_the_other_labs_figure_beside_its_headline(project, two_labs):
    stored = entries(project.results)
    run = [e for e in stored if e.record.lab == "demo" and not e.record.failed]
    assert "The real one" not in closing_table(run)
    assert "The real one: 1.07" in closing_table(run, lenders(project.results, run))
    assert ("", "=The real one") in [row[:2] for row in side_by_side(stored)]


def test_every_figure_that_is_named_for_a_headlines_side_or_a_finding_exists(monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    found = [e for e in entries(CHECKOUT / "results") if e.card.startswith("h100")]
    for summary in summaries(found):
        assert len(summary.beside) == len(described(summary.record)[1].beside), summary.record.lab
    names, bullets = re.search(
        r"<!-- findings \S+(.*) -->\n((?:- .*\n)*)", (CHECKOUT / "README.md").read_text()
    ).groups()
    assert len(names.split()) == len(bullets.splitlines())


def test_the_help_sets_the_maintainers_commands_apart(labkit):
    everyday, _, rest = labkit("--help").out.partition("For maintainers:")
    assert all(
        f"  {name} " in rest and f"  {name} " not in everyday for name in ("publish", "reanalyse", "spread")
    )
    assert all(f"  {name} " in everyday for name in ("run", "report", "budget", "jupyter"))
