"""`labkit forget`, on histories whose runs are a day apart."""

import time

import pytest

from labkit.gate.carry import remember
from labkit.records.history import History
from labkit.records.moved import MOVED
from labkit.records.store import store
from tests.conftest import CARD, OTHER_CARD, make_record, timed


def record_daily(project, rows, lab="demo", card=CARD, first=1):
    """Each row is one run's claims, recorded at noon on a day of February."""
    for day, claims in enumerate(rows, first):
        record = make_record(*claims, lab=lab, card=card, recorded_at=f"2026-02-{day:02}T12:00:00Z")
        remember(folder := store(project.results, record).parent, lab)
    return folder


def costs(card, lab="demo", claim="cost"):
    return [run.figures[claim] for run in History.read(card).of(lab, claim)]


def files(project):
    return {path: path.read_bytes() for path in project.results.rglob("*") if path.is_file()}


@pytest.fixture
def card(project):
    return record_daily(project, [[timed(us)] for us in (103, 100, 99, 101)])


@pytest.fixture
def far_from_greenwich(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "NZST-12")
        time.tzset()
        yield
    time.tzset()


def test_the_table_quotes_only_the_later_runs_and_the_next_run_brings_none_back(project, card, labkit):
    assert labkit("report").code == 0 and project.headlines()["demo"]["run_high"] == "103"
    record = (card / "demo/record.json").read_bytes()
    code, out, _ = labkit("forget", "demo", "--before", "2026-02-02")
    assert code == 0 and "2026-02-01T12:00:00Z" in out
    assert [project.headlines()["demo"][name] for name in ("runs", "run_high")] == ["3", "101"]
    assert (card / "demo/record.json").read_bytes() == record
    record_daily(project, [[timed(100.5)]], first=5)
    assert costs(card) == [100, 99, 101, 100.5]


@pytest.mark.usefixtures("far_from_greenwich")
@pytest.mark.parametrize(
    ("before", "left"),
    [
        ("2026-01-01", [103, 100, 99, 101]),
        ("2026-02-02T12:00:00Z", [100, 99, 101]),
        ("2026-02-02 12:01", [99, 101]),
        ("2026-02-02T13:30+02:00", [100, 99, 101]),
        ("2026-03-01", [101]),  # the stored record's own run
    ],
)
def test_where_the_history_ends(card, labkit, before, left):
    assert labkit("forget", "demo", "--before", before).code == 0
    assert costs(card) == left


def test_every_card_forgets_and_no_other_lab_does(project, card, labkit):
    second = record_daily(project, [[timed(us)] for us in (50, 51, 52)], card=OTHER_CARD)
    record_daily(project, [[timed(us)] for us in (7, 8, 9)], lab="other")
    assert labkit("forget", "demo", "--before", "2026-02-02").code == 0
    assert (costs(card), costs(second), costs(card, "other")) == ([100, 99, 101], [51, 52], [7, 8, 9])


def test_a_named_card_forgets_alone(project, card, labkit):
    longer = record_daily(project, [[timed(50)], [timed(51)]], card={**CARD, "gpu": "NVIDIA Test 1000"})
    assert labkit("forget", "demo", "--before", "2026-02-02", "--card", "Test-100").code == 0
    assert (costs(card), costs(longer)) == ([100, 99, 101], [50, 51])


@pytest.mark.parametrize(
    ("lab", "moved", "stayed"), [("part", [100], [5, 5]), ("demo", [100, 100, 100], [5])]
)
def test_a_moved_row_goes_with_the_lab_that_measures_it_now(project, labkit, monkeypatch, lab, moved, stayed):
    steady = timed(5, id="steady", headline=False)
    record_daily(project, [[timed(100), steady], [timed(100)]])
    monkeypatch.setitem(MOVED, "part", ("demo", "cost"))
    record_daily(project, [[timed(100)]], lab="part", first=3)
    card = record_daily(project, [[timed(5, id="steady")]], first=4)
    assert labkit("forget", lab, "--before", "2026-02-03").code == 0
    assert (costs(card, "part"), costs(card, claim="steady")) == (moved, stayed)


@pytest.mark.usefixtures("card")
@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("demo dmeo --before 2026-02-03", "no run history of dmeo"),
        ("labs/01_demo.ipynb --before 2026-02-03", "The labs that have one: demo."),
        ("demo --before 03/02/2026", "must look like"),
        ("demo --before 2999-01-01", "in the future"),
        ("demo", "--before"),
        ("demo --before 2026-02-03 --card test", "Its cards: test-100."),
        ("demo --before 2026-02-03 --card=", "has no card ''"),
        ("demo --before 2026-02-03 --results results/nowhere", "holds no records"),
    ],
)
def test_a_wrong_call_changes_nothing(project, labkit, args, message):
    before = files(project)
    code, _, err = labkit("forget", *args.split())
    assert (code, files(project)) == (2, before) and message in err


@pytest.mark.parametrize("command", ["forget demo --before 2026-02-03", "report", "reanalyse"])
def test_a_cards_folder_is_not_taken_for_an_empty_results_folder(project, card, labkit, command):
    before = files(project)
    code, _, err = labkit(*command.split(), "--results", str(card))
    assert (code, files(project)) == (2, before) and "is one card's folder" in err


def test_a_runs_folder_is_not_called_a_cards(card, labkit):
    (card / "01_demo.ipynb").touch()  # a run keeps its notebooks beside its records
    code, _, err = labkit("reanalyse", "--results", str(card))
    assert code == 2 and "holds no records" in err


@pytest.mark.parametrize("damaged", [0, 1])
def test_one_damaged_history_stops_it_for_every_card(project, card, labkit, damaged):
    second = record_daily(project, [[timed(50)], [timed(51)]], card=OTHER_CARD)
    ((card, second)[damaged] / "spread.json").write_text("<<<<<<< HEAD")
    before = files(project)
    code, _, err = labkit("forget", "demo", "--before", "2026-02-02")
    assert (code, files(project)) == (1, before) and "is damaged" in err
