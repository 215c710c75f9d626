import pytest

from host_round_trip.arms import ON_CARD
from host_round_trip.steps import Steps
from labkit.errors import WrongResult

pytestmark = pytest.mark.unsanitized


def test_every_arm_carries_the_chain_and_waits_for_a_slow_host(open_lab, gpu):
    lab = open_lab("host_round_trip")
    for name, arm in lab["ARMS"].items():
        steps = Steps(gpu, lab["kernels"], 16, 0, 2000)
        assert steps.timer(arm(steps), 1)()["us"] >= (0 if name == ON_CARD else 2000)


def test_a_step_that_does_not_wait_is_caught(open_lab, gpu):
    steps = Steps(gpu, open_lab("host_round_trip")["kernels"], 16, 0, 0)
    asks, _ = steps.launches(0)
    with pytest.raises(WrongResult, match="chain of questions"):
        steps.timer(lambda: [ask() for ask in asks], 1)()
