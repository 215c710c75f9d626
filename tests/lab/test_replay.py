"""A real `Lab` on recorded tables: labelled, read-only, and silent about what was never measured."""

import pytest

from labkit.notebook.document import Notebook
from labkit.notebook.fingerprint import fingerprint
from labkit.records.store import store
from tests.conftest import make_record, snapshot

PARAMETERS = "size = 64\nscale = 1.0"
OPEN = """
    from labkit.lab import Lab

    lab = Lab("demo", globals())
"""
MEASURE = """
    def timings(gpu):
        raise AssertionError(f"a replay must not measure {size}")

    samples = lab.measure(timings)
    lab.claim("total", "The sum", samples["us"].sum() * scale, headline=True)
    lab.finish()
"""


@pytest.fixture
def recorded_lab(project):
    """A lab, and a record of it whose samples add up to 12."""

    def make(name, *cells):
        notebook = Notebook(project.lab(name, *cells, parameters=PARAMETERS))
        about = {"notebook": f"labs/{name}.ipynb", "fingerprint": fingerprint(notebook, {"size": 64})}
        store(project.results, make_record(lab=name, parameters={"size": 64}, **about))
        return snapshot(project.results)

    return make


def test_a_replay_analyses_afresh_says_what_it_is_and_writes_no_results(project, labkit, recorded_lab):
    before = recorded_lab("demo", OPEN, MEASURE)
    code, out, _ = labkit("run", "--replay", "-p", "scale", "0.5")
    assert code == 0 and "REPLAY" in out
    row = project.headlines(project.last_run)["demo"]
    assert (row["measured"], row["stale"], row["recorded_at"]) == ("6", "false", "2026-01-02T03:04:05Z")
    label = "REPLAY, not measured here: recorded on NVIDIA Test 100, driver 580.1, 2026-01-02"
    assert label in (project.last_run / "demo.ipynb").read_text()
    assert snapshot(project.results) == before


def test_a_replay_of_edited_code_is_stale_everywhere(project, labkit, toy, recorded_lab):
    recorded_lab("demo", OPEN, MEASURE)
    project.lab("demo", OPEN, MEASURE.replace("{size}", "{size + 1}"), parameters=PARAMETERS)
    code, out, _ = labkit("run", "--replay")
    assert code == 0 and "Notes: stale" in out
    assert project.headlines(project.last_run)["demo"]["stale"] == "true"
    assert "STALE" in toy.top and "2026-01-02, stale)" in toy.top


def test_a_replay_refuses_parameters_that_were_never_measured(project, labkit, recorded_lab):
    recorded_lab("demo", OPEN, MEASURE)
    code, _, err = labkit("run", "--replay", "-p", "size", "128")
    assert code == 2 and "size = 128 (recorded: 64)" in err
    assert not (project.root / "runs").exists()


def test_a_replay_of_a_damaged_record_fails_and_still_writes_no_results(project, labkit, toy, recorded_lab):
    recorded_lab("demo", OPEN, MEASURE)
    (project.results / "test-100/demo/timings.csv").write_text("us\n99\n")
    before = snapshot(project.results)
    code, out, _ = labkit("run", "--replay")
    assert code == 1 and "timings.csv is damaged" in out
    assert snapshot(project.results) == before


def test_a_missing_feature_is_an_unsupported_row_and_not_a_failure(project, labkit, recorded_lab):
    recorded_lab(
        "demo", OPEN, 'lab.require(lab.card["sm"] >= 100, "needs sm_100", headline="total")', MEASURE
    )
    assert labkit("run", "--replay").code == 0
    row = project.headlines(project.last_run)["demo"]
    assert (row["claim"], row["verdict"], row["note"]) == ("total", "unsupported", "needs sm_100")
