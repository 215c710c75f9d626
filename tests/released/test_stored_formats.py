"""Results stored by a release open whole in every later one. The folders here are never regenerated."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from labkit.records.entries import entries
from labkit.records.folder import latest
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


def test_a_released_spread_is_carried_into_the_history():
    stored = json.loads((CARD / "spread.json").read_text())["labs"]["timers"]
    low, median, high = sorted(stored["values"]["floor_graph"])
    (found,) = entries(CARD.parent)
    seen = next(claim.seen for claim in found.record.claims if claim.id == "floor_graph")
    assert (seen.low, seen.median, seen.high, seen.runs, seen.cards) == (low, median, high, 3, 1)


@pytest.mark.parametrize("format", [1, 2])
def test_a_released_folder_is_reported_and_gated(project, labkit, format):
    shutil.copytree(Path(__file__).parent / f"format_{format}", project.results)
    (stored,) = (json.loads(path.read_bytes()) for path in project.results.rglob("record.json"))
    assert stored["format"] == format and labkit("report").code == 0
    rows = read_rows(project.results / "results.csv")
    assert [row["claim"] for row in rows] == [claim["id"] for claim in stored["claims"]]
    assert labkit("compare", "results", "results").code == 0


def test_a_format_2_record_opens_with_its_decisions():
    card = Path(__file__).parent / "format_2/h200"
    stored = json.loads((card / "tree_mask/record.json").read_text(encoding="utf-8"))
    record = latest(card)["tree_mask"]
    assert [claim.measured for claim in record.claims] == [claim["measured"] for claim in stored["claims"]]
    assert [asdict(decision) for decision in record.decisions] == stored["decisions"] != []
    assert record.wide_fingerprint == stored["wide_fingerprint"]
    assert set(record.samples) == set(stored["steps"])
