"""The minor claims of `virtual_memory`, worked out from its tables."""

from functools import partial

import pandas as pd

from common.rules import claim_refusal, claim_rule
from labkit.lab import Lab
from labkit.measure import Comparison, Estimate
from virtual_memory.arms import ALLOCATED, AT_START, BESIDE, COPY, IDLE, KEPT, MAP, MAP_MANY, MAPPED, POOL
from virtual_memory.in_the_decoder import CACHED, CONTEXT
from virtual_memory.timers import REPLY_TOKENS

METHOD = "host clock, Python included; the mean of 16 growths in a row, of a cache of 256 MiB"
_NO_POOLS = "this card has no stream-ordered allocator"
#: For each arm: the ending of its claims' ids, and how it grows.
_ARMS = {
    MAP: ("map", "by mapping a granule"),
    COPY: ("copy", "by a copy to a larger block"),
    POOL: ("pool", "by a block from a pool with the default release threshold"),
    KEPT: ("kept", "by a block from a pool that has kept an earlier cache's memory"),
}
_REFUSALS = {
    "create_needs_granules": "Creating half a granule of memory",
    "map_needs_alignment": "Mapping at an address that is half a granule off",
    "map_takes_no_offset": "Mapping only the second granule of a block",
    "map_needs_bare_addresses": "Mapping over an address that is mapped already",
    "access_needs_mapping": "Setting access on a range whose end is not mapped",
    "unmap_needs_the_whole": "Unmapping half of what one call mapped",
}
_OF_POOLS = {
    "pool_releases": "By default a pool gives its free memory back when the host synchronises",
    "pool_keeps": "With the largest release threshold, a pool keeps free memory as the host synchronises",
    "pool_trims": "Trimming a pool gives back the memory that it kept",
    "pool_reuses_in_stream": "A stream reuses a block that it freed, before the card has come to that free",
    "pool_does_not_block": "Allocating and freeing in stream order return while a kernel ahead still runs",
}


def of_the_growths(lab: Lab, idle: Comparison, granule: str) -> None:
    claim = partial(lab.claim, unit="µs", clock="host", method=METHOD)
    what = "Time of growing a cache of 256 MiB by a copy, over that of mapping a granule"
    lab.claim("map_speedup", what, idle.ratio(COPY, MAP), "×", better="higher", clock="host", method=METHOD)
    with lab.folded("The other ways to grow"):
        claim("grow_time_many", f"Time to map 32 granules of {granule} at once", idle.time(MAP_MANY))
        for arm in (COPY, POOL, KEPT):
            id, how = _ARMS[arm]
            what = f"Time to grow a cache of 256 MiB by {granule} on an idle card, {how}"
            if arm in idle.rounds:
                claim(f"grow_time_{id}", what, idle.time(arm))
            else:
                lab.unsupported(f"grow_time_{id}", what, _NO_POOLS)
        claim("control", "A/A control: the time of mapping a granule, minus that of its twin", idle.control())


def stall(meanwhile: pd.DataFrame, arm: str) -> Estimate:
    """Estimates what growing adds to the slowest token of a reply."""
    return Comparison(meanwhile, "longest_us").difference(arm, AT_START)


def of_the_stalls(lab: Lab, meanwhile: pd.DataFrame) -> None:
    times, slowest = Comparison(meanwhile), meanwhile.groupby("arm")["longest_us"].max()
    with lab.folded("Each way, beside the decoder"):
        for arm, (id, how) in _ARMS.items():
            stalls = f"Extra time of the slowest token of a reply, while another cache grows {how}"
            takes = f"Time to grow a cache {how}, while a decoder writes a reply of {REPLY_TOKENS} tokens"
            if arm not in times.rounds:
                lab.unsupported(f"stall_{id}", stalls, _NO_POOLS)
                lab.unsupported(f"grow_time_{id}_beside", takes, _NO_POOLS)
                continue
            note = f"the slowest took {slowest[arm]:,.0f} µs, and {slowest[AT_START]:,.0f} with no growth"
            method = "the card's clock at the end of each pass of the 1b shape"
            lab.claim(f"stall_{id}", stalls, stall(meanwhile, arm), "µs", method=method, note=note)
            method = "host clock; the mean of the growths that began during a reply, 16 at most"
            lab.claim(f"grow_time_{id}_beside", takes, times.time(arm), "µs", clock="host", method=method)


def call_table(calls: pd.DataFrame) -> pd.DataFrame:
    """Lays out each call's median times, and the slowest token that the decoder had beside it."""
    medians = calls.groupby("arm").median(numeric_only=True)
    rows = [
        [name, medians[name][IDLE], medians[name][BESIDE], medians[f"{name} longest_us"][BESIDE]]
        for name in calls.filter(regex=r"^cu\w+$")
    ]
    return pd.DataFrame(rows, columns=["µs", "idle", "beside the decoder", "its slowest token"]).round(1)


def of_the_calls(lab: Lab, calls: pd.DataFrame) -> None:
    with lab.folded("The calls of a growth, and of giving it back"):
        for name in ("cuMemCreate", "cuMemMap", "cuMemSetAccess", "cuMemUnmap"):
            times = Comparison(calls, name)
            note = f"{times.time(IDLE).value:,.0f} µs on an idle card"
            what = f"Time of {name} for one granule, while a decoder writes a reply of {REPLY_TOKENS} tokens"
            id = name.removeprefix("cuMem").lower().removeprefix("set")
            lab.claim(f"{id}_time", what, times.time(BESIDE), "µs", clock="host", note=note)


def of_the_decoder(lab: Lab, reads: pd.DataFrame, decoders: pd.DataFrame) -> None:
    what = "Time to read 1 GiB that is mapped a granule at a time, over that of one allocation"
    lab.claim("read_cost", what, Comparison(reads).ratio(MAPPED, ALLOCATED), "×", better="lower")
    what = f"Time of a 1b token after {CACHED:,} in a cache that has grown, over one allocated at once"
    lab.claim(
        "token_cost", what, Comparison(decoders).ratio(MAPPED, ALLOCATED), "×", better="lower", clock="host"
    )

    taken = decoders.groupby("arm")["taken"].first() / 2**20
    what = (
        f"Memory that a new decoder of the 1b shape takes beyond its weights, with a context of {CONTEXT:,}"
    )
    note = f"{taken[ALLOCATED]:,.0f} MiB with its cache allocated at once"
    lab.claim("decoder_memory", what, taken[MAPPED], "MiB", method="the driver's free memory", note=note)
    grow_us, grows_by = decoders[["grow_us", "grows_by"]].iloc[0]
    what = f"Time that a request of the 1b shape waits for its cache to grow, once in {grows_by:,.0f} tokens"
    lab.claim(
        "decoder_grow_time", what, grow_us, "µs", clock="host", method="a granule for each of 16 layers"
    )


def of_the_rules(lab: Lab, mapping: pd.Series, pools: pd.Series | None, waits: pd.Series) -> None:
    rule = partial(claim_rule, lab)
    with lab.folded("What the driver refuses"):
        for id, what in _REFUSALS.items():
            claim_refusal(lab, id, what, mapping[id])
    with lab.folded("Mappings and pools"):
        what = "An array that has grown by a mapping keeps its address and its contents"
        rule("grows_in_place", what, mapping["grows_in_place"])
        took = mapping["reserving_takes"]
        what = "Reserving a TiB of addresses takes less than a granule of the card's memory"
        rule("reserving_is_free", what, took < mapping["granule"], note=f"it took {took:,} bytes")
        rule(
            "mapping_starts_closed", "A new mapping has no access until that is set", mapping["opens_closed"]
        )
        what = "Memory whose handle was released stays allocated until it is unmapped, and is then freed"
        rule("memory_lives_while_mapped", what, mapping["lives_while_mapped"])
        what = "A granule that is mapped twice shows at one address what a finished copy wrote at the other"
        rule("aliases_agree", what, mapping["aliases_agree"])
        for id, what in _OF_POOLS.items():
            if pools is None:
                lab.unsupported(id, what, _NO_POOLS)
            else:
                rule(id, what, pools[id])

    what = "{} waits for a running kernel that does not use its memory"
    for name, id in (("cuMemSetAccess", "access_waits"), ("cuMemUnmap", "unmap_waits")):
        note = 'the reference calls it synchronous "for most use cases", and does not say with what'
        lab.claim(id, what.format(name), bool(waits[name]), note=note)
    lab.claim("allocating_waits", what.format("cuMemAlloc"), bool(waits["cuMemAlloc"]))
    rule("free_may_wait", what.format("cuMemFree"), waits["cuMemFree"])
