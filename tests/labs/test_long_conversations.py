"""The analysis of cache_copy and energy, on tables whose answers are known."""

import numpy as np
import pandas as pd
import pytest

from cache_copy.arms import BATCH, IN, WHOLE
from cache_copy.claims import Yours, knee, recomputed_ms
from energy import instrument
from energy.arms import IDLE
from energy.claims import Energies
from labkit.errors import UsageError

IDLE_W, BUSY_W = 100, 400


def polled(tick, window, late):
    """An ideal card that is busy from 0.25 s to 1.75 s, and polls that take up to `late` seconds."""

    def joules(s):
        return IDLE_W * s + (BUSY_W - IDLE_W) * np.clip(s - 0.25, 0, 1.5)

    gaps = np.random.default_rng(0).choice([0.002, late], 2000, p=[0.9, 0.1])
    s = np.cumsum(gaps)[np.cumsum(gaps) < 3.05]
    moved = (s + 0.013) // tick * tick
    watts = (joules(moved) - joules(moved - window)) / window + 1e-3 * np.sin(1000 * moved)
    return pd.DataFrame({"s": s, "joules": joules(moved), "watts": watts, "busy": (s > 0.25) & (s < 1.75)})


@pytest.mark.parametrize(("tick", "window", "late"), [(0.1, 1, 0.02), (0.1, 0.5, 0.02), (0.02, 1, 0.005)])
def test_the_instruments_tick_window_and_slope_are_found_through_late_polls(tick, window, late):
    trace = polled(tick, window, late)
    assert instrument.tick(trace) == pytest.approx(tick, rel=0.005)
    assert instrument.window(trace) == pytest.approx(window, abs=0.05)
    assert instrument.steady(trace) == pytest.approx((BUSY_W, BUSY_W), rel=0.01)


def test_a_reading_that_is_not_averaged_has_a_window_of_a_tick_at_most():
    assert instrument.window(polled(0.1, 1e-6, 0.02)) < 0.12


def test_a_units_energy_is_its_share_of_the_joules_whenever_the_ticks_were_seen():
    arms = {"work": (50, 1000), "work (again)": (50, 1000), IDLE: (10, 1)}
    seen = [(0.087, 1), (0.113, 1), (0.1, 1), (0.21, 2), (0.12, 1), (0.115, 1)]
    rows = [
        {"block": block, "round": 0, "arm": arm, "joules": ticks * joules, "s": s, "rate": rate}
        for block, (s, ticks) in enumerate(seen)
        for arm, (joules, rate) in arms.items()
    ]
    found = Energies(pd.DataFrame(rows), tick=0.1)
    whole, added = found.whole.time("work"), found.added.time("work")
    assert [whole.low, whole.high, added.low, added.high] == pytest.approx([0.5, 0.5, 0.4, 0.4])


@pytest.mark.parametrize(
    ("rates", "expected"),
    [([5, 30, 45], 8), ([30, 5, 45], 32), ([25, 30, 45], 2), ([5, 30, 10], "more than 32")],
)
def test_the_knee_is_the_page_from_which_on_half_the_rate_is_kept(rates, expected):
    arms = {BATCH: rates, WHOLE: [50] * 3}
    swept = pd.concat(pd.DataFrame({"arm": arm, "page_kib": [2, 8, 32], "gb_s": arms[arm]}) for arm in arms)
    assert knee(swept.assign(direction=IN), BATCH) == expected


def test_a_prompts_time_is_read_between_the_measured_lengths_and_never_beyond():
    rows = [{"block": block, "tokens": n, "us": n**1.5} for block in range(6) for n in (64, 1024, 16384)]
    assert recomputed_ms(pd.DataFrame(rows), 10_000) == pytest.approx(1000)
    assert recomputed_ms(pd.DataFrame(rows), 16_385) == pytest.approx(16_384**1.5 / 1000)
    assert recomputed_ms(pd.DataFrame(rows), 20_000) is recomputed_ms(pd.DataFrame(rows), 63) is None


def test_one_models_cache_is_never_set_against_anothers_time():
    with pytest.raises(UsageError, match="give prompt_ms too"):
        Yours(8192, prompt_ms=0, token_kib=320)


@pytest.mark.parametrize("stuck", [np.nan, 100.0])
def test_a_power_reading_that_is_missing_or_stuck_is_noticed(stuck):
    trace = polled(0.1, 1, 0.02)
    assert instrument.has_reading(trace) and not instrument.has_reading(trace.assign(watts=stuck))
