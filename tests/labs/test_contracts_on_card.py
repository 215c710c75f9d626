"""The labs' own cells, in this process, so that compute-sanitizer sees their kernels."""

import numpy as np
import pytest

from labkit.errors import WrongResult
from labkit.measure import check_contracts


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("graph_loop", marks=pytest.mark.device_loop),
        "l2_window",
        "trie_mask",
        "timers",
        "handoff",
        "hash_probe",
        "tree_mask",
    ],
)
def test_a_labs_kernels_hold_their_contracts(open_lab, gpu, bands, monkeypatch, name):
    subjects = []
    monkeypatch.setattr("labkit.lab.Lab.verify", lambda _, *given, **__: subjects.extend(given))
    open_lab(name, **({"largest": {"cluster, opted in": 8}} if name == "handoff" else {}))
    assert subjects
    for subject in subjects:
        table = check_contracts(gpu, subject)
        assert table.query("outcome == 'broken'").empty, table.to_string()


@pytest.mark.unsanitized  # the contracts above take the same loops to their cap under memcheck
@pytest.mark.parametrize("arm", ["WHILE", "GUARDED", "TAIL", "STREAMING", "LAUNCH", "AHEAD"])
def test_a_loop_that_never_sees_its_end_token_stops_at_its_cap(open_lab, gpu, arm):
    lab = open_lab("graph_loop", verify=False)
    start = lab["sequence"](np.arange(32), lab["NEVER"], 37)
    emitted = lab["run_arm"](lab["ALL_ARMS"][lab[arm]], gpu, start=gpu.array(start), layers=2, length=0)
    assert len(emitted["tokens"]) == 37
    assert emitted["tokens"].get().tolist() == lab["decode"](start, 2).tolist()


def test_nothing_is_timed_after_a_broken_contract(open_lab):
    names = open_lab("timers", verify=False)
    lab, subject = names["lab"], names["Subject"]
    off_by_one = subject(
        "spin",
        names["spin_inputs"],
        lambda tally, launches: {"launches": tally[:1] + 9},
        names["run_spin"],
        [1, 3],
    )
    with pytest.raises(WrongResult, match="spin breaks values"):
        lab.verify(off_by_one)
    with pytest.raises(WrongResult, match="Nothing is timed"):
        lab.measure(lambda gpu: pytest.fail("a step ran"))
