"""The blocks of a project's pages follow its records, and the text around them stays as it is."""

from pathlib import Path

import pytest

from labkit.records.blocks import renewed
from labkit.records.decisions import Decision
from labkit.records.entries import Entry
from labkit.records.record import failure
from tests.conftest import CARD, make_claim, make_record


def block(marker: str, content: str = "") -> str:
    return f"<!-- {marker} -->\n{content}<!-- /{marker.split()[0]} -->\n"


def with_gain(card: str, gain: float) -> Entry:
    claim = make_claim(gain, "gain", low=gain - 1, high=gain + 1, headline=True)
    decision = Decision("gain", "the trick", "at batch one", "the gain", "higher")
    return Entry(card, make_record(claim, decisions=[decision]), stale=False)


def test_a_report_renews_the_rows_of_a_custom_run(project, toy, labkit) -> None:
    toy.measure(10.0, "demo")
    toy.measure(10.0, "demo", "-p", "size", "128")
    (custom,) = project.results.glob("custom/*")
    page = project.root / "docs/mine.md"
    page.parent.mkdir()
    rows = block(f"rows custom/{custom.name} cost absent", "old\n")
    page.write_text(f"Before\n{rows}Between\n{block('run-times')}After\n")

    assert labkit("report").code == 0
    text = page.read_text()
    assert "| cost | The cost of 128 | 20.000 µs (one run) |" in text
    assert "| absent | not recorded | – |" in text
    assert "| demo | test-100 |" in text
    assert [line for line in text.splitlines() if line[0] not in "<|"] == ["Before", "Between", "After"]


@pytest.mark.parametrize("text", [block("toc", "mine\n"), "<!-- headlines -->\nno end\n"])
def test_other_comments_are_left_alone(tmp_path: Path, text: str) -> None:
    assert renewed(text, tmp_path, [with_gain("a", 5)]) == text


def test_a_block_inside_someone_elses_is_renewed(tmp_path: Path) -> None:
    text = renewed(block("details", block("losses")), tmp_path, [with_gain("a", -5)])
    assert "the trick hurts" in text


def test_only_a_decision_with_another_outcome_is_a_difference(tmp_path: Path) -> None:
    failed = Entry("a", failure("demo", CARD, "it died"), stale=False)
    found = [failed, with_gain("b", 5), with_gain("c", 9), with_gain("d", -5)]
    lines = renewed(block("differences"), tmp_path, found).splitlines()
    assert lines[3:-1] == ["| demo | d | the trick hurts at batch one | helps |"]
