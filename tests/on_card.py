"""Tests in files named `*_on_card.py` need a card. They skip, with the reason, where there is no driver."""

import ast
import json
import os
from pathlib import Path

import pytest

from labkit.gpu import Gpu
from labkit.gpu.card import driver_installed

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
def open_lab(monkeypatch):
    """Runs a lab's own cells in this process, as far as its contracts, and returns their names.

    Measuring is skipped, so whatever the contracts need of it must be given.
    """
    monkeypatch.chdir(LABS)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr("labkit.lab.lab.display", lambda *_: None)

    def run(name, verify=True, until="lab.verify", **given):
        cells = json.loads(next(LABS.glob(f"*_{name}.ipynb")).read_text())["cells"]
        code = [s for c in cells if c["cell_type"] == "code" for s in ast.parse("".join(c["source"])).body]
        last = max(i for i, statement in enumerate(code) if until in ast.unparse(statement))
        names, timed = dict(given), set()
        for statement in code[: last + 1]:
            text = ast.unparse(statement)
            used = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
            shows = any(call in text for call in ("lab.measure", "lab.figure", "lab.show"))
            if not isinstance(statement, ast.FunctionDef | ast.ClassDef) and (shows or used & timed):
                timed |= {
                    n.id
                    for n in ast.walk(statement)
                    if isinstance(getattr(n, "ctx", 0), ast.Store) and hasattr(n, "id")
                }
            elif verify or "lab.verify" not in text:
                exec(compile(ast.Module([statement], []), name, "exec"), names)
        return names

    return run
