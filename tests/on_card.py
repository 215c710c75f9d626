"""Tests in files named `*_on_card.py` need a card. They skip, with the reason, where there is no driver."""

import ast
import os
from pathlib import Path

import pytest

from labkit.gpu import Gpu
from labkit.gpu.card import driver_installed
from labkit.notebook.document import labs_in

LABS = Path(__file__).parents[1] / "labs"


def pytest_collection_modifyitems(items):
    for item in (item for item in items if item.path.stem.endswith("_on_card")):
        item.add_marker(pytest.mark.gpu)
        if not driver_installed():
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA card: no driver is installed"))


@pytest.fixture
def gpu():
    with Gpu() as gpu:
        yield gpu


@pytest.fixture
def bands(monkeypatch):
    """memcheck sees a stray read only outside an allocation, so under it the guard bands go."""
    if os.environ.get("LABKIT_SANITIZING"):
        monkeypatch.setattr("labkit.measure.contracts.guarded.GUARD_BYTES", 0)


@pytest.fixture
def in_labs(monkeypatch):
    """As in a notebook of labs/. Gives the list of what its Lab displays."""
    monkeypatch.chdir(LABS)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr("labkit.lab.lab.display", (shown := []).append)
    return shown


@pytest.fixture
def open_lab(in_labs, monkeypatch):
    """Defines a lab's experiments in this process and runs none. What they need of one another is given.

    Returns the notebook's names, and under `verified` whatever it would hold to the contracts.
    """

    def run(name, **given):
        notebook, unmeasured = labs_in(LABS)[name], set()
        names = {**notebook.defaults, **given, "verified": (verified := [])}
        with monkeypatch.context() as patch:
            patch.setattr("labkit.lab.Lab.verify", lambda _, *subjects, **__: verified.extend(subjects))
            for statement in notebook.measuring:
                defines = isinstance(statement.node, ast.FunctionDef | ast.ClassDef)
                if not defines and (statement.first_arguments("measure") or statement.reads & unmeasured):
                    unmeasured |= statement.writes - given.keys()
                else:
                    exec(compile(ast.Module([statement.node], []), name, "exec"), names)
        return names

    return run
