"""A scratch project, made-up records, and the command line, for the tests that need no card."""

import csv
import os
import tempfile
import textwrap
from pathlib import Path
from typing import NamedTuple

import nbformat
import pandas as pd
import pytest

from labkit.cli import main
from labkit.records.claims import Claim
from labkit.records.record import Record

pytest_plugins = ["tests.on_card", "tests.lab.toy"]

CHECKOUT = Path(__file__).parents[1]
CARD = {"gpu": "NVIDIA Test 100", "driver": "580.1", "unit": f"test-{os.getpid()}", "sm": 90, "cpu": "A"}
OTHER_CARD = {**CARD, "gpu": "NVIDIA Test 200"}
BUSY = [{"lost_to_others": 0.5}] * 2
CAPPED = [{"lost_to_others": 0.0, "throttled_by": ["power cap"]}]
HOT = [{"lost_to_others": 0.0, "throttled_by": ["power cap", "hardware thermal slowdown"]}]


def make_claim(measured=10.0, id="cost", **fields):
    return Claim(id, **{"statement": "What it costs", "measured": measured, "headline": True, **fields})


def timed(value, within=0.01, **fields):
    """A claim that varies from run to run."""
    fields = {"clock": "device", "better": "lower", "unit": "µs", **fields}
    return make_claim(value, low=value - within, high=value + within, **fields)


def make_record(*claims, lab="demo", card=CARD, conditions=(), **fields):
    """A record with one step, `timings`. A bare number stands for a headline of that value."""
    claims = [claim if isinstance(claim, Claim) else make_claim(claim) for claim in claims or [10.0]]
    record = Record(lab, card, claims=claims, **{"recorded_at": "2026-01-02T03:04:05Z", **fields})
    record.add_table("timings", pd.DataFrame({"us": [1.5, 2.5, 8.0]}), conditions=list(conditions))
    return record


def hands_over(record):
    """A cell that gives the runner `record`, as a live `lab.finish()` would, with no slow imports."""
    return f"""
        import json, os, pathlib
        outbox = pathlib.Path(json.loads(os.environ["LABKIT_RUN"])["outbox"])
        outbox.mkdir()
        for name, text in {record.files()!r}.items():
            (outbox / name).write_text(text)
    """


def write_notebook(path, *cells, parameters=None):
    """A cell that starts with `# ` or `## ` is prose. The parameters cell comes first."""
    new, made = nbformat.v4, []
    if parameters is not None:
        made.append(new.new_code_cell(textwrap.dedent(parameters).strip(), metadata={"tags": ["parameters"]}))
    for text in (textwrap.dedent(cell).strip() for cell in cells):
        made.append(
            new.new_markdown_cell(text) if text.startswith(("# ", "## ")) else new.new_code_cell(text)
        )
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(new.new_notebook(cells=made, metadata={"kernelspec": kernel}), path)
    return path


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def snapshot(folder):
    """Every file's bytes, hidden ones included."""
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Project:
    def __init__(self, root):
        self.root, self.labs, self.results = root, root / "labs", root / "results"

    def lab(self, name, *cells, parameters=None):
        return write_notebook(self.labs / f"{name}.ipynb", *cells, parameters=parameters)

    @property
    def last_run(self):
        return max((self.root / "runs").iterdir())

    def headlines(self, folder=None):
        rows = read_rows((folder or self.results) / "results.csv")
        return {row["lab"]: row for row in rows if row["headline"] == "true"}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty project as the working directory. It counts as one once it has a lab."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LABKIT_CARD", raising=False)
    yield Project(tmp_path)
    Path(tempfile.gettempdir(), f"labkit-card-{CARD['unit']}.lock").unlink(missing_ok=True)


@pytest.fixture
def live(monkeypatch):
    """The runner believes in `CARD`. Notebooks hand over made-up records, so nothing opens a GPU."""
    monkeypatch.setattr("labkit.runner.plan.ask_card", lambda device: CARD)


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def labkit(capsys):
    def call(*args):
        capsys.readouterr()
        try:
            code = main([str(arg) for arg in args])
        except SystemExit as refusal:  # argparse's
            code = refusal.code
        return Outcome(code, *capsys.readouterr())

    return call
