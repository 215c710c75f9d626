"""A claim's statement is read alone, in a search or a CSV row. test_replay.py ties records to notebooks."""

import re
from collections import Counter

import pytest

from labkit.notebook.document import labs_in
from labkit.records.record import RECORD, Record
from tests.conftest import CHECKOUT
from tests.labs.cells import replays

_OPENS_ON_A_NEIGHBOUR = r"^(the same|same|that|this|these|those|it|its|they|their|and|but|likewise|ditto)\b"
_POINTS_TO_A_NEIGHBOUR = (
    r"\b(the (former|latter|headline|first arm)|(previous|next) row|(row|as) (above|below))\b"
)
LEANS = re.compile(f"{_OPENS_ON_A_NEIGHBOUR}|{_POINTS_TO_A_NEIGHBOUR}", re.IGNORECASE)


def statements_of(lab):
    """Gives the statements in each of the lab's records that today's notebook replays."""
    paths = filter(replays, sorted(CHECKOUT.glob(f"results/*/{lab}/{RECORD}")))
    return [[claim.statement for claim in Record.read(path).claims] for path in paths]


@pytest.mark.parametrize("lab", labs_in(CHECKOUT / "labs"))
def test_no_statement_leans_on_a_neighbour(lab):
    assert [text for record in statements_of(lab) for text in record if LEANS.search(text)] == []


@pytest.mark.parametrize("lab", labs_in(CHECKOUT / "labs"))
def test_no_two_rows_have_one_statement(lab):
    assert [text for record in statements_of(lab) for text, rows in Counter(record).items() if rows > 1] == []


@pytest.mark.parametrize(
    ("statement", "leans"),
    [
        ("The same with 128 kernels a step", True),
        ("That is the size which the device's attribute gives", True),
        ("A/A control: the first arm minus a second copy of itself", True),
        ("Time added to a sampling step: constant, the same 128 B in every block", False),
        ("Iterations of a request for one byte above the ceiling", False),
    ],
)
def test_leaning_is_told_from_standing_alone(statement, leans):
    assert bool(LEANS.search(statement)) == leans
