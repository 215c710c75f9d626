"""Sizes on cards that we cannot run on, from their published facts."""

import pytest

from common.dram import DEFAULT_MIB, table_bytes, too_small
from labkit.notebook.document import labs_in
from labkit.records.entries import entries
from tests.conftest import CHECKOUT

MiB, GiB = 2**20, 2**30


@pytest.mark.parametrize(
    ("l2_mib", "memory_gib", "table_mib"),
    [(4, 7.7, 512), (24, 7.7, 512), (40, 39.5, 1024), (50, 79, 1024), (96, 31.4, 2048), (128, 95, 2048)],
    ids=["RTX 3070", "RTX 4060", "A100", "H100", "RTX 5090", "RTX PRO 6000"],
)
def test_the_default_table_outgrows_l2_and_fits_the_card(l2_mib, memory_gib, table_mib):
    card = {"l2_bytes": l2_mib * MiB, "memory_bytes": memory_gib * GiB}
    assert (nbytes := table_bytes(DEFAULT_MIB, card)) == table_mib * MiB
    assert not too_small(nbytes, card) and 6.5 * nbytes < card["memory_bytes"] - GiB


def test_a_table_that_was_asked_for_is_kept_and_doubted_if_l2_holds_much_of_it():
    card = {"l2_bytes": 96 * MiB, "memory_bytes": 32 * GiB}
    assert "L2 can hold 38%" in too_small(table_bytes(300, card), card)


def test_every_default_lab_fits_a_card_of_8_gb(monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    records = [e.record for e in entries(CHECKOUT / "results")]
    for record in records:
        # A whole model of the 8b shape is left out on a small card.
        peak = max(about["peak_bytes"] for name, about in record.steps.items() if not name.endswith("_8b"))
        shrinks = 2 if "table_mib" in record.parameters else 1  # as the first test shows
        assert peak / shrinks < 8e9 - GiB, record.lab  # which leaves room for the CUDA context
    assert {record.lab for record in records} == set(labs_in(CHECKOUT / "labs"))
