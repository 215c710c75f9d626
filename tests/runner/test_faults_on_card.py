"""What must survive on a real card."""

import csv
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import nbformat
import numpy as np
import pytest

from labkit.cli import main
from labkit.gpu import cu
from labkit.measure import timers
from labkit.measure.conditions import conditions
from labkit.records.record import Record
from tests.conftest import CHECKOUT

pytestmark = pytest.mark.unsanitized
LIMIT = cu.CUlimit.CU_LIMIT_PERSISTING_L2_CACHE_SIZE

LAB = """
import pandas as pd
from labkit.gpu import Source
from labkit.lab import Lab

lab = Lab("{name}", globals())

def poke(gpu):
    word = gpu.zeros(1, "i4")
    source = Source('extern "C" __global__ void poke(size_t at) {{ *(int*)at = 7; }}')
    gpu.load(source)["poke"].bind(1, 1, {address})()
    return pd.DataFrame({{"word": word.get()}})

lab.claim("word", "What the kernel wrote", lab.measure(poke)["word"][0], headline=True)
lab.finish()
"""


def test_an_illegal_address_in_one_lab_leaves_the_next_working(tmp_path, monkeypatch):
    (tmp_path / "labs").mkdir()
    for number, (name, address) in enumerate({"wild": 8, "tame": "word.pointer"}.items()):
        cells = [nbformat.v4.new_code_cell(LAB.format(name=name, address=address))]
        nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / f"labs/{number}_{name}.ipynb")
    monkeypatch.chdir(tmp_path)
    assert main(["run", "--live"]) == 1
    rows = {row["lab"]: row for row in csv.DictReader(Path("results/results.csv").read_text().splitlines())}
    assert rows["wild"]["verdict"] == "failed"
    assert "ILLEGAL_ADDRESS" in rows["wild"]["note"] and "restart the kernel" in rows["wild"]["note"]
    assert (rows["tame"]["measured"], rows["tame"]["stale"]) == ("7", "false")


@pytest.mark.parametrize("interrupt_at", [None, 1, 30])
def test_rerunning_or_interrupting_an_experiment_leaks_no_memory_or_l2_state(
    open_lab, monkeypatch, interrupt_at
):
    names, events, record_event = open_lab("l2_window"), [0], cu.cuEventRecord
    names["CEILING"] = names["lab"].card["max_persisting_l2_bytes"]

    def step(gpu):
        arena = names["Arena"](gpu, 8 * 2**20, sweeps=names["sweeps"], swept_bytes=names["SWEPT"], seed=0)
        return names["duels"](gpu, arena, [names["WINDOW"]], "read", True, replicates=6, rounds=1, warm_ms=0)

    def interrupting(*args):  # strikes inside a held stream, with a window and a set-aside in force
        events[0] += 1
        if events[0] == interrupt_at:
            raise KeyboardInterrupt
        record_event(*args)

    limit = cu.cuCtxGetLimit(LIMIT)
    names["lab"].measure(step)  # the driver keeps some pools after their first use
    free = cu.cuMemGetInfo()[0]
    monkeypatch.setattr(cu, "cuEventRecord", interrupting)
    with pytest.raises(KeyboardInterrupt) if interrupt_at else nullcontext():
        names["lab"].measure(step)
    assert (cu.cuMemGetInfo()[0], cu.cuCtxGetLimit(LIMIT)) == (free, limit)


def test_the_leak_check_would_see_a_leak(gpu):
    free = cu.cuMemGetInfo()[0]
    gpu.empty(8 * 2**20, np.uint8)
    assert cu.cuMemGetInfo()[0] < free


NEIGHBOUR = f"""
from labkit.gpu import Gpu
from {timers.__name__} import timing_kernels
with Gpu() as gpu:
    spin = timing_kernels(gpu)["watch"].bind(1, 1, 10_000_000, 0, gpu.empty(2, "u8"))
    for _ in range(300):
        spin()
    print("busy", flush=True)
"""


def test_another_process_on_the_card_is_flagged(gpu):
    def flags():
        return Record("lab", {}, steps={"step": {"conditions": [conditions(gpu), conditions(gpu)]}}).flags

    assert "busy" not in flags()
    with subprocess.Popen(
        [sys.executable, "-c", NEIGHBOUR], stdout=subprocess.PIPE, cwd=CHECKOUT
    ) as neighbour:
        assert neighbour.stdout.readline() == b"busy\n"
        assert "busy" in flags()
