"""The real labs with no GPU: what is committed is what their analysis makes of the stored samples."""

import ast
import json
import re
import shutil
from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from labkit.errors import LabkitError
from labkit.lab.findings import Findings
from labkit.lab.redraw import answer_again
from labkit.lab.settings import Settings
from labkit.measure import Estimate
from labkit.notebook.document import RECORDED_CARD, labs_in
from labkit.records import table
from labkit.records.entries import entries
from labkit.records.headlines import headline_markdown
from labkit.records.record import Record
from tests.conftest import CHECKOUT, read_rows, snapshot
from tests.labs.cells import lifted, replayed, replays

RESULTS = CHECKOUT / "results"
RECORDS = [path for path in sorted(RESULTS.glob("*/*/record.json")) if replays(path)]
TOO_OLD = sorted(set(RESULTS.glob("*/*/record.json")) - set(RECORDS))


def analysis(record):
    """Figures to six digits, since NumPy's last bits depend on the CPU."""
    claims = [asdict(replace(claim, seen=None)) for claim in record.claims]
    text = json.dumps([claims, [asdict(decision) for decision in record.decisions], record.summary])
    return json.loads(
        text, parse_float=lambda number: pytest.approx(float(number), rel=1e-6, abs=1e-12)
    ), text


def assert_same_analysis(fresh, stored):
    assert json.loads(analysis(fresh)[1]) == analysis(stored)[0], "run `labkit reanalyse`"


@pytest.mark.parametrize("path", RECORDS, ids=lambda path: str(path.parent.relative_to(RESULTS)))
def test_a_lifted_lab_compiles_and_replays_to_its_records_claims(in_labs, tmp_path, tmp_path_factory, path):
    name = path.parent.name
    # A lab's records share one copy, so that its kernels are compiled once.
    with lifted(name, tmp_path_factory.getbasetemp() / f"lifted_{name}" / "labs"):
        _, fresh = replayed(name, path, in_labs, tmp_path)
    assert_same_analysis(fresh, Record.read(path))


@pytest.mark.parametrize("name", labs_in(CHECKOUT / "labs"))
def test_controls_work_out_the_records_whole_answer_and_its_key_figure(in_labs, name):
    notebook, path = labs_in(CHECKOUT / "labs")[name], RESULTS / "h100-80gb-hbm3" / name / "record.json"
    answer = answer_again(
        notebook, Settings(notebook.path, RESULTS, False, record=str(path)), notebook.defaults
    )
    assert_same_analysis(answer.record, Record.read(path))
    assert answer.figure.count("<img") == 1 and not plt.get_fignums()
    assert RECORDED_CARD in next(cell["text"] for cell in notebook.cells if "parameters" in cell["tags"])


@pytest.mark.parametrize("path", TOO_OLD, ids=lambda path: str(path.parent.relative_to(RESULTS)))
def test_a_record_that_is_too_old_to_replay_says_why(in_labs, tmp_path, path):
    with pytest.raises(
        LabkitError, match=r"no experiment named \w+\. Measuring it needs a GPU|is of revision"
    ):
        replayed(path.parent.name, path, in_labs, tmp_path)


def test_a_lifted_lab_cannot_reach_another(tmp_path):
    with lifted("timers", tmp_path / "labs"):
        assert Path(import_module("common").__file__).is_relative_to(tmp_path)
        with pytest.raises(ModuleNotFoundError):
            import_module("graph_loop")


def test_halving_every_estimate_would_be_caught(in_labs, tmp_path, monkeypatch):
    def halving(self, claim, measured, *rest, honest=Findings.claim):
        halved = measured.map(lambda value: value / 2) if isinstance(measured, Estimate) else measured
        honest(self, claim, halved, *rest)

    monkeypatch.setattr(Findings, "claim", halving)
    path = next(path for path in RECORDS if path.parent.name == "fetch_size")
    with pytest.raises(AssertionError, match="reanalyse"):
        assert_same_analysis(replayed("fetch_size", path, in_labs, tmp_path)[1], Record.read(path))


@pytest.mark.parametrize(
    ("lab", "parameter", "value", "label"),
    [
        ("graph_loop", "step_time_us", 125, "125 µs step"),
        ("l2_window", "bytes_per_token", "3e8", "300,000,000"),
    ],
)
def test_the_readers_own_figure_is_the_answer_in_a_replay(project, labkit, lab, parameter, value, label):
    shutil.copytree(CHECKOUT / "labs", project.labs)
    shutil.copytree(RESULTS, project.results)
    outcome = labkit("run", lab, "--replay", "-p", parameter, value)
    assert outcome.code == 0 and "REPLAY" in outcome.out and label in outcome.out
    assert labkit("report", "--results", project.last_run).code == 0
    assert label in (project.last_run / "report.html").read_text(encoding="utf-8")
    assert snapshot(project.results) == snapshot(RESULTS)
    if lab == "graph_loop":
        rows = {row["claim"]: row for row in read_rows(project.last_run / "results.csv")}
        saved = float(rows["saved_on_your_step"]["measured"])
        assert float(rows["share_of_step"]["measured"]) == pytest.approx(100 * saved / 125, rel=1e-4)


def test_the_tables_are_what_the_records_give(monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    found, advice = entries(RESULTS), "run `labkit report`"
    assert (RESULTS / "results.csv").read_text(encoding="utf-8") == table.as_csv(found), advice
    assert (RESULTS / "headlines.csv").read_text(encoding="utf-8") == table.csv_files(found)["headlines"], (
        advice
    )
    assert headline_markdown(found) in (RESULTS / "README.md").read_text(encoding="utf-8"), advice


@pytest.mark.parametrize("name", labs_in(CHECKOUT / "labs"))
def test_no_claim_or_plot_shares_a_statement_with_a_measurement_and_so_gets_hashed(name):
    hashed = [ast.unparse(statement.node) for statement in labs_in(CHECKOUT / "labs")[name].measuring]
    assert hashed and not [text for text in hashed if re.search(r"claim\(|lab\.figure|plots\.|^what", text)]


@pytest.mark.parametrize("name", labs_in(CHECKOUT / "labs"))
def test_a_notebook_is_committed_with_outputs_and_without_timing_noise(name):
    notebook = labs_in(CHECKOUT / "labs")[name]
    text = notebook.path.read_text(encoding="utf-8")
    outputs = [output for cell in json.loads(text)["cells"] for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not any(output["output_type"] == "error" or output.get("name") == "stderr" for output in outputs)
    assert '"papermill":' not in text and "iopub.execute_input" not in text
    assert "fmt: off" not in text
    assert max(len(cell["text"].splitlines()) for cell in notebook.cells if cell["code"]) <= 30
