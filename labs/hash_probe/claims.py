"""The minor claims of `hash_probe`, worked out from its tables. `nbytes` is a hash table's size."""

from collections.abc import Callable
from functools import partial

import pandas as pd

from common.dram import too_small
from hash_probe.arms import COPY, KINDS, ROBIN, SMALL
from labkit.lab import Lab
from labkit.measure import Comparison


def timed_in_dram(lab: Lab, nbytes: int) -> Callable[..., None]:
    """Gives `lab.claim` with this lab's method, and with its doubt if L2 holds much of a table."""
    method = f"events on a held stream; random places in {nbytes // 2**20:,} MiB"
    return partial(lab.claim, method=method, inconclusive=too_small(nbytes, lab.card))


def of_the_hard_cases(lab: Lab, stressed: pd.DataFrame) -> None:
    """Claims how many keys the hard cases lost or doubled."""
    what = "Keys that a hash table lost or stored twice under contention, wrap-around and overflow"
    count = stressed[["lost or invented", "stored twice"]].to_numpy().sum()
    lab.claim("keys_lost_or_doubled", what, count, "keys", note=f"in {len(stressed)} tables")


def of_the_insert_rates(
    lab: Lab, inserted: pd.DataFrame, whole_fill: Comparison, last_stretch: str, nbytes: int
) -> None:
    """Claims each table's rate over the whole fill to load 0.9, and over the stretch that ends there."""
    rate = partial(timed_in_dram(lab, nbytes), unit="billion/s", better="higher")
    for kind, name in KINDS.items():
        what = f"Inserts over the whole fill, from empty to load 0.9: {kind}"
        rate(f"fill_rate_{name}", what, whole_fill.time(kind), prior="cucollections_fill")
    last = Comparison(inserted, "billions", load=0.9)
    with lab.folded("The last stretch alone"):
        for kind, name in KINDS.items():
            rate(f"insert_rate_{name}", f"Inserts over {last_stretch}: {kind}", last.time(kind))


def of_small_buckets(lab: Lab, timed: pd.DataFrame, nbytes: int) -> None:
    """Claims what buckets of half a line gain on hits, at the lowest load and at 0.9."""
    claim = timed_in_dram(lab, nbytes)
    for id, load in {"small_bucket_speedup_sparse": timed["load"].min(), "small_bucket_speedup": 0.9}.items():
        rates = Comparison(timed, "billions", load=load)
        what = f"Robin Hood's hits a second at load {load}: 64-byte buckets over 128-byte ones"
        claim(id, what, rates.ratio(f"hit: {SMALL}", f"hit: {ROBIN}"), "×")


def of_the_lookup_rates(lab: Lab, timed: pd.DataFrame, nbytes: int) -> None:
    """Claims each table's rate of hits and of misses, and the control."""
    claim = timed_in_dram(lab, nbytes)
    with lab.folded("The rate of each table, and the control"):
        for kind, name in KINDS.items():
            for outcome, load, prior in [("hit", 0.9, "cucollections_hits"), ("miss", 0.95, None)]:
                arm = f"{outcome}: {kind}"
                probes = Comparison(timed, "probes", load=load).time(arm).value
                claim(
                    f"{outcome}_rate_{name}",
                    f"Lookups that {outcome}, at load {load}: {kind}",
                    Comparison(timed, "billions", load=load).time(arm),
                    "billion/s",
                    better="higher",
                    prior=prior,
                    note=f"{probes:.2f} probes each",
                )
        what = "A/A control: Robin Hood's hits a second at load 0.9, minus a second copy of itself"
        claim("control", what, Comparison(timed, "billions", load=0.9).control(), "billion/s")


def of_the_bandwidth(lab: Lab, timed: pd.DataFrame, nbytes: int) -> None:
    """Claims the lookups' share of the bandwidth with their keys and answers counted, and the yardstick."""
    claim = timed_in_dram(lab, nbytes)
    moved = Comparison(timed, "gb_s", load=0.9)
    billions = Comparison(timed, "billions", load=0.9).rounds[f"hit: {ROBIN}"]
    gb_s = moved.rounds[f"hit: {ROBIN}"] + 8 * billions
    share = moved.estimate(100 * gb_s / moved.rounds[COPY])
    what = "Bucket, key and answer bytes a second for hits at load 0.9, as a share of a device copy's"
    claim("lookup_bandwidth_with_io", what, share, "%", better="higher")
    what = "Bandwidth of a device copy, read + written"
    claim("copy_bandwidth", what, moved.time(COPY), "GB/s", better="higher")
