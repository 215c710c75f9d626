"""Choosing a card and trying other numbers, through the widgets' own values."""

import html
import json
import re
from contextlib import nullcontext

import pytest

from labkit.decode.model import SHAPES, config_json
from labkit.errors import LabkitError, UsageError
from labkit.lab.your_budget import your_turn
from tests.conftest import OTHER_CARD, snapshot
from tests.lab.toy import CLAIM, FINISH, MEASURE, OPEN, PARAMETERS

SHARE = 'lab.claim("share", f"Of {step_us:g} µs", 100 * us / step_us, "%")'
WRITES = 'open("mine.txt", "w").write(str(step_us * us))'
CELLS = OPEN, MEASURE, CLAIM, SHARE, WRITES, FINISH


class Panel:
    """Stands for the notebook's page: the controls, and the output that they redraw."""

    def show_controls(self, widget):
        rows = (row.children for row in widget.children)
        self._inputs = {label.value: control for label, control, _ in rows}

    def display(self, output):
        self._shown = output.data

    update = display

    def set(self, name, value):
        self._inputs[name].value = value
        return self.text

    @property
    def text(self):
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", self._shown)).split())

    @property
    def pictures(self):
        return re.findall('src="data:image/png;base64,([^"]*)"', self._shown)


@pytest.fixture
def panel(monkeypatch):
    panel = Panel()
    monkeypatch.setattr("labkit.lab.controls.display", panel.show_controls)
    monkeypatch.setattr("labkit.lab.controls.DisplayHandle", lambda: panel)
    return panel


@pytest.fixture
def opened(project, toy, panel, monkeypatch):
    """Records 10 µs on one card and 20 on another, and then runs the cells as a person would."""
    toy.write(*CELLS)
    toy.measure(10.0)
    toy.measure(20.0, **OTHER_CARD)
    monkeypatch.chdir(project.labs)
    monkeypatch.setattr("labkit.lab.settings.in_notebook", lambda: True)
    for name in ("shorten_errors", "after_each_cell"):
        monkeypatch.setattr(f"labkit.lab.lab.{name}", lambda *_: None)
    monkeypatch.setattr("labkit.lab.experiments.Live._progress", lambda *_: nullcontext(lambda: None))

    def run(*first, live=False):
        toy.has_driver = live
        toy.run(PARAMETERS, *first, *CELLS)
        return panel

    return run


def test_a_control_redraws_the_answer_and_changes_nothing_else(project, toy, opened):
    panel = opened()
    before = snapshot(project.root)
    assert "Of 100 µs 10%" in panel.text and "controls redraw" in toy.top
    assert "Of 50 µs 20%" in panel.set("step_us", "50")
    assert panel.text.startswith("With step_us = 50, recorded_card = test-100:")
    assert "Of 50 µs 40%" in panel.set("recorded_card", "test-200") and "Test 100" not in panel.text
    assert "Of 50 µs 20% 40%" in panel.set("recorded_card", "all, side by side")
    assert (snapshot(project.root), toy.names["step_us"]) == (before, 100.0)


@pytest.mark.parametrize(("value", "cause"), [("0", "must be from 1 to 1e7"), ("<b>fast", "not '<b>fast'")])
def test_a_refused_value_leaves_no_old_figure(opened, value, cause):
    panel = opened()
    assert cause in panel.set("step_us", value) and "%" not in panel.text
    assert "Of 200 µs 5%" in panel.set("step_us", "200")


def test_controls_refuse_once_a_parameter_of_the_notebook_has_changed(toy, opened):
    panel = opened()
    toy.run("size = 128")
    assert "size is now 128" in panel.set("step_us", "50") and "%" not in panel.text


def test_controls_refuse_while_the_saved_cells_are_not_those_that_ran(toy, opened):
    panel = opened()
    toy.write(*(cell.replace("100 * us", "200 * us") for cell in CELLS))
    assert "as it is saved gives another answer" in panel.set("step_us", "50") and "%" not in panel.text
    toy.write(*CELLS)
    assert "Of 25 µs 40%" in panel.set("step_us", "25")


def test_a_live_run_is_redrawn_from_its_own_tables_and_not_measured_again(toy, opened):
    toy.us = 5.0
    panel = opened(live=True)
    toy.us = 999.0
    assert "Of 50 µs 10%" in panel.set("step_us", "50") and "Measured live on" in panel.text
    assert "Of 50 µs 10% 20% 40%" in panel.set("recorded_card", "all, side by side")


def test_the_notebook_chooses_its_card_even_where_there_is_a_driver(toy, opened):
    opened('recorded_card = "200"', live=True)
    assert "REPLAY, not measured here: recorded on NVIDIA Test 200" in toy.top
    toy.run('recorded_card = "100"')
    with pytest.raises(UsageError, match="recorded_card is now '100'"):
        toy.run(CLAIM)
    with pytest.raises(LabkitError, match="Choose from: test-100, test-200"):
        opened('recorded_card = "h300"')
    with pytest.raises(UsageError, match="text in quotes"):
        opened("recorded_card = 200")


def test_a_run_measures_whatever_card_was_left_in_the_notebook(project, toy):
    toy.write(parameters=PARAMETERS + '    recorded_card = "h200"')
    toy.measure(10.0)
    assert (
        project.headlines()["demo"]["gpu"] == "NVIDIA Test 100" and not (project.results / "custom").exists()
    )


def test_the_budget_is_redrawn_and_a_bad_model_leaves_no_old_picture(project, labkit, panel, monkeypatch):
    monkeypatch.setattr("labkit.lab.your_budget.is_watched", lambda: True)
    monkeypatch.setattr("labkit.lab.your_budget.shorten_errors", lambda: None)
    your_turn("8b", "h100-80gb-hbm3", "fp8", cached=5000, prompt=512, reply=40)
    first = panel.pictures
    assert "vLLM took" in panel.text and len(first) == 1
    assert "8b shape in fp8" in panel.text and "Ours has drafts and vLLM has none" in panel.text

    (project.root / "config.json").write_text(json.dumps(config_json(SHAPES["0.6b"])))
    command = labkit("budget", project.root, "--weights", "fp8", "--cached", 5000, "--prompt", 512, "--json")
    figures = json.loads(command.out)["sentence"].partition(" reads ")[2]
    assert figures and figures in panel.set("model", str(project.root))
    assert panel.pictures != first
    assert "only a floor" in panel.set("card", "L4")
    assert "must be from 1" in panel.set("reply", "0") and not panel.pictures
