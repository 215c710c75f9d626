"""Every row of the last release is still found under its lab and id, though some labs have been split."""

from pathlib import Path

import pytest

from labkit.gate.compare import compare
from labkit.notebook import places
from labkit.records.entries import entries
from labkit.records.lookup import figures_of, recorded, results_to_replay
from labkit.records.record import failure
from labkit.records.store import store
from labkit.records.table import as_csv
from labkit.runner.plan import jobs
from tests.conftest import CARD, CHECKOUT, make_record, read_rows, timed

PARAGRAPHS = Path(__file__).with_name("claims.txt").read_text().split("\n\n")
RELEASED = {lab: set(ids) for lab, *ids in map(str.split, PARAGRAPHS)}


def lost(path, labs):
    found = {(row["lab"], row["claim"]) for row in read_rows(path)}
    return {(lab, claim) for lab in labs for claim in RELEASED[lab]} - found


def test_the_committed_records_give_every_released_row(project):
    (path := project.root / "all.csv").write_text(as_csv(entries(CHECKOUT / "results")))
    assert not lost(path, RELEASED)


def test_a_replay_of_a_lab_that_was_split_gives_every_released_row(project, labkit, monkeypatch):
    monkeypatch.setenv("LABKIT_NO_FIGURES", "1")
    outcome = labkit("run", "trie_mask", "--replay", "-p", "hidden_size", "1024")
    assert outcome.code == 0, outcome.out
    assert not lost(project.last_run / "results.csv", ["trie_mask"])
    assert list(project.headlines(project.last_run)) == ["trie_mask", "constant_cache", "sampler"]


@pytest.mark.parametrize(("own", "expected"), [(None, 1), ("cost", 1), ("full_head_time", 2)])
@pytest.mark.parametrize("shipped_as", ["trie_mask", "sampler"])
def test_a_split_lab_replays_the_projects_samples_or_else_the_shipped(
    project, monkeypatch, shipped_as, own, expected
):
    monkeypatch.setattr(places, "_PACKAGE", project.root / "site")
    store(project.root / "site/shipped/results", make_record(timed(1, id="full_head_time"), lab=shipped_as))
    if own:
        store(project.results, make_record(timed(2, id=own), lab="trie_mask"))
    assert (
        recorded(results_to_replay(project.results, "sampler"), "sampler", {}).headline.measured == expected
    )


def test_a_parameter_follows_its_rows_and_the_family_shares_one_custom_folder(project):
    planned = jobs(["trie_mask"], [("hidden_size", "512")])
    overrides = {job.notebook.name: job.overrides for job in planned}
    assert overrides == {"trie_mask": {}, "constant_cache": {}, "sampler": {"hidden_size": 512}}
    (folder,) = {job.custom for job in planned}
    assert folder.name.startswith("trie_mask-")
    assert [job.notebook.name for job in jobs(["trie_mask"], [], only=True)] == ["trie_mask"]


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
    whole = make_record(timed(1), timed(100, id="full_head_time", headline=False), lab="trie_mask")
    store(tmp_path / "old", whole)
    store(tmp_path / "new", make_record(timed(1), lab="trie_mask"))
    store(tmp_path / "new", split_off)
    found = compare(tmp_path / "old", tmp_path / "new")
    assert [(f.lab, f.base.id, (f.judgement.outcome, f.judgement.trips)) for f in found] == [
        ("sampler", "full_head_time", outcome),
        ("trie_mask", "cost", ("same", False)),
    ]


def test_the_table_and_recall_give_a_moved_row_under_both_names(project, labkit):
    store(project.results, make_record(timed(1), lab="trie_mask"))
    own = timed(3, id="newer", headline=False)
    store(project.results, make_record(timed(2, id="full_head_time"), own, lab="sampler"))
    labkit("report")
    rows = read_rows(project.results / "results.csv")
    assert [(row["lab"], row["claim"], row["headline"], row["moved_to"]) for row in rows] == [
        ("sampler", "full_head_time", "true", ""),
        ("sampler", "newer", "false", ""),
        ("trie_mask", "cost", "true", ""),
        ("trie_mask", "full_head_time", "false", "sampler"),
    ]
    assert figures_of(project.results / "test-100", "trie_mask") == {"cost": 1, "full_head_time": 2}
