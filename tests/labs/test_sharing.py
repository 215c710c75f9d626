"""The arithmetic behind the labs on sharing a card, and on changing a graph."""

import numpy as np
import pandas as pd
import pytest

from common.batch_job import affine, beside
from common.kernel_chain import ALONE, JOB_ALONE
from common.tails import Tails
from graph_update.workload import folded
from labkit.errors import LabkitError


@pytest.mark.parametrize(("times", "added"), [(0, 1), (1, 7), (40, 1), (1000, 2**32 - 3)])
def test_the_closed_form_is_the_steps_one_by_one(times, added):
    x = start = [0, 1, 2**32 - 1, 123456789]
    for _ in range(times):
        x = [(5 * each + added) % 2**32 for each in x]
    assert affine(start, times, added).tolist() == x


def test_a_folded_word_shows_the_order_of_its_steps():
    assert (folded([(1, 2), (1, 3)]), folded([(1, 3), (1, 2)]), folded([])) == (13, 17, 0)


def test_a_tail_is_over_the_median_alone_and_a_loss_is_of_the_jobs_own_rate():
    arms = {
        ALONE: (100, 150, 0),
        f"{ALONE} (again)": (100, 150, 0),
        JOB_ALONE: (40, 0, 25),
        "x": (200, 500, 20),
    }
    rows = [(n, 0, arm, *figures, 10, 900) for n in range(6) for arm, figures in arms.items()]
    tails = Tails(
        pd.DataFrame(rows, columns=["block", "round", "arm", "us", "p99", "job_rate", "chains", "slowest"])
    )
    assert [figure("x").value for figure in (tails.median, tails.tail, tails.job_loses)] == [2, 5, 20]


def test_a_job_that_always_runs_dry_gives_no_sample():
    class Dry:
        start = top_up = stop = staticmethod(lambda: None)

    with pytest.raises(LabkitError, match="fell behind"):
        beside(Dry(), lambda top_up: np.ones(3))
