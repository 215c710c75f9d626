"""A real lab worked cell by cell in this process, as a person would in JupyterLab."""

import json
import re
import shutil
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from labkit.errors import LabkitError
from labkit.notebook.document import labs_in
from labkit.records.record import RECORD, Record
from tests.on_card import LABS


def replays(record):
    """Tells whether a record is of the lab's revision, and has each experiment that the H100's has."""
    name, stored = record.parent.name, Record.read(record)
    newest = Record.read(LABS.parent / "results/h100-80gb-hbm3" / name / RECORD)
    return stored.revision == labs_in(LABS)[name].revision and stored.steps.keys() >= newest.steps.keys()


@contextmanager
def lifted(name, labs):
    """Works in the folder `labs`, which gets only the lab's notebook, its own folder and `common/`."""
    if not labs.exists():
        for folder in (name, "common"):
            shutil.copytree(LABS / folder, labs / folder)
        shutil.copy(labs_in(LABS)[name].path, labs)
    packages = {path.parent.name for path in LABS.glob("*/__init__.py")}

    def forget_modules():
        loaded = [module for module in sys.modules if module.partition(".")[0] in packages]
        return {module: sys.modules.pop(module) for module in loaded}

    originals = forget_modules()
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(labs)
            patch.setattr(sys, "path", [str(labs), *(entry for entry in sys.path if entry != str(LABS))])
            yield
    finally:
        forget_modules()
        sys.modules.update(originals)


class Reader:
    """Runs the cells of a notebook in the current folder."""

    def __init__(self, name, shown, until="lab.finish()"):
        self.notebook, self.shown = labs_in(Path.cwd())[name], shown
        cells = [cell["text"] for cell in self.notebook.cells if cell["code"]]
        self.parameters, self.opening, *self.cells = cells[
            : [until in cell for cell in cells].index(True) + 1
        ]
        self.names = {}
        for cell in (self.parameters, self.opening, *self.cells):
            self.run(cell)

    def run(self, cell):
        try:
            exec(compile(cell, self.notebook.name, "exec"), self.names)
        finally:
            self.shown += [n for n in plt.get_fignums() if any(ax.has_data() for ax in plt.figure(n).axes)]
            plt.close("all")

    @contextmanager
    def undone(self):
        """Afterwards the names and the Lab are as they were. A Lab watches this very dictionary."""
        names, state = dict(self.names), dict(vars(lab := self.names["lab"]))
        try:
            yield
        finally:
            self.names.clear()
            self.names |= names
            vars(lab).update(state)

    def another_value(self, name, folder):
        """One that the parameter accepts."""
        parameter = self.notebook.parameters[name]
        default = parameter.default
        if isinstance(default, str):
            (folder / "tools.txt").write_text("get\nput\n")
            return str(folder / "tools.txt") if parameter.takes_files else "x"
        if isinstance(default, list):
            return default[:-1] or [5]
        for value in map(type(default), (default / 2, default * 2, 2**16, default + 1)):
            with suppress(LabkitError):
                parameter.check(value)
                if value != default:
                    return value
        raise AssertionError(f"no other value for {name}")

    def figures_shown(self, measuring=False):
        """The cells that still show a claim or a plot when each is run alone. The rest must refuse."""
        showing = []
        # A cell ahead of every measurement computes from the parameters alone, and may well be right.
        first = 0 if measuring else ["lab.measure(" in cell for cell in self.cells].index(True)
        for cell in self.cells[first:]:
            if not re.search(r"claim|\bwhat\b|lab\.(show|figure|finish|decide)\(", cell):
                continue
            if not measuring and re.search(r"lab\.(measure|verify)\(", cell):
                continue
            self.shown.clear()
            try:
                with self.undone():
                    self.run(cell)
            except NameError:  # opening the Lab again has cleared what the cell uses
                pass
            except LabkitError as refusal:
                remedies = "again", "run the cell", *(f"give {name}" for name in self.notebook.parameters)
                assert any(remedy in str(refusal) for remedy in remedies), cell
            if self.shown:
                showing.append(cell)
        return showing


def replayed(name, stored, shown, outbox):
    """The reader, and the record that its analysis makes of `stored`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LABKIT_RUN", json.dumps({"live": False, "record": str(stored), "outbox": str(outbox)}))
        reader = Reader(name, shown)
    return reader, Record.read(outbox / RECORD)
