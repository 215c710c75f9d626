"""Intervals against the binomial distribution, and against simulations whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from labkit.errors import LabkitError
from labkit.measure.stats import AGAIN, Comparison, Estimate, median_interval, summarise


def samples(**arms):
    """Each arm is an array of blocks by rounds; `again` is the control of `base`."""
    names = {"again": "base" + AGAIN}
    rows = [
        (block, round_, names.get(arm, arm), us)
        for arm, times in arms.items()
        for (block, round_), us in np.ndenumerate(times)
    ]
    return pd.DataFrame(rows, columns=["block", "round", "arm", "us"])


@pytest.mark.parametrize("n", [6, 7, 8, 9, 12, 17, 30, 101, 1200])
def test_the_interval_is_the_narrowest_that_the_binomial_allows(n):
    rank = max(k for k in range(n // 2) if 2 * binom.cdf(k, n, 0.5) <= 0.05)
    shuffled = np.random.default_rng(n).permutation(n)
    assert median_interval(shuffled) == Estimate((n - 1) / 2, rank, n - 1 - rank)


@pytest.mark.parametrize("n", [6, 9, 40])
def test_it_covers_the_median_of_a_skewed_distribution(n):
    draws = np.random.default_rng(n).exponential(size=(3000, n))
    covered = np.mean([e.low <= np.log(2) <= e.high for e in map(median_interval, draws)])
    assert 0.945 <= covered <= 0.98


@pytest.mark.parametrize("values", [[], [1] * 5, [*range(9), np.nan], [*range(9), np.inf]])
def test_too_few_or_nonfinite_values_get_no_interval(values):
    with pytest.raises(LabkitError, match="6 or more"):
        median_interval(values)


def test_an_offset_in_each_build_fools_a_naive_bootstrap_but_not_the_comparison():
    rng, ours, naive = np.random.default_rng(0), [], []
    for _ in range(300):
        base, again = 10 + rng.normal(0, 0.1, (2, 9, 1)) + rng.normal(0, 0.02, (2, 9, 10))
        control = Comparison(samples(base=base, again=again)).control()
        ours.append(not control.low <= 0 <= control.high)
        medians = np.median(rng.choice((base - again).ravel(), (200, base.size)), axis=1)
        low, high = np.percentile(medians, [2.5, 97.5])
        naive.append(not low <= 0 <= high)
    assert 0.01 <= np.mean(ours) <= 0.07
    assert np.mean(naive) > 0.3


def test_pairing_finds_a_small_effect_under_a_large_drift_whatever_the_row_order():
    rng = np.random.default_rng(1)
    base, again, slow = rng.uniform(10, 20, (9, 5)) + rng.normal(0, 0.001, (3, 9, 5))
    table = samples(base=base, again=again, slow=slow + 0.05).sample(frac=1, random_state=0)
    gap = Comparison(table).difference("slow", "base")
    assert gap.measurable
    assert (gap.low, gap.value, gap.high) == pytest.approx((0.05, 0.05, 0.05), abs=0.003)


def test_a_ratio_is_the_median_of_each_blocks_paired_ratios():
    base, fast = np.random.default_rng(2).uniform([[[8]], [[1]]], [[[12]], [[3]]], (2, 9, 5))
    ratio = Comparison(samples(base=base, again=base, fast=fast)).ratio("base", "fast")
    blocks = np.sort(np.median(base / fast, axis=1))
    assert ratio == Estimate(blocks[4], blocks[1], blocks[7], measurable=True)


@pytest.mark.parametrize(("effect", "measurable"), [(0.1, False), (-0.1, False), (1, True), (-1, True)])
def test_an_effect_inside_the_control_band_is_not_measurable(effect, measurable):
    base = np.full((9, 3), 10.0)
    comparison = Comparison(
        samples(base=base, again=base + np.linspace(-0.4, 0.4, 9)[:, None], b=base + effect)
    )
    assert comparison.difference("b", "base").value == pytest.approx(effect)
    assert comparison.difference("b", "base").measurable is measurable
    assert comparison.ratio("b", "base").measurable is measurable


def test_an_effect_whose_interval_holds_zero_is_not_measurable():
    base = np.full((9, 3), 10.0)
    table = samples(base=base, again=base, b=base + np.linspace(-2, 4, 9)[:, None])
    assert not Comparison(table).difference("b", "base").measurable


def test_a_sweep_is_picked_apart_by_keyword_and_summarised_in_order():
    ones = np.ones((6, 2))
    sweep = pd.concat(samples(base=ones * n, again=ones, a=ones * -n).assign(n=n) for n in (8, 2))
    assert Comparison(sweep, n=2).time("base") == Estimate(2, 2, 2)
    summary = summarise(sweep, ["n", "arm"])[["n", "arm", "value"]].to_numpy().tolist()
    assert summary == [[8, "base", 8], [8, "a", -8], [2, "base", 2], [2, "a", -2]]
    with pytest.raises(LabkitError, match="no samples"):
        Comparison(sweep, n=3)


def test_a_decreasing_map_keeps_the_interval_in_order():
    assert Estimate(2, 1, 4, False).map(lambda x: 8 / x) == Estimate(4, 2, 8, False)
