"""The expected range, against SciPy and against simulated cards."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from labkit.gate.false_alarms import false_alarms
from labkit.records.backtest import trials
from labkit.records.decisions import Decision
from labkit.records.forecast import forecast
from labkit.records.history import History
from labkit.records.run import Run
from tests.conftest import CAPPED, CARD, HOT, make_record, timed


def record(value, day, unit=None, **fields):
    card = CARD | {"unit": unit or f"card{day}"}
    return make_record(
        timed(float(value)), card=card, recorded_at=f"2026-01-{day + 1:02}T00:00:00Z", **fields
    )


def runs(values, start=0, **fields):
    return [Run.of(record(value, day, **fields)) for day, value in enumerate(values, start)]


COST = timed(100)


def expected(runs, claim=COST):
    return forecast(claim, runs[-1], runs, {}).expected


def students_interval(values, middle):
    return stats.t.interval(
        0.9, len(values) - 1, middle, np.std(values, ddof=1) * np.sqrt(1 + 1 / len(values))
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_it_is_students_prediction_interval_of_the_logarithms_about_the_median(sign):
    sizes = np.array([9.0, 10.0, 11.5, 10.2])
    ends = sign * np.exp(students_interval(np.log(sizes), np.log(np.median(sizes))))
    assert expected(runs(sign * sizes)) == pytest.approx(sorted(ends))


@pytest.mark.parametrize(
    ("values", "own_reach"),
    [([1.0, -0.5, 2.0], 0.01), ([1.0, 0.2, 2.0], 0.01), ([1.0, 1.2, 2.0], 2.5)],
    ids=["both signs", "far apart", "its own interval holds zero"],
)
def test_a_figure_that_may_be_zero_gets_the_interval_of_the_values_themselves(values, own_reach):
    low, high = expected(runs(values), timed(values[-1], own_reach))
    assert (low, high) == pytest.approx(students_interval(values, np.median(values)))
    assert low < 0 < high


def test_a_large_speed_up_that_varies_by_host_still_helps():
    values = [169.0, 119.0, 82.0]
    assert students_interval(values, 119)[0] < 0
    history = runs(values)
    speedup = timed(82.0, unit="×", better="higher")
    speedup = replace(speedup, seen=forecast(speedup, history[-1], history, {}))
    assert Decision("cost", "the trick", "", "the speed-up", "higher", 1).outcome([speedup]) == "helps"


def test_it_seldom_finds_an_effect_in_three_cards_of_noise():
    found = []
    for values in np.random.default_rng(0).normal(0, 1, (400, 3)):
        low, high = expected(runs(values), timed(values[-1], 1.96))
        found.append(not low <= 0 <= high)
    assert np.mean(found) < 0.1


def test_it_needs_three_runs_and_reaches_two_percent_at_least():
    assert expected(runs([100, 100])) is None
    assert expected(runs([100, 100, 100.1])) == pytest.approx((98, 102), abs=0.01)


def test_runs_at_the_power_cap_count_only_for_a_run_that_reached_it_too():
    free = runs([100])
    capped = runs([103, 104, 105], start=1, conditions=CAPPED)
    history = [*free, *capped, *runs([150], start=4, conditions=HOT)]
    seen = forecast(COST, capped[-1], history, {})
    assert (seen.runs, seen.median) == (4, 103.5)
    assert seen.expected
    assert forecast(COST, free[0], history, {}).runs == 1


def test_the_range_of_a_stepped_figure_reaches_the_steps_seen():
    history = [*runs([0.005] * 5 + [0.01]), *runs([0.002], start=6, fingerprint="refactored")]
    seen = forecast(timed(0.002, slack=0.0085), history[-1], history, {})
    assert seen.median == 0.002
    assert seen.expected == pytest.approx((0.002, 0.01), rel=0.03)


@pytest.mark.parametrize("reruns", [1, 5])
def test_it_holds_the_next_card_nine_times_in_ten_however_often_one_card_is_rerun(reruns):
    rng, held = np.random.default_rng(0), []
    for _ in range(300):
        first, *others, next_card = rng.normal(100, 10, 6)
        again = runs(rng.normal(first, 0.1, reruns), unit="first")
        low, high = expected([*again, *runs(others, reruns)])
        held.append(low <= next_card <= high)
    assert 0.8 < np.mean(held) < 0.96


def test_an_experiment_that_tripled_the_figure_widens_no_later_range():
    usual = runs([100, 103, 98, 101], fingerprint="first")
    tried, refactored = runs([300], 5, fingerprint="tried"), runs([99], 6, fingerprint="second")
    assert expected([*usual, *tried, *refactored]) == expected([*usual, *refactored])


def test_a_far_figure_from_one_new_card_has_no_range_until_the_edit_is_known_to_be_the_cause():
    usual = runs([100, 103, 98, 101], fingerprint="first")
    on_a_new_card = runs([30], 5, fingerprint="edited")
    assert expected([*usual, *on_a_new_card]) is None
    for more in (runs([30], 5, fingerprint="edited", unit="card0"), runs([30, 30], 5, fingerprint="edited")):
        low, high = expected([*usual, *more])
        assert 27 < low < 30 < high < 33


def test_leaving_a_card_out_finds_the_one_that_strays_and_would_trip_the_gate():
    values = [100, 101, 99, 100.5, 130]
    history, latest = History(tuple(runs(values))), record(130, 4)
    outside = [
        t.figure
        for t in trials(latest, history)
        if not t.claim.expected[0] <= t.figure <= t.claim.expected[1]
    ]
    assert outside == [130] and false_alarms([latest], history) == (1, 5)


@pytest.mark.parametrize(
    ("gains", "outcome"), [([1.0, 1.1, 0.9, 1.0], "helps"), ([1.0, -1.1, 2.0, 0.4], "no measurable effect")]
)
def test_two_figures_whose_ranges_overlap_are_compared_run_by_run(gains, outcome):
    cards = [90.0, 100.0, 110.0, 104.0]
    ours = runs(np.subtract(cards, gains))
    both = [replace(run, figures=run.figures | {"base": base}) for run, base in zip(ours, cards, strict=True)]
    claims = [replace(timed(both[-1].figures[id]), id=id) for id in ("cost", "base")]
    claims = [replace(claim, seen=forecast(claim, both[-1], both, {})) for claim in claims]
    assert claims[0].expected[1] > claims[1].expected[0]
    assert (stats.ttest_1samp(gains, 0).pvalue < 0.01) == (outcome == "helps")
    assert Decision("cost", "the trick", "", "the time", "lower", "base").outcome(claims) == outcome
