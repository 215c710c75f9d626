"""The trial's bookkeeping. Its processes find no driver here, which is a problem and not a fault."""

import pandas as pd
import pytest

from graph_loop.shared_card import ROLES, doubt_about, run_trial
from labkit.gpu import Source
from labkit.gpu.card import driver_installed
from tests.on_card import LABS


@pytest.mark.skipif(driver_installed(), reason="would put WHILE loops on a shared card")
def test_a_process_that_cannot_start_spoils_the_verdict_and_loses_no_row():
    sources = dict.fromkeys(ROLES, Source.read(LABS / "graph_loop/graph_loop.cu"))
    processes = run_trial(0, 90, sources, 2, 0)
    assert processes[["arm", "rounds", "fault"]].to_numpy().tolist() == [
        ["WHILE", 0, ""],
        ["tail launch", 0, ""],
    ]
    assert doubt_about(processes).startswith("2 of the processes") and "driver" in doubt_about(processes)


def test_a_fault_is_no_reason_for_doubt():
    assert not doubt_about(pd.DataFrame({"fault": ["CUDA_ERROR_LAUNCH_FAILED", ""], "problem": ["", ""]}))
