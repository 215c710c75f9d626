"""The fit of the budget's costs, and that its trial is a fair one."""

import pandas as pd
import pytest

from budget.claims import fit, predicted_us, with_errors, worst
from budget.grid import FITTED, FITTED_LENGTHS, UNFITTED, UNFITTED_LENGTHS
from labkit.budget.cards import predictor_of
from labkit.budget.timing import CHECKED_CONTEXT
from labkit.budget.work import PROMPT_TERMS, TOKEN_TERMS, WIDE_TERMS

LLAMA = {"read_bandwidth": 3000, "kernel_cost": 1.5, "split_cost": 5}
CARD = {"card_sm": 90, "card_multiprocessors": 132, "card_shared_bytes": 233472}


def test_planted_costs_are_found_and_a_planted_error_shows():
    planted = {term: 10.0 * n for n, term in enumerate(TOKEN_TERMS | WIDE_TERMS | PROMPT_TERMS, 1)}
    table = pd.DataFrame([v._asdict() | p._asdict() for v in FITTED for p in FITTED_LENGTHS])
    table["us"] = predicted_us(
        predictor_of(LLAMA, CARD | {f"cost_{term}": us for term, us in planted.items()}), table
    )
    predictor = fit(LLAMA | CARD, table)
    assert predictor.costs == pytest.approx(planted)
    table.loc[0, "us"] *= 2
    error, where = worst(with_errors(predictor, table))
    assert error == pytest.approx(50) and "135m in 16 bits, a token after 128" in where


def test_the_trial_shares_no_shape_or_length_with_the_fit():
    assert not {variant.shape for variant in FITTED} & {variant.shape for variant in UNFITTED}
    assert not {*FITTED_LENGTHS} & {*UNFITTED_LENGTHS}
    assert max(prompt.length for prompt in UNFITTED_LENGTHS) == CHECKED_CONTEXT
