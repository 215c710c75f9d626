"""The minor claims of `host_round_trip`, worked out from its tables."""

from collections.abc import Mapping
from functools import partial

import pandas as pd

from host_round_trip.arms import DOORBELL, HOST_NODE, ON_CARD, RELAUNCH, STREAM_WAIT, TRIPS
from labkit.lab import Lab
from labkit.measure import Comparison, Estimate

METHOD = "the card's clock at each step, less the median step that stays on the card; the host runs Python"
#: The name of the statistic in each column of the samples.
STATISTICS = {"us": "median", "p99": "99th percentile", "mean": "mean"}
_STATISTIC_IDS = {"us": "median", "p99": "p99", "mean": "mean"}
_IDS = {RELAUNCH: "relaunch", HOST_NODE: "host_node", STREAM_WAIT: "stream_wait", DOORBELL: "doorbell"}


def added(samples: pd.DataFrame, column: str = "us") -> dict[str, Estimate]:
    """Estimates how far each trip's `column` lies beyond the median step that stays on the card."""
    times = Comparison(samples, column)
    on_card = Comparison(samples).rounds[ON_CARD]
    return {arm: times.estimate(times.rounds[arm] - on_card) for arm in TRIPS}


def of_each_arm(lab: Lab, hosts: Mapping[str, pd.DataFrame]) -> None:
    """Claims what each trip adds with an idle host and a busy one, and the controls."""
    share = hosts["busy"]["core_share"].iloc[0]
    not_busy = f"a spinning thread had {share:.0%} of its core" if share > 0.9 else ""
    idle = Comparison(hosts["idle"])
    with lab.folded("Each arm, idle and busy, and the control"):
        _of_a_host(lab, "idle", hosts["idle"], doubt="")
        _of_a_host(lab, "busy", hosts["busy"], doubt=not_busy)

        what = "Time of a step of two empty kernels that stays on the card"
        method = "the card's clock at each step"
        lab.claim("step_on_card", what, idle.time(ON_CARD), "µs", clock="host", better="lower", method=method)
        what = "A/A control: the time of a step that stays on the card, minus a second copy of itself"
        lab.claim("control", what, idle.control(), "µs", clock="host", method=METHOD)


def _of_a_host(lab: Lab, host: str, samples: pd.DataFrame, doubt: str) -> None:
    steps = samples.groupby("arm")["steps"].sum()
    for column, statistic in STATISTICS.items():
        steady = host == "idle" and column == "us"  # the gate judges no scheduler
        for arm, cost in added(samples, column).items():
            lab.claim(
                f"{_IDS[arm]}_{host}_{_STATISTIC_IDS[column]}",
                f"Time that a round trip to the {host} host adds to a step, {statistic}: {arm}",
                cost,
                "µs",
                clock="host",
                better="lower" if steady else None,
                method=METHOD,
                inconclusive=doubt,
                note=f"{steps[arm]:,} steps",
            )


def of_hiding(lab: Lab, free_from: Mapping[str, float], longest_us: int, grammar_us: int) -> None:
    """Claims the pass that hides each trip, and the shortest of those. Infinity means that none did."""
    claim = partial(lab.claim, clock="host", method=METHOD)
    what = f"Shortest swept forward pass at which a host grammar of {grammar_us} µs adds under 1% to a step"

    def figure(arm: str) -> tuple[float | str, str]:
        if free_from[arm] > longest_us:
            return f"more than {longest_us} µs", ""
        return free_from[arm], "µs"

    best = min(TRIPS, key=lambda arm: free_from[arm])
    claim("free_from", what, *figure(best), note=best)
    for arm, id in _IDS.items():
        claim(f"free_from_{id}", f"{what}: {arm}", *figure(arm))


def of_mapped_memory(lab: Lab, traded: pd.DataFrame, reads: pd.DataFrame) -> None:
    """Sets torn words and repeated reads of mapped memory beside the documented rules."""
    cycles = reads.groupby(["memory", "load"], sort=False).median()
    lab.show(cycles.reset_index())

    what = "Torn 8-byte words of mapped memory, read in both directions while the other side writes"
    doubt = "the two sides hardly overlapped" if traded["changes"].min() < 1000 else ""
    _rule(lab, "mapped_words_are_whole", what, traded["torn"].sum(), doubt)

    first, later = cycles.loc["mapped", "ordinary"]
    what = "A second ordinary load of a mapped word takes over half as long as the first"
    _rule(lab, "mapped_is_not_cached", what, bool(later > first / 2))


def of_stream_values(lab: Lab, waits: pd.DataFrame, payloads: pd.DataFrame) -> None:
    """Sets a stream's waits for a word, and its writes of one, beside the documented rules."""
    passed = list(waits["passed"])
    what = "cuStreamWaitValue32 holds a stream while its word is one short, and not once it is equal"
    _rule(lab, "wait_value_holds", what, passed[:2] == [False, True])
    what = "cuStreamWaitValue32 takes 5 to come after 2^32 − 16"
    _rule(lab, "wait_value_wraps", what, passed[2:] == [False, True])
    what = "Payloads, of 500, that were incomplete when the flag of cuStreamWriteValue32 reached the host"
    _rule(lab, "write_value_fences", what, payloads["late"][0])


def of_the_hosts_waits(lab: Lab, observed: pd.DataFrame) -> None:
    """Sets a host function's order, and a synchronising thread's spin, beside the documented rules."""
    row = observed.iloc[0]
    what = "A slow host function sees the kernel before it, and the next kernel sees its write"
    _rule(lab, "host_function_blocks", what, bool(row["after"] == 42))
    what = "A thread that synchronises with a stream keeps its core for most of the wait"
    _rule(lab, "synchronising_spins", what, bool(row["working"] > 0.5))


def _rule(lab: Lab, id: str, what: str, outcome: float, doubt: str = "") -> None:
    lab.claim(id, what, outcome, documented=id, inconclusive=doubt)
