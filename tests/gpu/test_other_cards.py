"""Refusals that only other machines give. The fake calls here only ever refuse."""

import pytest

from labkit.gpu import CudaError, cu, refusal
from labkit.gpu.l2 import SetAsideRefused, set_aside


def failing(status):
    def call(*args):
        raise CudaError("cuSomething", status)

    return call


def test_a_watchdogs_timeout_is_fatal_and_no_mere_refusal():
    assert refusal(failing("CUDA_ERROR_INVALID_VALUE")) == "cuSomething: CUDA_ERROR_INVALID_VALUE"
    with pytest.raises(CudaError, match=r"watchdog.*restart the kernel"):
        refusal(failing("CUDA_ERROR_LAUNCH_TIMEOUT"))


def test_a_partition_that_will_not_even_name_its_limit_refuses_the_set_aside(monkeypatch):
    monkeypatch.setattr(cu, "cuCtxGetLimit", failing("CUDA_ERROR_UNSUPPORTED_LIMIT"))
    monkeypatch.setattr("labkit.gpu.l2.attribute", lambda name: 0)
    with pytest.raises(SetAsideRefused, match=r"UNSUPPORTED_LIMIT.*MIG"), set_aside(2**20):
        pytest.fail("it was granted")
