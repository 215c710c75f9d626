"""`labkit reanalyse` rewrites claims from the stored samples, and a failure loses nothing."""

import json

import pytest

from labkit.records.record import failure
from labkit.records.store import store
from labkit.runner.execute import execute
from tests.conftest import CARD, make_record, snapshot
from tests.lab.toy import CLAIM, FINISH, MEASURE, OPEN, PARAMETERS
from tests.pictures import png

REWORDED = CLAIM.replace("The cost", "The price")
HALVED = CLAIM.replace(".mean()", ".mean() / 2")


def stored(project, lab="demo"):
    return json.loads((project.results / f"test-100/{lab}/record.json").read_text())


@pytest.fixture
def before(project, toy):
    for us in (9.0, 11.0, 10.0):
        toy.measure(us)
    toy.us = None
    return snapshot(project.results)


def test_through_a_real_kernel_only_the_claims_change(project, toy, labkit, before, monkeypatch):
    monkeypatch.setattr("labkit.runner.run.execute", execute)
    record = stored(project)
    toy.write(OPEN, MEASURE, REWORDED, FINISH)
    assert labkit("reanalyse").code == 0
    record["claims"][0]["statement"] = "The price of 64"
    assert stored(project) | {"analysis": ""} == record | {"analysis": ""}
    after = snapshot(project.results)
    changed = {name for name, content in before.items() if after[name] != content}
    assert changed == {"test-100/demo/record.json", "results.csv", "results-excel.csv", "README.md"} | {
        "headlines.csv",
        "headlines-excel.csv",
    }
    assert project.headlines()["demo"]["runs"] == "3"


def test_a_run_that_is_stored_meanwhile_is_not_overwritten(project, toy, labkit, before, monkeypatch):
    def slowly(*arguments, **options):
        toy.execute(*arguments, **options)
        store(project.results, make_record(77.0, recorded_at="2026-04-01T00:00:00Z"))

    monkeypatch.setattr("labkit.runner.run.execute", slowly)
    code, out, _ = labkit("reanalyse")
    assert code == 1 and "stored meanwhile" in out and stored(project)["claims"][0]["measured"] == 77


def test_new_arithmetic_gives_a_new_figure_without_the_old_ones_history(project, toy, labkit, before):
    toy.write(OPEN, MEASURE, HALVED, FINISH, parameters=PARAMETERS.replace("64", "32"))
    assert labkit("reanalyse").code == 0
    row = project.headlines()["demo"]
    assert (row["statement"], row["measured"], row["stale"], row["runs"]) == (
        "The cost of 64",
        "5",
        "false",
        "1",
    )


def test_it_makes_no_stale_record_fresh(project, toy, labkit, before):
    toy.write(OPEN, MEASURE.replace("* 3", "* 4"), CLAIM, FINISH)
    assert labkit("reanalyse").code == 0 and project.headlines()["demo"]["stale"] == "true"


@pytest.mark.parametrize(
    "cells",
    [(HALVED, "1 / 0", FINISH), (HALVED, FINISH, "1 / 0"), (HALVED,), (FINISH,)],
    ids=["raises", "raises at the end", "never finishes", "no headline"],
)
def test_a_failure_changes_nothing(project, toy, labkit, before, cells):
    toy.write(OPEN, MEASURE, *cells)
    code, out, _ = labkit("reanalyse")
    assert code == 1 and "test-100/demo: FAILED, and left as it was" in out
    assert snapshot(project.results) == before


def test_a_later_failure_and_an_undrawn_figure_stay(project, toy, labkit, before):
    store(project.results, failure("demo", CARD, "it hung"))
    (figure := project.results / "test-100/demo/figure.png").write_bytes(png("red"))
    toy.write(OPEN, MEASURE, HALVED, FINISH)
    assert labkit("reanalyse").code == 0 and stored(project)["claims"][0]["measured"] == 5
    assert (project.headlines()["demo"]["note"], figure.read_bytes()) == ("it hung", png("red"))
