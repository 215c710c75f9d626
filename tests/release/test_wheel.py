"""The package as a user installs it, used from an empty folder. Its dependencies are this environment's."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from labkit.notebook.document import Notebook
from labkit.notebook.fingerprint import fingerprint
from tests.conftest import CHECKOUT, hands_over, make_record, read_rows, snapshot, write_notebook

SOURCES = (
    "labkit",
    "labs",
    "docs",
    "results",
    "pyproject.toml",
    "setup.py",
    "MANIFEST.in",
    "README.md",
    "LICENSE",
)
LITTER = (
    "labs/.ipynb_checkpoints/04_timers-checkpoint.ipynb",
    "labkit/runner/.ipynb_checkpoints/draft.ipynb",
    "results/report.html",
    "build/lib/labkit/removed.py",
    "build/lib/labkit/shipped/labs/99_removed.ipynb",
)
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check")


def call(*command, cwd, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env = inherited | {name: str(value) for name, value in environment.items()}
    child = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=300)
    assert child.returncode == 0, child.stdout + child.stderr
    return child.stdout


def install(*what, target):
    options = (*OFFLINE, "--no-compile", "--target", target)
    call(sys.executable, "-m", "pip", "install", *options, *what, cwd=target.parent)
    return target


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the checkout, as a git repository and littered, and the files that its package must hold."""
    root = tmp_path_factory.mktemp("source")
    for name in SOURCES:
        if (CHECKOUT / name).is_dir():
            reports = ["report.*"] if name == "results" else []
            ignored = shutil.ignore_patterns("__pycache__", ".*", *reports)
            shutil.copytree(CHECKOUT / name, root / name, ignore=ignored)
        else:
            shutil.copy(CHECKOUT / name, root)
    for path in root.glob("results/*/timers/record.json"):  # fresh, however old the checkout's are
        record = json.loads(path.read_bytes())
        record["fingerprint"] = fingerprint(Notebook(CHECKOUT / "labs/04_timers.ipynb"), record["parameters"])
        path.write_text(json.dumps(record))
    wanted = snapshot(root / "labkit")
    for name in ("labs", "docs", "results"):
        wanted |= {f"shipped/{name}/{path}": content for path, content in snapshot(root / name).items()}
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (("init",), ("add", "."), (*identity, "commit", "-m", "Everything")):
        call("git", *command, cwd=root, GIT_CONFIG_GLOBAL=os.devnull)
    for name in LITTER:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("litter")
    return root, wanted


def build(source, folder, *options):
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, *options, cwd=source[0])
    return next(folder.glob("gpu_mechanism_labs-*.whl"))


def packed(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if ".dist-info/" not in name]
        return {name.removeprefix("labkit/"): archive.read(name) for name in names}


def differing(found, wanted):
    return sorted(name for name in {*found, *wanted} if found.get(name) != wanted.get(name))


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    return build(source, tmp_path_factory.mktemp("wheel"), "--wheel")


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    return install(wheel, target=tmp_path_factory.mktemp("installed") / "site")


@pytest.fixture
def user(installed, tmp_path):
    """Calls the installed command in `tmp_path`. Nothing may change in the installation."""
    before = snapshot(installed)
    settings = {"PYTHONPATH": installed, "PYTHONDONTWRITEBYTECODE": 1, "LABKIT_NO_FIGURES": 1}
    yield lambda *args: call(installed / "bin/labkit", *args, cwd=tmp_path, **settings)
    assert not differing(snapshot(installed), before)


def staleness(folder):
    return {row["stale"] for row in read_rows(max(folder.glob("runs/*/results.csv")))}


def test_a_wheel_holds_the_code_the_labs_and_the_results_and_no_litter(source, wheel):
    assert not differing(packed(wheel), source[1])


def test_so_does_a_wheel_built_from_the_sdist(source, tmp_path):
    assert not differing(packed(build(source, tmp_path)), source[1])


def test_so_does_an_install_from_git(source, tmp_path):
    site = install(f"git+{source[0].as_uri()}", target=tmp_path / "site")
    assert not differing(snapshot(site / "labkit"), source[1])


def test_an_editable_install_makes_no_copy_and_finds_the_checkouts_labs(source, tmp_path):
    site = install("--editable", source[0], target=tmp_path / "site")
    code = (
        f"import site; site.addsitedir({str(site)!r}); import labkit.notebook.places as p; print(p.shipped())"
    )
    assert call(sys.executable, "-B", "-S", "-c", code, cwd=tmp_path).strip() == str(source[0])


def test_in_an_empty_folder_the_labs_list_and_replay_and_only_runs_is_written(user, installed, tmp_path):
    assert "timers: " in user("list")
    user("run", "timers", "--replay")
    assert staleness(tmp_path) == {"false"}
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]
    executed = next(tmp_path.glob("runs/*/04_timers.ipynb")).read_text()
    assert str(installed / "labkit/shipped/labs/04_timers.ipynb") in executed


def test_after_init_the_shipped_records_replay_until_a_kernel_is_edited(user, installed, tmp_path):
    user("init")
    assert snapshot(tmp_path / "labs") == snapshot(installed / "labkit/shipped/labs")
    # The runner's settings are dropped, so that the Lab finds its own way as it does in Jupyter.
    cell = f"""
        import os, labkit.lab
        assert labkit.__file__.startswith({str(installed)!r}), labkit.__file__
        settings = os.environ.pop("LABKIT_RUN")
        labkit.lab.settings.driver_installed = lambda: False
        os.chdir("labs")
        assert "STALE" not in labkit.lab.Lab("timers", {{}}).provenance
        with open("timers/known_length.cu", "a") as kernel:
            kernel.write("__device__ int edited;")
        assert "STALE" in labkit.lab.Lab("timers", {{}}).provenance
        os.environ["LABKIT_RUN"] = settings
    """
    write_notebook(tmp_path / "check.ipynb", cell, hands_over(make_record(lab="check")))
    user("run", "check.ipynb", "--replay")
