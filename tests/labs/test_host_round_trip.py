"""The parts of host_round_trip that need no card."""

import os

import pytest

from host_round_trip.busy_host import busy_host


def test_a_busy_host_is_put_back_after_an_error():
    before = os.sched_getaffinity(0)
    with pytest.raises(KeyError), busy_host(1):
        assert len(os.sched_getaffinity(0)) == 1
        raise KeyError
    assert os.sched_getaffinity(0) == before
