"""The real labs with no GPU: kernels compile, notebooks replay, and the committed tables match."""

import json
import re
import shutil
from pathlib import Path

import pytest

from labkit.gpu import CompileError, Source
from labkit.gpu.source import ALL_TARGETS
from labkit.notebook.document import labs_in
from labkit.records import table
from labkit.records.folder import card_folders
from tests.conftest import CHECKOUT, read_rows, snapshot

RESULTS = CHECKOUT / "results"
KERNELS = sorted([*CHECKOUT.glob("labs/kernels/*.cu"), *CHECKOUT.glob("labkit/*/kernels/*.cu")])


@pytest.mark.parametrize("path", KERNELS, ids=lambda path: path.name)
def test_a_kernel_compiles_for_each_architecture_it_declares(path):
    source = Source.read(path)
    cubins = {source.cubin(sm) for sm in source.targets}
    assert len(cubins) == len(source.targets) > 0
    for name in re.findall(r'extern "C" __global__ void (?!name|__)(\w+)', source.text):
        assert all(f".text.{name}".encode() in cubin for cubin in cubins)


def test_a_source_declares_its_targets_or_gets_them_all():
    assert Source("// targets: sm_90 sm_120\n").targets == (90, 120)
    assert Source("").targets == ALL_TARGETS == (80, 89, 90, 100, 120)


def test_a_compile_error_names_its_line():
    with pytest.raises(CompileError, match=r"mine\.cu\(2\).*nothing"):
        Source("\n__global__ void k() { nothing(); }", Path("mine.cu")).cubin(80)


@pytest.mark.parametrize("card", [card.name for card in card_folders(RESULTS)])
def test_every_lab_replays_to_the_numbers_that_were_recorded(project, labkit, monkeypatch, card):
    if card != card_folders(RESULTS)[0].name:  # drawing them once is enough
        monkeypatch.setenv("LABKIT_NO_FIGURES", "1")
    shutil.copytree(CHECKOUT / "labs", project.labs)
    shutil.copytree(RESULTS, project.results)
    outcome = labkit("run", "--replay", "--card", card)
    assert outcome.code == 0, outcome.out
    assert "REPLAY" in outcome.out
    assert snapshot(project.results) == snapshot(RESULTS)

    def numbers(path):
        rows = (row for row in read_rows(path) if row["card"] == card and row["stale"] == "false")
        return {
            (r["lab"], r["claim"]): (r["measured"], r["ci_low"], r["ci_high"], r["verdict"]) for r in rows
        }

    assert numbers(project.last_run / "results.csv") == numbers(RESULTS / "results.csv")
    assert set(project.headlines(project.last_run)) == set(labs_in(project.labs))


def test_the_readers_own_step_time_works_in_a_replay(project, labkit):
    shutil.copytree(CHECKOUT / "labs", project.labs)
    shutil.copytree(RESULTS, project.results)
    assert labkit("run", "graph_loop", "--replay", "-p", "step_time_us", "125").code == 0
    rows = {row["claim"]: row for row in read_rows(project.last_run / "results.csv")}
    assert "100 µs of work" in rows["saved_on_your_step"]["statement"]
    saved = float(rows["saved_on_your_step"]["measured"])
    assert float(rows["share_of_step"]["measured"]) == pytest.approx(100 * saved / 125, rel=1e-4)


def test_the_tables_are_what_the_records_give(monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    entries = table.entries(RESULTS)
    advice = "run `labkit report`"
    assert (RESULTS / "results.csv").read_text(encoding="utf-8") == table.as_csv(entries), advice
    for readme in (CHECKOUT / "README.md", RESULTS / "README.md"):
        assert table.headline_markdown(entries) in readme.read_text(encoding="utf-8"), advice


@pytest.mark.parametrize("name", labs_in(CHECKOUT / "labs"))
def test_a_notebook_is_committed_with_outputs_and_without_timing_noise(name):
    text = labs_in(CHECKOUT / "labs")[name].path.read_text(encoding="utf-8")
    outputs = [output for cell in json.loads(text)["cells"] for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not any(output["output_type"] == "error" or output.get("name") == "stderr" for output in outputs)
    assert '"papermill":' not in text and "iopub.execute_input" not in text
