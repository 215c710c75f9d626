"""A user's own lab on a real card: `labkit new`, argument checks, progress, and running it again."""

import os
from dataclasses import replace

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

from labkit.errors import UsageError
from labkit.gpu import Source
from labkit.measure import INTEGER_WAIVERS, Subject, check_contracts
from labkit.notebook.document import labs_in
from tests.conftest import CHECKOUT

SOURCE = Source("""
#define BOTH int* out, int value
extern "C" __global__ void scale(float* data, float by, int count) {
    if (threadIdx.x < count) data[threadIdx.x] *= by;
}
extern "C" __global__ void fill(int* out, int value) { out[threadIdx.x] = value; }
extern "C" __global__ void fill_by_macro(BOTH) { out[threadIdx.x] = value; }
""")


def test_wrong_arguments_are_refused_and_right_ones_launch(gpu):
    with gpu.scope() as inner:
        data, scale = inner.array(np.float32([1, 2, 3])), inner.load(SOURCE)["scale"]
        for args, cause in [
            ((data, 2, 3), "`float by`.*the integer 2"),
            ((data, 2.0, 3.0), "`int count`.*the float 3.0"),
            ((3, 2.0, 3), r"`float\* data`.*the number 3"),
            ((inner.zeros(3, np.float64), 2.0, 3), "an array of float64"),
            ((data, 2.0), "takes 3 arguments, not 2"),
        ]:
            with pytest.raises(UsageError, match=cause):
                scale.bind(1, 32, *args)
        launch = scale.bind(1, 32, data, 2.0, 3)
        launch()
        assert data.get().tolist() == [2, 4, 6]
        inner.load(SOURCE)["fill_by_macro"].bind(1, 2, out := inner.zeros(2, np.int32), 7)()
        assert out.get().tolist() == [7, 7]


def test_the_contracts_check_arguments_too_and_keep_their_guard_bands(gpu):
    def filling(value, spill=0):
        def run(gpu, count):
            gpu.load(SOURCE)["fill"].bind(1, count + spill, out := gpu.empty(count, np.int32), value)()
            return {"out": out}

        return run

    waived = {**INTEGER_WAIVERS, "values": "it has no input", "ties": "it has no input"}
    subject = Subject(
        "fill", lambda _, n: {"count": n}, lambda count: {"out": np.full(count, 7)}, None, [1, 5], waived
    )

    def broken(run):
        table = check_contracts(gpu, replace(subject, run=run))
        return table.query("outcome == 'broken'")["contract"].tolist()

    assert broken(filling(7)) == []
    assert broken(filling(7, spill=1)) == ["guard_bands"]
    with pytest.raises(UsageError, match=r"the float 7\.0"):
        broken(filling(7.0))


@pytest.mark.unsanitized
def test_a_new_lab_measures_a_real_effect_and_replays(project, labkit):
    assert labkit("new", "mine").code == 0
    outcome = labkit("run", "--live")
    assert outcome.code == 0, outcome.out
    row = project.headlines()["mine"]
    assert float(row["ci_low"]) > 1.5 and row["stale"] == "false"
    executed = next(project.last_run.glob("*_mine.ipynb")).read_text()
    assert "Coalescing helps" in executed and "Measuring" not in executed
    assert labkit("run", "--replay").code == 0
    assert project.headlines(project.last_run)["mine"]["measured"] == row["measured"]


class Watcher(NotebookClient):
    def process_message(self, msg, cell, cell_index):
        self.seen.append(msg["content"].get("data", {}).get("text/plain", ""))
        return super().process_message(msg, cell, cell_index)


@pytest.mark.unsanitized
def test_a_notebook_shows_progress_and_runs_again_with_an_unsaved_parameter(project, labkit, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT), prepend=os.pathsep)
    labkit("new", "mine")
    path = labs_in(project.labs)["mine"].path
    notebook, again = nbformat.read(path, 4), nbformat.read(path, 4).cells
    for cell in again:
        cell.id, cell.source = f"again-{cell.id}", cell.source.replace("stride = 33", "stride = 65")
    notebook.cells += again
    client = Watcher(notebook, resources={"metadata": {"path": project.labs}})
    client.seen = []
    text = nbformat.writes(client.execute())
    assert any(line.startswith("Measuring reads: ") for line in client.seen)
    assert "Measuring" not in text
    assert all(f"helps compared with a stride of {stride} words" in text for stride in (33, 65))
    assert not project.results.exists()
