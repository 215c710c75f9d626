"""Results stored by a release open whole in every later one. The folders here are never regenerated."""

import json
from dataclasses import asdict
from pathlib import Path

import pytest

from labkit.records.folder import latest
from labkit.records.spread import spread_of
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


def test_a_format_1_spread_opens():
    values = json.loads((CARD / "spread.json").read_text())["labs"]["timers"]["values"]["floor_graph"]
    mean = sum(values) / len(values)
    expected = (sum((value - mean) ** 2 for value in values) / (len(values) - 1)) ** 0.5
    assert spread_of(CARD, latest(CARD)["timers"]).deviations["floor_graph"] == pytest.approx(expected)


def test_a_format_2_record_opens_with_its_decisions():
    card = Path(__file__).parent / "format_2/h200"
    stored = json.loads((card / "tree_mask/record.json").read_text(encoding="utf-8"))
    record = latest(card)["tree_mask"]
    assert [claim.measured for claim in record.claims] == [claim["measured"] for claim in stored["claims"]]
    assert [asdict(decision) for decision in record.decisions] == stored["decisions"] != []
    assert record.wide_fingerprint == stored["wide_fingerprint"]
    assert set(record.samples) == set(stored["steps"])
