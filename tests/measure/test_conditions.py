"""A throttled or busy card is recognised and flagged."""

import pytest
from cuda.bindings import nvml

from labkit.measure.conditions import throttle_reasons
from tests.conftest import make_record

SLOWING = {
    "SW_POWER_CAP": "power cap",
    "HW_SLOWDOWN": "hardware slowdown",
    "SW_THERMAL_SLOWDOWN": "software thermal slowdown",
    "HW_THERMAL_SLOWDOWN": "hardware thermal slowdown",
    "HW_POWER_BRAKE_SLOWDOWN": "power brake",
}


def bit(suffix):
    return next(int(v) for name, v in nvml.ClocksEventReasons.__members__.items() if name.endswith(suffix))


@pytest.mark.parametrize("reason", SLOWING)
def test_each_of_nvmls_slowdowns_is_named(reason):
    assert throttle_reasons(bit(reason) | bit("GPU_IDLE")) == [SLOWING[reason]]


def test_idling_is_not_throttling_and_reasons_add_up():
    assert throttle_reasons(bit("GPU_IDLE") | bit("APPLICATIONS_CLOCKS_SETTING")) == []
    assert sorted(throttle_reasons(sum(map(bit, SLOWING)))) == sorted(SLOWING.values())


@pytest.mark.parametrize(("lost", "flags"), [([0, 0.001], []), ([0.5, 0, 0], []), ([0.5, 0, 0.5], ["busy"])])
def test_a_card_is_busy_when_time_is_lost_more_than_once(lost, flags):
    assert make_record(conditions=[{"lost_to_others": share} for share in lost]).flags == flags


def test_each_throttle_is_flagged_once():
    readings = [{"lost_to_others": 0, "throttled_by": by} for by in ([], ["power cap"], ["power cap"])]
    assert make_record(conditions=readings).flags == ["throttled by power cap"]
