"""Which runs a card's history holds, after live runs of a toy lab."""

import json
import shutil

import pytest

from tests.conftest import BUSY, read_rows, snapshot
from tests.lab.toy import CELLS, CLAIM, FINISH, MEASURE, OPEN, PARAMETERS

EDITED = MEASURE.replace("* 3", "* 4")
QUOTED = ("runs", "run_low", "run_median", "run_high", "expect_low", "expect_high")


def history(project, lab="demo"):
    """Read from the files themselves, in the order of the runs."""
    files = sorted(project.results.glob(f"test-100/history/{lab}/*.json"))
    return [json.loads(file.read_bytes())["figures"]["cost"] for file in files]


def quoted(project, card="test-100"):
    (row,) = (row for row in read_rows(project.results / "results.csv") if row["card"] == card)
    return [float(row[column] or "nan") for column in QUOTED]


@pytest.fixture
def three_runs(toy):
    for us in (10.0, 10.25, 9.75):
        toy.measure(us)


@pytest.mark.usefixtures("three_runs")
class TestAfterThreeRuns:
    def test_a_run_of_the_same_code_is_added_however_far_it_lies(self, project, toy):
        before = snapshot(project.results / "test-100/history")
        toy.measure(30.0)
        assert quoted(project)[:4] == [4, 9.75, 10.125, 30]
        assert snapshot(project.results / "test-100/history").items() > before.items()

    def test_a_run_outside_the_quoted_range_is_named_beside_it(self, toy):
        for unit in "abcde":
            assert "stored run" not in toy.measure(10.0, unit=unit)
        assert "but the stored run gave 20" in toy.measure(20.0, unit="e") and "gave 20" in toy.top

    @pytest.mark.parametrize(
        ("claim", "parameters"),
        [(CLAIM.replace("The cost", "Cost"), PARAMETERS), (CLAIM, PARAMETERS.replace("100.0", "150.0"))],
        ids=["its wording", "a parameter that it does not read"],
    )
    def test_an_edit_that_leaves_a_figure_alone_keeps_its_runs(self, project, toy, claim, parameters):
        toy.write(OPEN, MEASURE, claim, FINISH, parameters=parameters)
        assert "4 runs on one card" in toy.measure(10.0) and quoted(project)[0] == 4

    def test_nothing_else_counts_as_a_run(self, project, toy, labkit):
        before = quoted(project)
        shutil.copytree(project.results, "copy")
        for command in (["spread", "copy"], ["run", "--replay"], ["report"], ["reanalyse"]):
            assert labkit(*command).code == 0
        toy.measure(10.0, "-p", "size", "65")
        toy.measure(50.0, conditions=BUSY)
        assert quoted(project) == before and history(project) == [10, 10.25, 9.75, 50]

    @pytest.mark.parametrize(
        ("cells", "parameters"),
        [
            ((OPEN, EDITED, CLAIM, FINISH), PARAMETERS),
            (CELLS, PARAMETERS.replace("64", "65")),
        ],
        ids=["an edited experiment", "another default"],
    )
    @pytest.mark.parametrize("us", [10.125, 30.0])
    def test_changed_code_shows_its_own_figure_and_undoing_it_brings_the_runs_back(
        self, project, toy, cells, parameters, us
    ):
        toy.write(*cells, parameters=parameters)
        toy.measure(us)
        runs, _, median, *_ = quoted(project)
        assert (runs, median) == (1, pytest.approx(us, rel=0.02)) and median != 10
        toy.write()
        toy.measure(10.0)
        *seen, low, high = quoted(project)
        assert seen == [4, 9.75, 10, 10.25] and 9 < low < high < 11 and len(history(project)) == 5

    def test_an_edited_claim_quotes_only_samples_that_it_has_worked_out_itself(self, project, toy):
        toy.write(OPEN, MEASURE, CLAIM.replace(".mean()", ".sum()"), FINISH)
        toy.measure(10.25)
        assert quoted(project)[:4] == [2, 3 * 9.75, 30, 3 * 10.25]  # the displaced record, and this one
        toy.write()
        toy.measure(10.0)
        assert quoted(project)[:4] == [5, 9.75, 10, 10.25]

    def test_an_edit_borrows_only_the_spread_of_the_runs_before_it(self, project, toy):
        *_, low, high = quoted(project)
        toy.write(OPEN, EDITED, CLAIM, FINISH)
        assert "one run, and the spread of 3 runs on one card" in toy.measure(30.0)
        assert quoted(project)[-2:] == pytest.approx([3 * low, 3 * high], rel=1e-5)

    def test_a_new_revision_borrows_nothing_and_replays_no_earlier_record(self, project, toy, labkit):
        toy.write(OPEN.replace("globals()", "globals(), revision=2"), MEASURE, CLAIM, FINISH)
        before, shown = snapshot(project.results / "test-100"), labkit("run", "--replay")
        assert shown.code == 0 and "not replayed" in shown.out and "stale" in shown.out
        assert labkit("reanalyse").code == 0 and snapshot(project.results / "test-100") == before
        assert "(one run)" in toy.measure(10.0) and len(history(project)) == 4

    def test_a_saved_parameter_leaves_the_record_fresh(self, project, toy, labkit):
        toy.write(parameters=PARAMETERS.replace("64", "65"))
        assert labkit("report").code == 0
        assert [project.headlines()["demo"][column] for column in ("stale", "runs")] == ["false", "3"]

    def test_going_between_two_drivers_loses_and_mixes_nothing(self, project, toy):
        for _ in range(2):
            toy.measure(30.0, driver="590.2")
            toy.measure(10.0)
        assert quoted(project)[:4] == [5, 9.75, 10, 10.25]
        assert quoted(project, "test-100-driver-590.2")[:4] == [2, 30, 30, 30]

    def test_spread_takes_every_run_once_and_quotes_no_other_drivers(self, project, toy, labkit):
        toy.measure(30.0, "--results", "theirs", unit="another", driver="590.2")
        for us in (10.5, 11.0):
            toy.measure(us, "--results", "theirs", unit="another")
        assert "runs added: demo (3)" in labkit("spread", "theirs").out
        assert "runs added: none" in labkit("spread", "theirs").out
        assert quoted(project)[:4] == [5, 9.75, 10.25, 11] and len(history(project)) == 6

    def test_folders_merge_by_copying(self, project, toy, labkit):
        toy.measure(11.0, "--results", "theirs", unit="another")
        shutil.copytree("theirs/test-100/history", project.results / "test-100/history", dirs_exist_ok=True)
        assert labkit("report").code == 0 and quoted(project)[:4] == [4, 9.75, 10.125, 11]

    @pytest.mark.parametrize(("pattern", "left"), [("history/demo/*", 3), ("spread.json", 4)])
    def test_a_damaged_file_is_named_everywhere_and_costs_only_its_own_runs(
        self, project, toy, labkit, pattern, left
    ):
        card = project.results / "test-100"
        (path := min(card.glob(pattern), default=card / pattern)).write_text("<<<<<<< HEAD")
        toy.us = 11.0
        code, _, err = labkit("run")
        assert code == 0 and path.name in err and "runs missing" in toy.top
        code, out, err = labkit("report")
        assert code == 1 and path.name in err and "runs missing" in out
        assert "runs missing" in (project.results / "report.html").read_text()
        assert (quoted(project)[0], path.read_text()) == (left, "<<<<<<< HEAD")


@pytest.mark.parametrize("mode", ["--live", "--replay"])
def test_a_figure_for_the_readers_own_step_never_takes_the_defaults_runs(project, toy, labkit, mode):
    shares = """
    share = cost.map(lambda us: 100 * us / step_us)
    lab.claim("follower", "Of a step", share, "%", follows="cost")
    lab.claim("loner", "Of a step", share, "%")
    """
    toy.write(*CELLS[:-1], shares, FINISH)
    for us in (9.0, 11.0, 10.0):
        toy.measure(us)
    assert labkit("run", mode, "-p", "step_us", "10").code == 0
    cost, follower, loner = read_rows(project.last_run / "results.csv")
    assert cost["runs"] == ("3" if mode == "--replay" else "1")
    assert float(follower["expect_high"]) == pytest.approx(10 * float(cost["expect_high"]))
    assert (loner["runs"], loner["run_median"]) == ("1", "100")
