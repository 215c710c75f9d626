"""Helps, hurts or no measurable effect, against a count over the points of each interval."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from labkit.errors import UsageError
from labkit.records.claims import Seen
from labkit.records.decisions import Decision
from labkit.records.effect import NO_EFFECT
from labkit.records.entries import Entry
from labkit.records.headlines import headline_markdown, losses_markdown
from labkit.records.quotation import quotation
from labkit.records.table import as_csv
from tests.conftest import make_claim, make_record

SPANS = st.lists(st.integers(-4, 4), min_size=2, max_size=2).map(sorted)


def figure(id, span, **fields):
    return make_claim(sum(span) / 2, id, low=span[0], high=span[1], headline=id == "ours", **fields)


def decision(better="higher", against=0):
    return Decision("ours", "the trick", "at batch one", "the gain", better, against)


@given(SPANS, SPANS | st.integers(-4, 4), st.sampled_from(["higher", "lower"]))
def test_an_outcome_needs_every_point_of_the_interval_on_one_side(ours, other, better):
    is_claim = isinstance(other, list)
    claims = [figure("ours", ours), *([figure("theirs", other)] if is_claim else [])]
    theirs = np.arange(other[0], other[1] + 1) if is_claim else [other]
    gains = np.subtract.outer(np.arange(ours[0], ours[1] + 1), theirs) * (1 if better == "higher" else -1)
    expected = "helps" if (gains > 0).all() else "hurts" if (gains < 0).all() else "no measurable effect"
    assert decision(better, "theirs" if is_claim else other).outcome(claims) == expected


def test_an_effect_inside_the_control_is_none():
    claim = figure("ours", [1, 3], measurable=False)
    assert decision().sentence([claim]).startswith("The trick has no measurable effect at batch one: ")
    assert "A/A control" in decision().sentence([claim])
    assert decision(against=5).outcome([claim]) == "hurts"


def test_the_quotation_stands_alone():
    record = make_record(figure("ours", [1.5, 2.5], unit="µs", clock="device"), decisions=[decision()])
    assert quotation(record, ["stale"]) == (
        "On the NVIDIA Test 100 (driver 580.1, 2026-01-02, stale), the trick helps at batch one: "
        "the gain is 2.0 µs (one run)."
    )


def test_a_withheld_figure_decides_nothing_and_is_never_quoted():
    claim = figure("ours", [1, 3], withheld="inconclusive", note="the control failed.")
    assert decision().sentence([claim]) == (
        "There is no decision on the trick at batch one: the control failed."
    )
    assert "no figure to quote" in quotation(make_record(claim, decisions=[decision()]))


@pytest.mark.parametrize(
    ("sentence", "withheld", "stays"),
    [
        ("A peer takes [peer].", "unsupported", False),
        ("A peer takes [peer].", "inconclusive", True),
        ("A peer takes [peer], and we take [ours].", "unsupported", True),
        ("A peer was not tuned.", "unsupported", True),
    ],
)
def test_the_quotation_leaves_out_only_a_sentence_with_nothing_supported(sentence, withheld, stays):
    peer = figure("peer", [1, 3], withheld=withheld, note="no figure")
    record = make_record(figure("ours", [1.5, 2.5]), peer, summary=["it takes [ours].", sentence])
    assert ("A peer" in quotation(record)) == stays


def test_a_decision_needs_a_number_and_a_direction():
    with pytest.raises(UsageError, match="ours is not one"):
        decision().outcome([make_claim("refused", "ours")])
    with pytest.raises(UsageError, match="better="):
        decision(better=None)


@given(SPANS, SPANS | st.none(), st.booleans())
def test_the_decision_the_text_the_note_and_the_readme_give_one_answer(interval, expected, measurable):
    seen = expected and Seen(sum(expected) / 2, *expected, 5, 5, *expected, 5, 5)
    claim = figure("ours", interval, clock="device", seen=seen, measurable=measurable)
    record = make_record(claim, decisions=[decision()], summary=["it [ours: saves|loses]."])
    low, high = expected or interval
    is_effect = (low > 0 or high < 0) and bool(expected or measurable)
    outcome, verb = ("helps", "saves") if low > 0 else ("hurts", "loses")

    assert decision().outcome([claim]) == (outcome if is_effect else NO_EFFECT)
    assert f"it {verb if is_effect else 'neither saves nor loses a measurable amount'} " in quotation(record)
    found = [Entry("test-100", record, False)]
    for text in (as_csv(found), headline_markdown(found), losses_markdown(found)):
        assert (NO_EFFECT in text) != is_effect
