"""`labkit init`, and where a project's files are looked for."""

import resource
import subprocess
import sys
from pathlib import Path

import pytest

from labkit.notebook.document import labs_in
from labkit.notebook.fingerprint import fingerprint
from labkit.notebook.places import project_root, results_to_read
from tests.conftest import CHECKOUT, snapshot, write_notebook
from tests.manual.test_links import broken_links

LITTER = {".ipynb_checkpoints", "__pycache__"}
LABS = {name: text for name, text in snapshot(CHECKOUT / "labs").items() if not LITTER & {*name.split("/")}}


def test_init_copies_every_notebook_and_kernel_as_it_is(project, labkit):
    code, out, _ = labkit("init", "my labs/new")
    manual = snapshot(CHECKOUT / "docs")
    assert code == 0 and "cd 'my labs/new'" in out and f"Copied {len(LABS) + len(manual)} and kept 0" in out
    assert snapshot(project.root / "my labs/new/labs") == LABS
    assert snapshot(project.root / "my labs/new/docs").keys() == manual.keys()


def test_the_notebooks_links_hold_after_init_and_a_run_leaves_the_manual_alone(project, labkit, toy):
    labkit("init")
    pages = [*project.labs.glob("*.ipynb"), *project.root.glob("docs/*.md")]
    assert [link for page in pages for link in broken_links(page)] == []
    manual = snapshot(project.root / "docs")
    toy.measure(10.0, "demo")
    assert snapshot(project.root / "docs") == manual and b"| turn_time |" in manual["turn.md"]


def test_a_second_init_restores_what_is_missing_and_touches_nothing_else(project, labkit):
    labkit("init")
    (project.labs / "decoder/sweep.cu").write_text("// mine")
    (project.labs / "04_timers.ipynb").rename(project.labs / "40_timers.ipynb")
    (project.labs / "l2_window/l2_window.cu").unlink()
    (project.labs / "l2_window/l2_window.cu").symlink_to(project.root / "nowhere")
    before = snapshot(project.root)
    (project.labs / "graph_loop/graph_loop.cu").unlink()
    code, out, _ = labkit("init")
    assert code == 0 and snapshot(project.root) == before
    assert "copied  labs/graph_loop/graph_loop.cu" in out and "sweep.cu, which differs" in out
    assert "kept    labs/40_timers.ipynb\n" in out


@pytest.mark.parametrize("name", ["place", "place/labs", "place/labs/common"])
def test_a_file_in_the_way_is_refused_before_anything_is_copied(project, labkit, name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("mine")
    code, _, err = labkit("init", "place")
    assert code == 2 and f"{name} is not a folder" in err
    assert snapshot(project.root) == {name: b"mine"}


def test_a_write_that_fails_leaves_no_part_of_a_file(tmp_path):
    child = subprocess.run(
        [sys.executable, "-B", "-m", "labkit", "init", tmp_path],
        cwd=CHECKOUT,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert child.returncode == 1 and child.stderr.startswith("labkit: Cannot write")
    assert snapshot(tmp_path) == {}


def test_only_labkits_own_labs_make_a_folder_above_the_project(project, monkeypatch):
    write_notebook(project.labs / "chemistry.ipynb", "import pandas")
    (below := project.root / "empty").mkdir()
    monkeypatch.chdir(below)
    assert project_root() == below
    project.lab("mine", "from labkit.lab import Lab")
    assert project_root() == project.root


def test_a_failed_first_run_leaves_the_shipped_record_to_replay(project):
    (folder := project.results / "card/timers").mkdir(parents=True)
    (folder / "failure.json").touch()
    assert results_to_read(project.results, "timers") == CHECKOUT / "results"
    assert results_to_read(project.results) == project.results
    (folder / "record.json").touch()
    assert results_to_read(project.results, "timers") == project.results


def test_the_copies_measure_as_the_shipped_labs_do(project, labkit):
    labkit("init")
    copies, originals = (
        {name: fingerprint(lab, {}) for name, lab in labs_in(folder).items()}
        for folder in (project.labs, CHECKOUT / "labs")
    )
    assert copies == originals != {}
