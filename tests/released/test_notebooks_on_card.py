"""A released notebook still measures, and gives the rows that today's labs give under its name."""

import pytest

from tests.conftest import CHECKOUT, read_rows
from tests.released.notebooks import NAMES, copy_to


@pytest.mark.unsanitized
@pytest.mark.parametrize("name", NAMES.split())
def test_it_runs_live(project, labkit, monkeypatch, name):
    copy_to(project)
    monkeypatch.setenv("LABKIT_NO_FIGURES", "1")
    outcome = labkit("run", name, "--live")
    assert outcome.code == 0, outcome.out
    theirs = {row["claim"] for row in read_rows(project.results / "results.csv") if row["lab"] == name}
    ours = {row["claim"] for row in read_rows(CHECKOUT / "results/results.csv") if row["lab"] == name}
    assert project.headlines()[name]["stale"] == "false"
    assert project.headlines()[name]["verdict"] == "unsupported" or len(theirs & ours) > 10
