"""For every lab and parameter: after a change, a cell that is run alone never shows an old figure."""

import json
from contextlib import suppress

import pytest

from labkit.errors import UsageError
from labkit.notebook.document import labs_in
from labkit.records.lookup import NotRecorded
from tests.labs.cells import Reader, replays
from tests.on_card import LABS


@pytest.fixture(autouse=True)
def replaying(monkeypatch):
    monkeypatch.setenv("LABKIT_RUN", json.dumps({"live": False}))


@pytest.mark.parametrize("lab", labs_in(LABS))
def test_a_changed_parameter_is_refused_until_the_cells_that_it_reaches_have_run(
    in_labs, monkeypatch, tmp_path, lab
):
    record = next(LABS.parent.glob(f"results/h100*/{lab}/record.json"))
    if not replays(record):
        pytest.skip("its record is of an earlier revision")
    reader = Reader(lab, in_labs)
    for name in reader.notebook.parameters:
        with reader.undone():
            reader.names[name] = reader.another_value(name, tmp_path)
            assert reader.figures_shown(measuring=True) == [], name
            with suppress(NotRecorded):
                reader.run(reader.opening)
            assert reader.figures_shown() == [], name
        with (
            reader.undone(),
            monkeypatch.context() as patch,
        ):  # a named record opens with any value, as a card does
            patch.setenv("LABKIT_RUN", json.dumps({"live": False, "record": str(record)}))
            reader.names[name] = reader.another_value(name, tmp_path)
            reader.run(reader.opening)
            assert reader.figures_shown() == [], name


def test_the_check_sees_figures_where_nothing_has_changed(in_labs):
    assert len(Reader("trie_mask", in_labs, until="headline=True").figures_shown()) == 2  # a plot, and claims


@pytest.mark.parametrize("value", [0, -5, "150"])
def test_a_bad_step_time_gets_the_command_lines_message_at_once(in_labs, labkit, value):
    notebook = labs_in(LABS)["graph_loop"]
    with pytest.raises(UsageError, match=r"^step_time_us (must be from|takes a value)") as refusal:
        exec(
            'from labkit.lab import Lab\nLab("graph_loop", globals())',
            notebook.defaults | {"step_time_us": value},
        )
    assert (
        isinstance(value, str)
        or str(refusal.value)[:30] in labkit("run", "graph_loop", "-p", "step_time_us", value).err
    )
