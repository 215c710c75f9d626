"""A record from before its lab was split shows each row once, under the lab that measures it today."""

import json
import shutil
from pathlib import Path

import pytest

from labkit.gate.compare import compare
from labkit.records.folder import latest
from labkit.records.history import History
from labkit.records.record import failure
from labkit.records.store import store
from tests.conftest import CARD, CHECKOUT, make_record, read_rows, snapshot, timed

BEFORE_SPLIT = Path(__file__).parent / "before_split"
STORED = json.loads((BEFORE_SPLIT / "h200/hash_probe/record.json").read_bytes())


def whole_record():
    return make_record(timed(1), timed(100, id="full_head_time", headline=False), lab="trie_mask")


def test_every_row_is_reported_once_and_under_todays_lab(project, labkit):
    today = json.loads((Path(__file__).parent / "format_3/h200/fetch_size/record.json").read_bytes())
    moved = {claim["id"] for claim in today["claims"]}
    shutil.copytree(BEFORE_SPLIT, project.results)
    assert labkit("report").code == 0
    rows = read_rows(project.results / "results.csv")
    assert sorted((row["claim"], row["lab"]) for row in rows) == sorted(
        (claim["id"], "fetch_size" if claim["id"] in moved else "hash_probe") for claim in STORED["claims"]
    )
    assert project.headlines()["fetch_size"]["claim"] == "fetch_with_hint_default"
    assert sum(row["headline"] == "true" for row in rows) == 2


def test_each_decision_goes_with_its_row():
    records = latest(BEFORE_SPLIT / "h200").values()
    decided = [decision.figures(record.claims)[0].id for record in records for decision in record.decisions]
    assert sorted(decided) == sorted(decision["claim"] for decision in STORED["decisions"]) != []


def test_reanalysing_leaves_such_a_record_whole(project, labkit):
    shutil.copytree(BEFORE_SPLIT, project.results)
    outcome = labkit("reanalyse", next(CHECKOUT.glob("labs/*_hash_probe.ipynb")))
    assert outcome.code == 0 and "left as it is" in outcome.out
    assert snapshot(project.results / "h200") == snapshot(BEFORE_SPLIT / "h200")


@pytest.mark.parametrize(
    ("split_off", "outcome"),
    [
        (make_record(timed(100, id="full_head_time"), lab="sampler"), ("same", False)),
        (make_record(timed(120, id="full_head_time"), lab="sampler"), ("worse", True)),
        (failure("sampler", CARD, "it hung"), ("missing", True)),
    ],
    ids=["same", "worse", "failed"],
)
def test_compare_pairs_an_old_row_with_the_lab_that_has_it_now(tmp_path, split_off, outcome):
    store(tmp_path / "old", whole_record())
    store(tmp_path / "new", make_record(timed(1), lab="trie_mask"))
    store(tmp_path / "new", split_off)
    found = compare(tmp_path / "old", tmp_path / "new")
    assert [(f.lab, f.base.id, (f.judgement.outcome, f.judgement.trips)) for f in found] == [
        ("sampler", "full_head_time", outcome),
        ("trie_mask", "cost", ("same", False)),
    ]


def test_the_new_labs_own_record_wins_and_inherits_the_rows_history(project):
    store(project.results, whole_record())
    later = make_record(timed(101, id="full_head_time"), lab="sampler", recorded_at="2026-02-01T00:00:00Z")
    store(project.results, later)
    card = project.results / "test-100"
    rows = [(lab, claim.measured) for lab, record in latest(card).items() for claim in record.claims]
    assert rows == [("sampler", 101), ("trie_mask", 1)]
    runs = History.read(card).of("sampler", "full_head_time")
    assert [run.figures for run in runs] == [{"full_head_time": 100}, {"full_head_time": 101}]
