"""Which runs a card's history holds, after live runs of a toy lab."""

import json
import shutil

import pytest

from labkit.records.moved import MOVED
from tests.conftest import BUSY, read_rows
from tests.lab.toy import CELLS, CLAIM, FINISH, MEASURE, OPEN, PARAMETERS

EDITED = MEASURE.replace("* 3", "* 4")


def history(project, lab="demo", claim="cost"):
    labs = json.loads((project.results / "test-100/spread.json").read_text())["labs"]
    return [value for value in labs.get(lab, {}).get("values", {}).get(claim, []) if value is not None]


@pytest.fixture
def three_runs(toy):
    for us in (10.0, 10.25, 9.75):
        toy.measure(us)


@pytest.mark.usefixtures("three_runs")
class TestAfterThreeRuns:
    def test_a_run_of_the_same_code_is_added_however_far_it_lies(self, project, toy):
        toy.measure(30.0)
        assert history(project) == [10, 10.25, 9.75, 30]

    def test_nothing_else_is_a_run(self, project, toy, labkit):
        shutil.copytree(project.results, "copy")
        assert labkit("spread", "copy").code == 2
        for command in (["run", "--replay"], ["report"], ["reanalyse"]):
            assert labkit(*command).code == 0
        toy.measure(10.0, "-p", "size", "65")
        toy.measure(50.0, conditions=BUSY)
        assert history(project) == [10, 10.25, 9.75]

    @pytest.mark.parametrize("card", [{}, {"unit": "another"}, {"driver": "590.2"}], ids=str)
    @pytest.mark.parametrize(("us", "kept"), [(10.125, True), (15.0, False), (5.0, False)])
    def test_after_a_change_of_code_the_gate_decides(self, project, toy, card, us, kept):
        toy.write(OPEN, EDITED, CLAIM, FINISH)
        out = toy.measure(us, **card)
        assert history(project) == [10, 10.25, 9.75] * kept + [us]
        assert ("seen in 4 runs" in out, "one run's 95% interval" in out) == (kept, not kept)
        assert read_rows(project.results / "results.csv")[0]["runs"] == ("4" if kept else "1")

    def test_a_saved_parameter_leaves_the_record_fresh_and_a_run_with_it_starts_afresh(
        self, project, toy, labkit
    ):
        toy.write(parameters=PARAMETERS.replace("64", "65"))
        assert labkit("report").code == 0
        assert [project.headlines()["demo"][column] for column in ("stale", "runs")] == ["false", "3"]
        toy.measure(10.0)
        assert history(project) == [pytest.approx(10 * 65 / 64)]

    def test_spread_adds_other_folders_runs_once(self, project, toy, labkit):
        toy.measure(11.0, "--results", "theirs", unit="another")
        for _ in range(2):
            code, out, _ = labkit("spread", "theirs")
            assert code == 0 and "demo (4 runs)" in out
        assert history(project) == [10, 10.25, 9.75, 11]
        assert [project.headlines()["demo"][column] for column in ("run_high", "run_cards")] == ["11", "2"]

    def test_a_damaged_history_costs_no_record_and_is_not_written_over(self, project, toy, labkit):
        (path := project.results / "test-100/spread.json").write_text("<<<<<<< HEAD")
        toy.us = 11.0
        code, _, err = labkit("run")
        assert code == 0 and "not added to the run history" in err
        assert (project.headlines()["demo"]["measured"], path.read_text()) == ("11", "<<<<<<< HEAD")


def test_each_claim_keeps_or_loses_its_own_history(project, toy):
    steady = 'lab.claim("steady", "Another", Estimate(5, 4.9, 5.1), "µs", better="lower")'
    for measure, us in ((MEASURE, 10.0), (MEASURE, 10.0), (EDITED, 20.0)):
        toy.write(OPEN, measure, CLAIM, steady, FINISH)
        toy.measure(us)
    assert (history(project), history(project, claim="steady")) == ([20], [5, 5, 5])


@pytest.mark.parametrize(("us", "kept"), [(12.0, True), (100.0, False), (1.0, False)])
def test_a_figure_that_the_gate_cannot_judge_keeps_only_a_history_of_its_own_size(project, toy, us, kept):
    on_host = CLAIM.replace("headline=True", 'headline=True, clock="host"')
    toy.write(OPEN, MEASURE, on_host, FINISH)
    toy.measure(10.0)
    toy.write(OPEN, EDITED, on_host, FINISH)
    toy.measure(us, cpu="another")
    assert history(project) == [10] * kept + [us]


@pytest.mark.parametrize("mode", ["--live", "--replay"])
def test_a_figure_for_the_readers_own_step_never_takes_the_defaults_range(project, toy, labkit, mode):
    shares = """
    share = cost.map(lambda us: 100 * us / step_us)
    lab.claim("follower", "Of a step", share, "%", follows="cost")
    lab.claim("loner", "Of a step", share, "%")
    """
    toy.write(*CELLS[:-1], shares, FINISH)
    for us in (9.0, 11.0, 10.0):
        toy.measure(us)
    assert labkit("run", mode, "-p", "step_us", "10").code == 0
    rows = {row["claim"]: row for row in read_rows(project.last_run / "results.csv")}
    ranges = {name: (row["run_low"], row["run_high"]) for name, row in rows.items()}
    assert ranges == {"cost": ("9", "11"), "follower": ("90", "110"), "loner": ("100", "100")}


@pytest.mark.parametrize(("us", "kept"), [(10.0, True), (20.0, False)])
def test_a_moved_row_grows_its_history_while_the_old_record_still_has_it(project, toy, monkeypatch, us, kept):
    toy.measure(10.0)
    monkeypatch.setitem(MOVED, "part", ("demo", "cost"))
    toy.write(OPEN, EDITED, CLAIM, FINISH, name="part")
    for _ in range(3):
        toy.measure(us, "part")
    assert history(project) + history(project, "part") == [10] * kept + [us] * 3
    assert project.headlines()["part"]["runs"] == str(3 + kept)
