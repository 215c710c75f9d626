"""The minor claims of `constant_cache`. `cycles` holds the latency of a read, by arm and sweep point."""

from functools import partial

import pandas as pd

from constant_cache.arms import A_LINE_EACH, FOUR_WARPS, ONE_LANE, ONE_LINE, ONE_WARP
from labkit.lab import Lab

METHOD = "cycles over 1,024 dependent reads, cache warm"


def of_the_bank(lab: Lab, largest_bytes: float) -> None:
    """Sets the largest constant array that builds beside the documented size."""
    lab.claim(
        "constant_capacity",
        "Largest constant array that builds and loads",
        largest_bytes,
        "bytes",
        documented="constant_size",
        driver_reported=lab.card["constant_bytes"],
    )


def of_the_broadcast(lab: Lab, cycles: pd.Series) -> None:
    """Claims what a warp pays for one address, and for each further one."""
    claim = partial(lab.claim, clock="device", method=METHOD)
    hit = cycles[ONE_LINE, 1]

    what = "Time of a warp reading one address of constant memory, over that of one lane reading it"
    claim("broadcast", what, hit / cycles[ONE_LANE, 1], "×", documented="constant_broadcast")
    what = "Latency that each further address adds to a warp's read of constant memory"
    claim("cost_of_an_address", what, (cycles[ONE_LINE, 16] - hit) / 15, "cycles", better="lower")


def of_serialising(lab: Lab, cycles: pd.Series) -> None:
    """Sets what a warp's read is repeated for beside each of the two guides."""
    hit = cycles[ONE_LINE, 1]
    one_line = cycles[ONE_LINE, 16]
    many_lines = cycles[A_LINE_EACH, 16]

    repeated = "per address" if one_line - hit > 0.5 * (many_lines - hit) else "per line"
    what = "What a warp's constant read is repeated for"
    lab.claim("serialising_best_practices", what, repeated, documented="constant_per_address")
    what = "A warp's constant read of 16 lines takes over twice as long as one of a single address"
    lab.claim("serialising_profiler_guide", what, bool(many_lines > 2 * hit), documented="constant_per_line")


def of_the_working_set(lab: Lab, cycles: pd.Series) -> None:
    """Claims the largest table that stays in the first-level cache."""
    for id, arm, readers in [
        ("cache_working_set", ONE_WARP, "one warp"),
        ("cache_working_set_four_warps", FOUR_WARPS, "four warps"),
    ]:
        by_size = cycles[arm]
        cached = by_size[by_size.cummax() < 1.25 * by_size.iloc[0]]
        what = f"Largest constant table that indexed loads by {readers} still read at first-level latency"
        lab.claim(id, what, cached.index.max() / 1024, "KiB")
