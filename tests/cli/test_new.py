"""`labkit new` where there is no GPU. tests/lab/test_own_lab_on_card.py measures the lab that it makes."""

import subprocess
import sys

import nbformat
import pytest

from labkit.notebook.document import labs_in
from labkit.notebook.places import shipped
from tests.conftest import CHECKOUT, snapshot


def test_a_new_lab_is_numbered_after_the_others_and_passes_ruff(project, labkit):
    name, following = "a" * 40, len(labs_in(shipped() / "labs")) + 1
    code, out, _ = labkit("new", name)
    assert code == 0 and f"labs/{following:02}_{name}.ipynb" in out
    made = (f"{following:02}_{name}.ipynb", f"{name}/{name}.cu", f"{name}/__init__.py")
    assert set(snapshot(project.root)) == {f"labs/{path}" for path in made}
    assert not any(b"my_lab" in content for content in snapshot(project.root).values())
    nbformat.validate(nbformat.read(labs_in(project.labs)[name].path, 4))
    for command in (["check"], ["format", "--check"]):
        as_in_checkout = f"src = [{str(CHECKOUT)!r}]"
        options = ["--no-cache", "--config", CHECKOUT / "pyproject.toml", "--config", as_in_checkout, "labs"]
        subprocess.run([sys.executable, "-m", "ruff", *command, *options], check=True)
    project.lab("41_other", "pass")
    assert "labs/42_second.ipynb" in labkit("new", "second").out
    assert "second: What does" in labkit("list").out


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        *((name, "snake_case") for name in ("", "Mine", "2fast", "a-b", "../up", "a\n", 'a"', "a" * 41)),
        ("mine", "taken by labs/03_mine.ipynb"),
        ("kept", "taken by labs/kept"),
        ("helpers", "taken by labs/helpers.py"),
        ("graph_loop", "labkit's own 01_graph_loop.ipynb"),
        ("start_here", "labkit's own"),
        ("common", "what the labs share"),
        ("lambda", "keyword"),
        *((name, f"hide the Python module {name}") for name in ("random", "numpy", "cuda", "labkit")),
    ],
)
def test_a_bad_or_taken_name_is_refused_and_nothing_changes(project, labkit, name, cause):
    project.lab("03_mine", "pass")
    (project.labs / "kept").mkdir()
    (project.labs / "helpers.py").write_text("MINE = 1")
    (project.labs / "kept/kept.cu").write_text("// mine")
    before = snapshot(project.root)
    code, _, err = labkit("new", name)
    assert code == 2 and cause in err
    assert snapshot(project.root) == before


def test_with_no_gpu_a_kernel_still_compiles_and_an_error_names_its_line(project, labkit, toy):
    labkit("new", "sound")
    labkit("new", "faulty")
    kernel = project.labs / "faulty/faulty.cu"
    kernel.write_text("\n" * 20 + "__device__ int mine = misspelt;\n" + kernel.read_text())
    code, out, _ = labkit("run", "sound", "faulty", "--replay")
    assert code == 1 and not project.results.exists()
    assert "sound: checked, but measuring it needs a card" in out
    assert 'faulty.cu(21): error: identifier "misspelt" is undefined\n  __device__ int mine' in out


@pytest.mark.parametrize("folder", ["labs", "labs/mine"])
def test_a_labs_name_means_its_notebook_and_not_its_folder(project, labkit, toy, monkeypatch, folder):
    labkit("new", "mine")
    monkeypatch.chdir(folder)
    assert "mine/mine.cu compiled without errors" in " ".join(labkit("run", "mine", "--replay").out.split())
