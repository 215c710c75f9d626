"""Results stored by a release open whole in every later one. The folders here are never regenerated."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from labkit.records.effect import NO_EFFECT
from labkit.records.entries import entries
from labkit.records.folder import latest
from labkit.records.history import History
from labkit.records.record import Record
from tests.conftest import read_rows

CARD = Path(__file__).parent / "format_1/h200"


def test_a_format_1_record_opens_with_every_claim_and_sample():
    stored = json.loads((CARD / "timers/record.json").read_text(encoding="utf-8"))
    record = latest(CARD)["timers"]
    assert [(c.id, c.measured, c.low, c.high) for c in record.claims] == [
        (c["id"], c["measured"], c.get("low"), c.get("high")) for c in stored["claims"]
    ]
    for step in stored["steps"]:
        rows = read_rows(CARD / f"timers/{step}.csv")
        assert record.table(step).shape == (len(rows), len(rows[0]))


@pytest.mark.parametrize("card", [CARD, Path(__file__).parent / "format_3/h100-80gb-hbm3"], ids=["1", "3"])
def test_every_run_of_a_released_spread_opens_and_can_be_copied_into_the_history(project, labkit, card):
    def figures(history):
        return {
            (r.recorded_at, r.unit, r.fingerprint, *each) for r in history.runs for each in r.figures.items()
        }

    expected = {
        (run["recorded_at"], run["unit"], (stored | run)["fingerprint"], id, values[at])
        for stored in json.loads((card / "spread.json").read_text())["labs"].values()
        for at, run in enumerate(stored["runs"])
        for id, values in stored["values"].items()
        if values[at] is not None
    }
    assert figures(History.read(card)) == expected and len(expected) > 50
    shutil.copytree(card, copy := project.results / card.name)
    before = [e.record.claims for e in entries(project.results)]
    assert labkit("spread", "results").code == 0
    (copy / "spread.json").unlink()
    assert figures(History.read(copy)) >= expected
    assert [e.record.claims for e in entries(project.results)] == before


def test_a_released_spread_is_quoted():
    stored = json.loads((CARD / "spread.json").read_text())["labs"]["timers"]
    low, median, high = sorted(stored["values"]["floor_graph"])
    (found,) = entries(CARD.parent)
    seen = next(claim.seen for claim in found.record.claims if claim.id == "floor_graph")
    assert (seen.low, seen.median, seen.high, seen.runs, seen.cards) == (low, median, high, 3, 1)


def test_a_format_3_record_opens_with_its_text_and_its_failed_controls():
    path = Path(__file__).parent / "format_3/h200/fetch_size/record.json"
    stored, record = json.loads(path.read_bytes()), Record.read(path)
    assert record.summary == stored["summary"] != []
    notes = ["; ".join(filter(None, ["" if c.measurable else NO_EFFECT, c.note])) for c in record.claims]
    assert notes == [claim.get("note", "") for claim in stored["claims"]] and NO_EFFECT in "".join(notes)


@pytest.mark.parametrize("format", [1, 2, 3])
def test_a_released_folder_is_reported_and_gated(project, labkit, format):
    shutil.copytree(Path(__file__).parent / f"format_{format}", project.results)
    stored = [json.loads(path.read_bytes()) for path in sorted(project.results.rglob("record.json"))]
    assert {record["format"] for record in stored} == {format} and labkit("report").code == 0
    rows = read_rows(project.results / "results.csv")
    assert [row["claim"] for row in rows] == [claim["id"] for record in stored for claim in record["claims"]]
    assert labkit("compare", "results", "results").code == 0


def test_a_format_2_record_opens_with_its_decisions():
    card = Path(__file__).parent / "format_2/h200"
    stored = json.loads((card / "tree_mask/record.json").read_text(encoding="utf-8"))
    record = latest(card)["tree_mask"]
    assert [claim.measured for claim in record.claims] == [claim["measured"] for claim in stored["claims"]]
    assert [asdict(decision) for decision in record.decisions] == stored["decisions"] != []
    assert set(record.samples) == set(stored["steps"])


@pytest.mark.parametrize("more", ["", ",runs,run_low,run_high,run_median,run_cards,moved_to"])
def test_the_tables_of_an_earlier_release_are_renewed(project, labkit, more):
    header = (
        "lab,claim,headline,statement,unit,documented,documented_as,source,prior,prior_source,driver_reported,"
        "measured,ci_low,ci_high,verdict,gpu,driver,recorded_at,stale,note,flags,method,clock,better,tolerance,card"
    )
    shutil.copytree(CARD.parent, project.results)
    (project.results / "results.csv").write_text(f"{header}{more}\n")
    (project.results / "README.md").write_text(
        "# Results\n\nGenerated from the records in this folder; do not edit."
    )
    assert labkit("report").code == 0
    text = (project.results / "results.csv").read_text()
    assert text.startswith(f"{header},") and "floor_graph" in text and "moved_to" not in text
