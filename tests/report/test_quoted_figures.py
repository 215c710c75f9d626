"""Wherever a figure is quoted, it is what the card's runs have shown, and says how many those were."""

import pytest

from labkit.lab.guide import headlines
from tests.lab.toy import CELLS, FINISH, MEASURE, OPEN


def places(project, toy, labkit, printed):
    """The text of everything that quotes the headline."""
    return {
        "labkit run's table": printed.partition("On the NVIDIA")[0],
        "labkit run's sentence": next(line for line in printed.splitlines() if "On the NVIDIA" in line),
        "the notebook": toy.top,
        "the start page": headlines().data.replace("&#x27;", "'"),
        "the project's README": (project.root / "README.md").read_text(),
        "the folder's README": (project.results / "README.md").read_text(),
        "headlines.csv": (project.results / "headlines.csv").read_text(),
        "labkit report": labkit("report").out,
        "report.html": (project.results / "report.html").read_text().replace("&#39;", "'"),
        "report.md": labkit("report", "--format", "md", "--out", "-").out,
    }


@pytest.mark.parametrize(
    ("runs", "wanted", "unwanted", "columns"),
    [
        (
            [(8.1, "a"), (12.6, "a"), (9.3, "b"), (9.1, "c"), (11.2, "a")],
            # The cards' means are 10.63, 9.3 and 9.1: exp(2.92 × 0.0843 × √(4/3)) is 1.33 times each way.
            ["9.3 µs", "expect 7 to 12", "5 runs on 3 cards"],
            "8 to 13",
            ["11.2", "5", "8.1", "12.6", "9.3", "3"],
        ),
        (
            [(8.1, "a"), (11.2, "a")],
            ["9.650 µs", "2 runs on one card"],
            "11.190 to",
            ["11.2", "2", "8.1", "11.2", "9.65", "1"],
        ),
    ],
    ids=["five runs", "two runs"],
)
def test_every_place_gives_the_same_reading(project, toy, labkit, runs, wanted, unwanted, columns):
    (project.root / "README.md").write_text("Mine\n<!-- headlines -->\n<!-- /headlines -->\n")
    for us, unit in runs:
        printed = toy.measure(us, "demo", unit=unit)
    for place, text in places(project, toy, labkit, printed).items():
        is_index = "README" in place or "start page" in place  # where a range stands without its runs
        assert all(part in text for part in wanted[: 2 if is_index else None]) and unwanted not in text, place
    row = project.headlines()["demo"]
    names = ("measured", "runs", "run_low", "run_high", "run_median", "run_cards")
    assert [row[name] for name in names] == columns


@pytest.mark.parametrize(
    ("runs", "text"),
    [
        ([2.0], "it saves 2.000 µs (one run) a token. No more."),
        ([-2.0], "it loses 2.000 µs (one run) a token. No more."),
        (
            [2.0, 2.5, 2.1],
            "3 runs on one card), it saves 2.1 µs (expect 1.3 to 3.4 on the same card) a token. No more.",
        ),
        (
            [-2.0, -2.5, -2.1],
            "3 runs on one card), it loses 2.1 µs (expect 1.3 to 3.4 on the same card) a token. No more.",
        ),
        ([0.3, 0.2, -0.2], "it neither saves nor loses a measurable amount (0.20 µs; expect -0.9 to 1.3 on"),
    ],
)
def test_a_conclusion_words_its_figure_by_its_sign(toy, labkit, runs, text):
    toy.write(*CELLS[:-1], 'lab.conclude("it [cost: saves|loses] a token.", "No more.")', FINISH)
    for us in runs:
        printed = toy.measure(us, "demo")
    assert (
        text in printed and text in toy.top and text in labkit("report", "--out", "-", "--format", "md").out
    )


def test_a_run_with_the_readers_own_value_can_be_reported(project, toy, labkit):
    share = 'lab.claim("share", "Of a step", cost.map(lambda us: 100 * us / step_us), "%", follows="cost")'
    toy.write(*CELLS[:-1], share, 'lab.conclude(f"it is [share] of {step_us:g} µs.")', FINISH)
    for us in (9.0, 11.0, 10.0):
        toy.measure(us)
    toy.write(OPEN, MEASURE, "1 / 0", name="broken")
    tables = (project.results / "results.csv").read_bytes()

    out = labkit("run", "--replay", "-p", "step_us", "20").out
    command = out.partition("A report of this run: labkit ")[2].splitlines()[0].split()
    code, report, err = labkit(*command, "--format", "md", "--out", "-")

    assert (code, err) == (0, "") and "step_us = 20.0" in report
    assert all(
        "it is 50% (expect 30 to 80 on the same card; scaled from 3 runs on one card) of 20" in text
        for text in (out, report)
    )
    assert "broken on the no card (replay): failed" in report
    assert labkit(*command).code == 0 and (project.last_run / "report.html").exists()
    assert (project.results / "results.csv").read_bytes() == tables
