"""The minor claims of `weight_stream`, worked out from its tables."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from labkit.lab import Lab
from labkit.measure import Comparison, Estimate, median_interval
from weight_stream.arms import BULK, EARLY_LOADS, EVICT_FIRST, LARGE, PLAIN, PREFETCH, PROGRAMMATIC

METHOD = "events around one graph, on a held stream; weights cold"
#: The ending of each arm's claims. Each of these arms adds to the one before.
IDS = {
    PLAIN: "plain",
    PROGRAMMATIC: "programmatic",
    EARLY_LOADS: "early_loads",
    BULK: "bulk",
    EVICT_FIRST: "evict_first",
    PREFETCH: "prefetch",
}
_IN_FULL = {
    PLAIN: "plain edges",
    PROGRAMMATIC: "programmatic edges",
    EARLY_LOADS: "programmatic edges and loads before the wait",
    BULK: "programmatic edges and early bulk copies",
    EVICT_FIRST: "programmatic edges and early evict-first bulk copies",
    PREFETCH: "programmatic edges, early evict-first bulk copies and an L2 prefetch",
    LARGE: "programmatic edges and early evict-first bulk copies, in large blocks",
}
_RULES = {
    "bulk_copy_alignment": "Wrong bytes after bulk copies that are aligned to 16 bytes and no more",
    "bulk_copy_returns_early": "A bulk copy returns before its bytes have arrived",
    "bulk_copy_counts_bytes": "A bulk copy's barrier that lacks 16 of its bytes stays open until they come",
    "prefetch_returns_early": "A bulk prefetch holds its thread for less than one read from DRAM",
    "prefetch_fills_l2": "Reads after a bulk prefetch are nearer to hits in L2 than to misses",
}
_NEEDS_HOPPER = "needs compute capability 9.0"


def doubt_about(shares: Mapping[str, Estimate]) -> str:
    """Says why these shares of read bandwidth cannot be trusted, or nothing if they can."""
    outran = any(share.value > 100 for share in shares.values())
    return "the chain outran the kernel that only reads" if outran else ""


def of_each_arm(lab: Lab, times: Comparison, shares: Mapping[str, Estimate]) -> None:
    """Claims each arm's share of read bandwidth, and the control."""
    claim = partial(lab.claim, clock="device", method=METHOD)
    doubt = doubt_about(shares)
    with lab.folded("Each arm, and the control"):
        for arm, id in {**IDS, LARGE: "large_blocks"}.items():
            what = f"Share of read bandwidth that the 1b shape's products reach with {_IN_FULL[arm]}"
            if arm in shares:
                claim(f"share_{id}", what, shares[arm], "%", better="higher", inconclusive=doubt)
            else:
                lab.unsupported(f"share_{id}", what, _NEEDS_HOPPER)
        what = "A/A control: the time of a chain of products with plain edges, minus a second copy of itself"
        claim("control", what, times.control(), "µs")


def of_the_knee(lab: Lab, by_size: pd.DataFrame, ours: str) -> None:
    """Claims each arm's bandwidth, fixed cost and time for a small stage. Only `ours` is unfolded."""
    _of_an_arms_knee(lab, by_size, ours)
    with lab.folded("The other arms' constants"):
        for arm in IDS:
            if arm != ours:
                _of_an_arms_knee(lab, by_size, arm)


def _of_an_arms_knee(lab: Lab, by_size: pd.DataFrame, arm: str) -> None:
    how = f"a chain of products with {_IN_FULL[arm]}"
    bandwidth = f"bandwidth_{IDS[arm]}", f"Bandwidth within a stage of {how}"
    fixed_cost = f"fixed_cost_{IDS[arm]}", f"Fixed cost a stage of {how}"
    small_stage = f"small_stage_{IDS[arm]}", f"Time of a 0.5 MiB stage of {how}"
    samples = by_size[by_size["arm"] == arm]
    if samples.empty:
        for id, what in (bandwidth, fixed_cost, small_stage):
            lab.unsupported(id, what, _NEEDS_HOPPER)
        return

    replicates = samples[samples["mib"] >= 8].groupby("block")
    slopes, intercepts = np.transpose([np.polyfit(rows["mib"], rows["us"], 1) for _, rows in replicates])
    speed = median_interval(slopes).map(lambda us: 2**20 / us / 1000)
    line = "a straight line through the stages of 8 MiB and more, for each replicate"
    lab.claim(*bandwidth, speed, "GB/s", better="higher", method=line)
    lab.claim(*fixed_cost, median_interval(intercepts), "µs", better="lower", slack=0.3, method=line)

    smallest = Comparison(by_size, mib=by_size["mib"].min())
    lab.claim(*small_stage, smallest.time(arm), "µs", better="lower", method=METHOD)


def of_the_rules(
    lab: Lab, copies: pd.DataFrame | None, barriers: pd.DataFrame | None, prefetches: pd.DataFrame | None
) -> None:
    """Sets what bulk copies and prefetches did beside the documented rules. An older card has no tables."""
    if copies is None or barriers is None or prefetches is None:
        for id, what in _RULES.items():
            lab.unsupported(id, what, _NEEDS_HOPPER)
        return

    def rule(id: str, outcome: float, doubt: str = "") -> None:
        lab.claim(id, _RULES[id], outcome, documented=id, inconclusive=doubt)

    cycles = prefetches.groupby("state", sort=False).median()
    lab.show(cycles.reset_index())
    rule("bulk_copy_alignment", copies["wrong"].sum())

    done = barriers.groupby("held_back").mean()
    rule("bulk_copy_returns_early", bool(done["at_once"][0] < 0.5 and done["long_after"][0] == 1))
    rule("bulk_copy_counts_bytes", bool(list(done["long_after"]) == [1, 0] and done["at_the_end"].all()))

    miss, prefetched, hit = cycles["cycles a read"][["cold", "prefetched", "read before"]]
    doubt = "a miss is no slower than a hit" if miss < 1.3 * hit else ""
    rule("prefetch_returns_early", bool(cycles["cycles to issue"]["prefetched"] < miss), doubt)
    rule("prefetch_fills_l2", prefetched < (miss + hit) / 2, doubt)
