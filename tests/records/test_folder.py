"""The results folder loses no good record and shows no old number as new, whatever goes wrong."""

import errno
import itertools
import os
import threading

import pytest

from labkit.errors import LabkitError
from labkit.records import folder
from labkit.records.lookup import NotRecorded, recorded
from labkit.records.record import Record, failure
from labkit.records.store import custom_folder, store
from tests.conftest import CARD, OTHER_CARD, make_record, snapshot
from tests.crashes import crashes_while_storing


@pytest.fixture
def results(tmp_path):
    store(tmp_path / "results", make_record(1.0))
    return tmp_path / "results"


def shown(results):
    return folder.latest(results / "test-100")["demo"].headline


def test_a_new_record_replaces_the_old_one_whole_and_leaves_other_cards_alone(results):
    store(results, make_record(5.0, card=OTHER_CARD))
    longer = make_record(3.0)
    longer.add_table("dropped", longer.table("timings"))
    store(results, longer)
    store(results, make_record(2.0))
    assert shown(results).measured == 2
    assert sorted(snapshot(results)) == [
        f"test-{card}/demo/{name}" for card in (100, 200) for name in ("record.json", "timings.csv")
    ]


def test_what_a_user_has_put_beside_a_record_stays(results):
    (notes := results / "test-100/demo/notes.csv").write_text("mine")
    store(results, make_record(2.0))
    assert notes.read_text() == "mine"


def test_a_failure_hides_the_good_record_without_destroying_it_until_the_next_success(results):
    store(results, failure("demo", CARD, "it hung"))
    assert (shown(results).measured, shown(results).note) == (None, "it hung")
    assert recorded(results, "demo", {}).headline.measured == 1
    store(results, make_record(2.0))
    assert shown(results).measured == 2


def test_a_crash_at_any_rename_leaves_a_whole_record_and_the_next_run_tidies_up(results, tmp_path):
    crashes = crashes_while_storing(results, make_record(2.0), tmp_path)
    assert any(not (crash / "test-100/demo").exists() for crash in crashes)  # between the two renames
    assert [shown(crash).measured for crash in crashes] == [1] * (len(crashes) - 1) + [2]
    for crash in crashes:
        survivor = shown(crash).measured
        store(crash, failure("demo", CARD, "it hung"))
        assert recorded(crash, "demo", {}).headline.measured == survivor
        assert [path.name for path in (crash / "test-100").iterdir()] == ["demo"]


@pytest.mark.parametrize("writes_that_fit", [0, 1])
def test_a_full_disk_changes_nothing_and_is_named(results, monkeypatch, writes_that_fit):
    before, writes = snapshot(results), itertools.count()

    def fsync(handle):
        if next(writes) >= writes_that_fit:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(LabkitError, match="No space left"):
        store(results, make_record(2.0))
    assert snapshot(results) == before


def test_writers_take_turns(results):
    errors = []

    def write(value):
        try:
            for _ in range(10):
                store(results, make_record(value))
        except LabkitError as error:
            errors.append(error)

    writers = [threading.Thread(target=write, args=(value,)) for value in (2.0, 3.0, 4.0)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert not errors
    assert Record.read(results / "test-100/demo/record.json").headline.measured in (2, 3, 4)


def test_a_damaged_record_is_a_failed_row_beside_the_good_ones(project, results, labkit):
    store(results, make_record(7.0, lab="sound"))
    (results / "test-100/demo/timings.csv").write_text("us\n0.1\n")
    labkit("report", "--results", results)
    damaged, sound = project.headlines().values()
    assert (damaged["verdict"], damaged["measured"], sound["measured"]) == ("failed", "", "7")
    assert damaged["note"].startswith("test-100/demo/timings.csv is damaged")


def test_a_replay_finds_only_the_card_and_parameters_asked_for(tmp_path):
    store(tmp_path, make_record(1.0, parameters={"size": 1}))
    store(tmp_path, make_record(2.0, parameters={"size": 1}, card=OTHER_CARD))
    store(custom_folder(tmp_path, "demo", {"size": 8}), make_record(3.0, parameters={"size": 8}))
    found = [recorded(tmp_path, "demo", {"size": n}, card) for n, card in ((1, ""), (1, "200"), (8, ""))]
    assert [record.headline.measured for record in found] == [1, 2, 3]
    with pytest.raises(NotRecorded, match=r"size = 8 \(recorded: 1\)"):
        recorded(tmp_path, "demo", {"size": 8}, "200")
    with pytest.raises(LabkitError, match="no record of demo for a card named like 'h300'"):
        recorded(tmp_path, "demo", {"size": 1}, "h300")
