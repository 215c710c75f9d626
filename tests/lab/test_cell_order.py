"""Cells can run in any order, and no figure may show under parameters that it was not measured with."""

import pytest

from labkit.errors import UsageError
from labkit.lab.outdated import Outdated
from tests.lab.toy import CELLS, CLAIM, FINISH, MEASURE, OPEN, PARAMETERS


@pytest.fixture(params=["live", "replay"])
def ran(request, toy):
    """A notebook that has run to its end, of a lab that is recorded with sizes of 64 and 128."""
    toy.measure(10.0)
    toy.measure(10.0, "-p", "size", "128")
    toy.has_driver = request.param == "live"
    toy.run(PARAMETERS, *CELLS)
    assert toy.top.startswith("The cost of 64: 10.000 µs") and ("REPLAY" in toy.top) != toy.has_driver
    toy.shown.clear()
    return toy


@pytest.mark.parametrize(
    "cell", [MEASURE, CLAIM, FINISH, "lab.figure()", "lab.show(samples)", 'lab.conclude("so.")']
)
def test_a_changed_parameter_is_refused_until_the_lab_is_opened_again(ran, cell):
    with pytest.raises(Outdated, match=r"size is now 128 and was 64.*opens the Lab, which repeats timings"):
        ran.run("size = 128", cell)
    assert ran.shown == [] and ran.top.startswith("No figure is shown")


def test_after_that_the_experiment_must_run_again_too(ran):
    with pytest.raises(NameError, match="samples"):
        ran.run("size = 128", OPEN, CLAIM)
    assert ran.shown == [] and "10.0" not in ran.top and "Run them again" in ran.top
    ran.run(MEASURE, CLAIM, FINISH)
    assert ran.top.startswith("The cost of 128: 20.000 µs")


@pytest.mark.parametrize(
    "use", ["us + 1", "2 * us", "f'{us:.1f}'", "float(us)", "cost.value", "len(samples)"]
)
def test_nothing_computed_from_the_old_table_can_be_used(ran, use):
    with pytest.raises(NameError):
        ran.run("size = 128", OPEN, use)


def test_another_cards_name_never_stands_over_the_first_cards_figures(toy, monkeypatch):
    toy.measure(10.0)
    toy.measure(20.0, gpu="NVIDIA Test 200")
    toy.has_driver = False
    toy.run(PARAMETERS, *CELLS)
    monkeypatch.setenv("LABKIT_CARD", "test-200")
    with pytest.raises(NameError, match="samples"):
        toy.run(OPEN, CLAIM)
    toy.run(MEASURE, CLAIM, FINISH)
    assert toy.top.startswith("The cost of 64: 20.000 µs") and "Test 200" in toy.top


def test_nothing_reports_to_a_lab_that_has_been_opened_anew(ran):
    with pytest.raises(Outdated, match="opened anew"):
        ran.run("bound = lab.claim", OPEN, 'bound("x", "X", 1)')


@pytest.mark.parametrize(("saved", "value"), [("150", "62.5"), ('"150"', "150")])
@pytest.mark.parametrize("comment", ["", "  # the reader's own step (1 to 1e7)"])
def test_the_way_a_number_was_saved_does_not_narrow_what_may_follow(toy, labkit, saved, value, comment):
    toy.measure(10.0)
    toy.has_driver = False
    toy.write(parameters=(parameters := f"size = 64\nstep_us = {saved}{comment}"))
    toy.run(parameters, f"step_us = {value}", *CELLS)
    assert toy.top.startswith("The cost of 64: 10.000 µs")
    assert labkit("run", "--replay", "-p", "step_us", value).code == 0


def test_after_a_failed_reopening_finish_gives_no_figure_and_the_reason(toy):
    toy.measure(10.0)
    toy.has_driver = False
    toy.run(PARAMETERS, *CELLS)
    toy.shown.clear()
    with pytest.raises(UsageError, match="never recorded with size = 1000"):
        toy.run("size = 1000", OPEN)
    with pytest.raises(Outdated, match=r"No figure is shown.*never recorded with size = 1000"):
        toy.run(FINISH)
    assert toy.shown == [] and "µs" not in toy.top
    with pytest.raises(UsageError, match="cells have run with another value"):
        toy.run(PARAMETERS, FINISH)
    toy.run(*CELLS)
    assert toy.top.startswith("The cost of 64: 10.000 µs")


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("step_us = 0", "step_us must be from 1 to 1e7, not 0"),
        ("step_us = -5", "step_us must be from 1 to 1e7, not -5"),
        ("step_us = None", "step_us must be from 1 to 1e7, not None"),
        ('step_us = "150"', "step_us takes a value such as 100.0, not the text '150'"),
        ("size = 1.5", "size takes a whole number, not 1.5"),
        ("tools = 5", "tools takes text in quotes, not 5"),
    ],
)
def test_a_bad_value_is_refused_at_once_by_name(toy, cell, message):
    toy.write(parameters=(parameters := PARAMETERS + '    tools = ""  # a list (a file)'))
    toy.run(parameters, *CELLS)
    toy.shown.clear()
    for next_cell in (OPEN, FINISH):
        with pytest.raises(UsageError, match=message):
            toy.run(cell, next_cell)
    assert toy.shown == [] and "µs" not in toy.top


@pytest.mark.parametrize("value", ["0", "-5"])
def test_the_command_line_says_the_same(toy, labkit, value):
    assert f"step_us must be from 1 to 1e7, not {value}" in labkit("run", "-p", "step_us", value).err


def test_a_parameters_cell_that_lost_its_tag_replays_nothing(toy):
    toy.measure(10.0)
    toy.has_driver = False
    toy.write(PARAMETERS, *CELLS, parameters=None)
    with pytest.raises(UsageError, match=r"No cell of demo\.ipynb is tagged `parameters`"):
        toy.run("size = 128", OPEN)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ('lab.conclude("it costs [price].")', "no claim price yet"),
        ('lab.conclude("a.", "b.", "c.", "d.")', "1 to 3 sentences, not 4"),
        ('lab.claim("x", "X", 1, follows="price")', "no claim price yet"),
        ('lab.claim("x", "X", 1, documented="constant_sise")', "Did you mean constant_size"),
    ],
)
def test_what_names_something_absent_is_refused(toy, cell, message):
    with pytest.raises(UsageError, match=message):
        toy.run(PARAMETERS, OPEN, MEASURE, CLAIM, cell)
