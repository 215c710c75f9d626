"""A toy lab on a made-up card, whose cells run in this process. The Lab, runner and records are real."""

import html
import itertools
import json
import re
from contextlib import chdir
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest

from labkit.errors import Unsupported
from labkit.notebook.document import Notebook
from labkit.runner.execute import LabFailed
from tests.conftest import CARD

PARAMETERS = """
    size = 64  # elements (1 to 4096)
    step_us = 100.0  # the reader's own step (1 to 1e7)
"""
OPEN = """
    import pandas as pd

    from labkit.lab import Lab
    from labkit.measure import Estimate

    lab = Lab("demo", globals())
"""
MEASURE = """
    def timings(gpu):
        return pd.DataFrame({"us": [gpu.us * size / 64] * 3})

    samples = lab.measure(timings)
"""
CLAIM = """
    us = samples["us"].mean()
    cost = Estimate(us, us - 0.01, us + 0.01)
    lab.claim("cost", f"The cost of {size}", cost, "µs", headline=True, better="lower")
"""
FINISH = "lab.finish()"
CELLS = (OPEN, "## Timing", MEASURE, "## The answer", CLAIM, FINISH)


class Toy:
    """An experiment reads `gpu.us`. `shown` is the text of each output, and `top` that under the Lab."""

    def __init__(self, project, labkit, monkeypatch):
        self.project, self._labkit, self._patch = project, labkit, monkeypatch
        self.card, self.us, self.conditions, self.has_driver = CARD, 10.0, [], True
        self.names, self.shown, self.top = {}, [], ""

    def write(self, *cells, name="demo", parameters=PARAMETERS):
        cells = (cell.replace('Lab("demo"', f'Lab("{name}"') for cell in cells or CELLS)
        return self.project.lab(name, *cells, parameters=parameters)

    def measure(self, us, *args, conditions=(), **card):
        """A live `labkit run` on a card whose experiment takes `us`. Gives what was printed."""
        self.us, self.card, self.conditions = us, {**CARD, **card}, list(conditions)
        outcome = self._labkit("run", "--live", *args)
        assert outcome.code == 0, outcome
        return outcome.out

    def run(self, *cells):
        """As in JupyterLab, where the names outlive a cell."""
        with chdir(self.project.labs):
            for cell in (cell for cell in cells if not cell.startswith("#")):
                exec(re.sub(r"(?m)^    ", "", cell), self.names)

    def execute(self, notebook, output, parameters, settings, timeout, on_section):
        names = {}
        output.write_bytes(notebook.path.read_bytes())
        with self._patch.context() as patch, chdir(notebook.path.parent):
            patch.setenv("LABKIT_RUN", json.dumps(settings))
            try:
                for cell in (cell for cell in Notebook(notebook.path).cells if cell["code"]):
                    exec(cell["text"], names)
                    names |= parameters if "parameters" in cell["tags"] else {}
            except Unsupported:
                pass
            except Exception as error:
                raise LabFailed(f"{type(error).__name__}: {error}") from error


def _text(shown):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", shown.data)).split())


@pytest.fixture
def toy(project, labkit, monkeypatch):
    toy, minutes = Toy(project, labkit, monkeypatch), itertools.count()

    def experiment(step, device, advance):
        return step(SimpleNamespace(us=toy.us)), {"conditions": toy.conditions}

    def show_on_top(shown):
        toy.top = _text(shown)

    # A run is known by its second, and these take less than one.
    clock = SimpleNamespace(now=lambda zone: datetime(2026, 3, 1) + timedelta(minutes=next(minutes)))
    for name, value in {
        "records.record.datetime": clock,
        "runner.plan.ask_card": lambda device: toy.card,
        "runner.run.execute": toy.execute,
        "lab.settings.driver_installed": lambda: toy.has_driver,
        "lab.experiments.open_card": lambda device: None,
        "lab.experiments.facts": lambda card: toy.card,
        "lab.experiments.run_experiment": experiment,
        "lab.lab.display": lambda shown: toy.shown.append(_text(shown)),
        "lab.lab.DisplayHandle": lambda: SimpleNamespace(display=show_on_top, update=show_on_top),
    }.items():
        monkeypatch.setattr(f"labkit.{name}", value)
    toy.write()
    return toy
