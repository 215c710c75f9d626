"""Verdicts, against a table of cases and against brute force over a grid."""

import itertools
import math

import pytest

from labkit.errors import UsageError
from labkit.records.claims import Documented, Prior, verdict
from tests.conftest import make_claim


@pytest.mark.parametrize("relation", ["equal", "at least", "at most"])
@pytest.mark.parametrize("tolerance", [0, 1])
def test_an_interval_agrees_when_all_of_it_does_and_differs_when_none_does(relation, tolerance):
    holds = {
        "equal": lambda x: abs(x - 3) <= tolerance,
        "at least": lambda x: x + tolerance >= 3,
        "at most": lambda x: x - tolerance <= 3,
    }[relation]
    documented = Documented(3, "description", "Guide", tolerance, relation)
    for low, value, high in itertools.combinations_with_replacement(range(7), 3):
        points = [holds(x) for x in range(low, high + 1)]
        expected = "agrees" if all(points) else "inconclusive" if any(points) else "differs"
        assert verdict(make_claim(value, low=low, high=high, documented=documented)) == expected
        assert verdict(make_claim(value, documented=documented)) == ("agrees" if holds(value) else "differs")


@pytest.mark.parametrize("strength", ["guarantee", "hint", "description", "example"])
@pytest.mark.parametrize(("documented", "measured"), [(75, 62.5), ("clamped", "refused")])
def test_only_a_guarantee_can_be_contradicted(strength, documented, measured):
    claim = make_claim(measured, documented=Documented(documented, strength, "Guide"))
    assert verdict(claim) == ("contradicts" if strength == "guarantee" else "differs")


@pytest.mark.parametrize(
    ("measured", "expected"),
    [("ignored", "agrees"), ("clamped", "agrees"), ("refused", "differs"), ("clamp", "differs")],
)
def test_either_documented_behaviour_agrees(measured, expected):
    assert verdict(make_claim(measured, documented=Documented("ignored or clamped", "hint", "G"))) == expected


def test_a_prior_is_not_documentation():
    assert verdict(make_claim(5, prior=Prior(5, "A paper"))) == "undocumented"


@pytest.mark.parametrize("withheld", ["inconclusive", "unsupported", "failed"])
def test_a_withheld_claim_never_agrees(withheld):
    assert verdict(make_claim(5, documented=Documented(5, "hint", "G"), withheld=withheld)) == withheld


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"id": "Not Snake"}, "snake_case"),
        ({"measured": None}, "no measured value"),
        ({"measured": math.nan}, "finite"),
        ({"low": 1, "high": math.inf}, "finite"),
        ({"driver_reported": math.nan}, "finite"),
        ({"prior": Prior(math.inf, "A paper")}, "finite"),
        ({"documented": Documented(math.nan, "hint", "G")}, "finite"),
        ({"documented": Documented(1, "hint", "G", tolerance=math.nan)}, "finite"),
        ({"documented": Documented("refused", "hint", "G")}, "a word with a number"),
        ({"better": "faster"}, "lower, higher"),
        ({"clock": "wall"}, "device, host"),
    ],
)
def test_a_claim_that_cannot_be_judged_is_refused(fields, message):
    with pytest.raises(UsageError, match=message):
        make_claim(**fields)


def test_a_misspelt_strength_is_refused():
    with pytest.raises(UsageError, match="guarantee, hint"):
        Documented(1, "guaranteed", "Guide")
