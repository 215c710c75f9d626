"""The minor claims of `stream_priority`, worked out from its tables."""

from collections.abc import Mapping
from functools import partial

import pandas as pd

from common.batch_job import WAVES
from common.kernel_chain import ALONE, JOB_ALONE
from common.rules import claim_rule
from common.tails import Tails
from labkit.lab import Lab
from stream_priority import arms
from stream_priority.arms import EDGES, EQUAL, NODES, STREAM

METHOD = "the card's clock at the end of each chain of 100 kernels, over the median chain alone"
#: For each arm: the ending of its claims' ids, and where its chain runs.
_ARMS = {
    EQUAL: ("equal", "at equal priority beside a batch job"),
    STREAM: ("with_priority", "in a high-priority stream beside a batch job"),
    NODES: ("nodes", "of high-priority nodes beside a batch job"),
    arms.LOOP: ("while", "in a WHILE node and a high-priority stream beside a batch job"),
    arms.LOOP_NODES: ("while_nodes", "of high-priority nodes in a WHILE node beside a batch job"),
    EDGES: ("edges", "with programmatic edges at high priority beside a batch job"),
    arms.EQUAL_APART: ("other_process_equal", "at equal priority beside another process's batch job"),
    arms.STREAM_APART: ("other_process", "at high priority beside another process's batch job"),
}


def of_each_arm(lab: Lab, tails: Mapping[str, Tails], no_second_process: str) -> None:
    """Claims each arm's median, tail and cost to the job, and the controls."""
    claim = partial(lab.claim, method=METHOD)
    with lab.folded("Each arm, and the controls"):
        for arm, (id, where) in _ARMS.items():
            ratio = f"of a chain {where}, over a plain chain's time alone"
            tail = f"99th percentile {ratio}"
            if arm not in tails:
                reason = "needs compute capability 9.0" if arm == EDGES else no_second_process
                lab.unsupported(f"tail_{id}", tail, reason)
                continue
            found = tails[arm]
            claim(f"median_{id}", f"Median time {ratio}", found.median(arm), "×")
            if arm != STREAM:  # which is the headline
                claim(f"tail_{id}", tail, found.tail(arm), "×", note=found.note(arm))
            what = f"Share of its rate that the job loses to a chain {where}"
            claim(
                f"job_loses_{id}", what, found.job_loses(arm), "%", method="the starts of the job's kernels"
            )
        _of_the_controls(lab, tails[STREAM], has_edges=EDGES in tails)


def _of_the_controls(lab: Lab, here: Tails, has_edges: bool) -> None:
    what = "99th percentile of a chain with no batch job, over its median"
    lab.claim("tail_alone", what, here.tail(ALONE), "×", method=METHOD, note=here.note(ALONE))

    timed = partial(lab.claim, unit="µs", method="the card's clock")
    times = here.medians
    timed("chain_alone", "Median time of a chain of 100 kernels alone", times.time(ALONE), better="lower")
    if has_edges:
        what = "Median time of a chain of 100 kernels alone, with programmatic edges"
        timed("chain_alone_edges", what, times.time(arms.EDGES_ALONE))
    wave = times.time(JOB_ALONE).map(lambda us: us / WAVES)
    timed("block_time", "Time of one wave of the batch job's blocks, with no chain beside it", wave)
    timed("control", "A/A control: the time of a chain alone, minus a second copy of itself", times.control())


def of_the_other_baseline(lab: Lab, here: Tails, swept: Tails, block_us: int) -> None:
    """Claims the headline's 99th percentile over the chain alone of the sweep."""
    alone_us = swept.medians.time(ALONE).value
    lab.claim(
        "tail_over_sweeps_chain",
        f"99th percentile of a chain at high priority beside a job of {block_us} µs blocks, "
        "over its time alone in an experiment with fewer graphs",
        here.percentiles.time(STREAM).map(lambda us: us / alone_us),
        "×",
        method=METHOD,
        note=f"that took {alone_us:.0f} µs",
    )


def of_the_rules(lab: Lab, here: Tails, unflagged: Tails, waits: pd.DataFrame, stated: pd.Series) -> None:
    """Sets what priorities did beside the documented rules. `waits` is indexed by the places left free."""
    rule = partial(claim_rule, lab)
    equal = here.median(EQUAL)
    high = here.median(STREAM)
    helps = high.high < equal.low
    rule(
        "priority_is_preferred", "A chain beside a batch job is faster at high priority than at equal", helps
    )

    waited = waits["started_us"] >= waits["first_free_us"]
    doubt = "it waited even with a place free" if waited[1] else ""
    rule(
        "priority_does_not_preempt", "A high-priority block waits for a running one to end", waited[0], doubt
    )

    what = f"Stream priorities beyond the {stated['levels']} levels are clamped to the ends of the range"
    rule("priority_is_clamped", what, stated["clamped"])
    what = "A node captured from a high-priority stream has its priority"
    rule("capture_copies_priority", what, stated["copied"])

    def favoured(tails: Tails, arm: str) -> bool:
        return tails.median(arm).value ** 2 < equal.value * high.value

    others = favoured(unflagged, arms.NO_FLAG) or favoured(unflagged, arms.LOW_NODES)
    what = "A graph follows its nodes' priorities only with USE_NODE_PRIORITY, and then ignores its stream's"
    doubt = "" if helps else "a priority made no difference"
    rule("node_priority_with_flag", what, favoured(here, NODES) and not others, doubt)
