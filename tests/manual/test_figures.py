"""The manual's generated blocks are what the records give."""

import pytest

from labkit.records.blocks import NOT_RECORDED, pages_of, renewed
from labkit.records.entries import entries
from tests.conftest import CHECKOUT


def test_every_block_is_what_the_records_give(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(CHECKOUT)
    results = CHECKOUT / "results"
    found = entries(results)
    for page in pages_of(CHECKOUT):
        text = page.read_text(encoding="utf-8")
        # A block with a misspelt marker would keep this line.
        spoiled = text.replace("\n<!-- /", "\nleft as it was\n<!-- /")
        assert renewed(spoiled, results, found) == text, f"{page.name}: run `labkit report`"
        assert f"| {NOT_RECORDED} |" not in text, f"{page.name} quotes a row that no record has"
