"""The minor claims of `cache_copy`, worked out from its tables."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from cache_copy.arms import ALONE, BATCH, EACH, IN, KERNEL, OUT, OVERLAPPING, QUEUED, UNPINNED, WHOLE
from common.rules import claim_refusal, claim_rule
from labkit.errors import UsageError
from labkit.lab import Lab
from labkit.measure import Comparison, Estimate, summarise

METHOD = "host clock from the first call to the last byte's arrival; 1,024 pages, scattered on both sides"
#: For each arm: the ending of its claims' ids, and how it copies.
_ARMS = {
    WHOLE: ("unbroken", "as one unbroken copy of pinned memory"),
    KERNEL: ("kernel", "by a kernel, as scattered pinned pages of 32 KiB"),
    BATCH: ("batch", "by one batch of scattered pinned pages of 32 KiB"),
    OVERLAPPING: ("overlapping", "by one batch with the overlap flag, of scattered pinned pages of 32 KiB"),
    EACH: ("each", "by a call from Python for each pinned page of 32 KiB"),
    QUEUED: ("queued", "by a copy for each pinned page of 32 KiB, with no time for the host's calls"),
    UNPINNED[WHOLE]: ("pageable", "as one unbroken copy of pageable memory"),
    UNPINNED[BATCH]: ("pageable_batch", "by one batch of scattered pageable pages of 32 KiB"),
}
_WAYS = {IN: "in", OUT: "out"}


@dataclass(frozen=True)
class Yours:
    """The reader's own conversation. A 0 stands for the figure of the model that was measured."""

    tokens: int
    prompt_ms: float
    token_kib: float

    def __post_init__(self) -> None:
        if self.token_kib and not self.prompt_ms:
            raise UsageError("With token_kib, give prompt_ms too: the time measured here is another model's.")


def with_rates(samples: pd.DataFrame) -> pd.DataFrame:
    return samples.assign(gb_s=samples["nbytes"] / samples["us"] / 1000)


def best(rates: Comparison) -> str:
    """Names the quickest way that a program has for scattered pages."""
    return max((KERNEL, BATCH, EACH), key=lambda arm: rates.time(arm).value)


def of_the_rates(lab: Lab, inward: Comparison, outward: Comparison) -> None:
    claim = partial(lab.claim, clock="host", method=METHOD)
    what = "Best rate at which scattered pages of 32 KiB go from the card to the host"
    claim("save_rate", what, outward.time(best(outward)), "GB/s", better="higher", note=best(outward))
    speedup = "Rate of {} over that of {}, for scattered pages of 32 KiB on their way to the card"
    what = speedup.format("a batch", "a copy a page with no time for the host's calls")
    claim("batch_speedup", what, inward.ratio(BATCH, QUEUED), "×", better="higher")
    what = speedup.format("a kernel", "a batch")
    claim("kernel_speedup", what, inward.ratio(KERNEL, BATCH), "×", better="higher")
    with lab.folded("Each arm's rate to the card"):
        for arm in (arm for arm in _ARMS if arm in inward.rounds):
            id, how = _ARMS[arm]
            what = f"Rate at which 32 MiB go to the card {how}"
            if arm == QUEUED:
                lab.claim(f"rate_{id}", what, inward.time(arm), "GB/s", method="events, behind a held stream")
            else:
                claim(f"rate_{id}", what, inward.time(arm), "GB/s")
        claim(
            "control",
            "A/A control: an unbroken copy's rate, minus that of its twin",
            inward.control(),
            "GB/s",
        )


def knee(swept: pd.DataFrame, arm: str) -> float | str:
    """Finds the smallest page, in KiB, from which on an arm has half the rate of an unbroken copy."""
    rates = swept[swept["direction"] == IN].pivot_table("gb_s", "page_kib", "arm", "median")
    is_fast = (rates[arm] >= rates[WHOLE] / 2)[::-1].cummin()
    return is_fast.index[is_fast].min() if is_fast.any() else f"more than {rates.index.max()}"


def of_the_knees(lab: Lab, swept: pd.DataFrame) -> None:
    sizes = ", ".join(map(str, sorted(swept["page_kib"].unique())))
    for arm in (KERNEL, BATCH, QUEUED):
        what = f"Smallest page that goes to the card at half an unbroken copy's rate or more, with {arm}"
        lab.claim(
            f"knee_{_ARMS[arm][0]}", what, knee(swept, arm), "KiB", clock="host", note=f"of {sizes} KiB"
        )


def slowdown(meanwhile: pd.DataFrame, arm: str, direction: str) -> Estimate:
    tokens = Comparison(meanwhile, "token_us", direction=direction)
    return tokens.ratio(arm, ALONE).map(lambda ratio: 100 * (ratio - 1))


def of_the_decoder(lab: Lab, meanwhile: pd.DataFrame) -> None:
    with lab.folded("What each way costs the decoder"):
        for direction, way in _WAYS.items():
            rates = Comparison(meanwhile, "gb_s", direction=direction)
            for arm in (KERNEL, BATCH, OVERLAPPING):
                id, how = _ARMS[arm]
                lab.claim(
                    f"slowdown_{id}_{way}",
                    f"Extra time of a 1b token while caches go {direction} without pause, {how}",
                    slowdown(meanwhile, arm, direction),
                    "%",
                    method="the card's clock at the end of each pass",
                    note=f"the copies then ran at {rates.time(arm).value:.1f} GB/s",
                )


def of_the_rules(lab: Lab, tried: pd.Series, inward: Comparison) -> None:
    rule, refused = partial(claim_rule, lab), partial(claim_refusal, lab)

    def faster(arm: str, other: str) -> bool:
        return inward.ratio(arm, other).low > 1

    rule(
        "pinned_is_faster",
        "A copy of pinned memory is faster than one of pageable",
        faster(WHOLE, UNPINNED[WHOLE]),
    )
    rule("one_copy_is_faster", "One large copy is faster than a copy for each page", faster(WHOLE, QUEUED))
    waits = tried[["pinned_in_waits", "pinned_out_waits", "batch_waits"]].any()
    what = (
        "Asynchronous copies of pinned memory, singly or in a batch, return while a kernel ahead still runs"
    )
    rule("pinned_copy_returns", what, not waits)
    for direction, way in _WAYS.items():
        what = f"An asynchronous copy of 2 MiB of pageable memory {direction} waits for a kernel ahead of it"
        lab.claim(
            f"pageable_{way}_waits", what, bool(tried[f"pageable_{way}_waits"]), note="the text allows either"
        )
    what = "cuMemcpyHtoD of 2 MiB of pageable memory waits for a kernel in the default stream"
    rule("plain_copy_waits", what, tried["plain_pageable_waits"])
    what = "cuMemcpyDtoD, though not named asynchronous, returns while a kernel ahead still runs"
    rule("device_copy_returns", what, not tried["plain_on_card_waits"])
    rule(
        "copy_overlaps_kernel",
        "A pinned copy ends while another stream's kernel runs",
        not tried["other_stream_waits"],
    )
    what = "A copy to the host ends while a copy to the card is under way"
    if tried["engines"] >= 2:
        rule("copies_overlap", what, tried["both_ways"], note=f"the card has {tried['engines']} copy engines")
    else:
        lab.unsupported("copies_overlap", what, "needs two copy engines")

    what = "A batch reads what the stream wrote before it, and the stream then reads what the batch wrote"
    rule("batch_in_stream_order", what, tried["in_stream_order"])
    what = "With the order DURING_API_CALL, a batch's source may be overwritten once the call returns"
    doubt = "that was harmless in stream order too" if tried["free_in_stream_order"] else ""
    rule("batch_frees_source", what, tried["free_after_call"], doubt)
    what = "Copies in a batch that read the result of the copy listed just before them"
    note = "undefined behaviour, so never rely on it"
    lab.claim("batch_dependent_copies", what, tried["percent_in_order"], "%", clock="device", note=note)
    refused("batch_needs_a_stream", "A batch in the legacy NULL stream", tried["null_stream"])
    refused(
        "batch_needs_an_order",
        "A batch whose attributes name no order for reading the source",
        tried["no_order"],
    )


def recomputed(prompts: pd.DataFrame) -> pd.DataFrame:
    """Estimates the milliseconds of computing a cache again, for each length."""
    return summarise(prompts.assign(ms=prompts["us"] / 1000), "tokens", "ms")


def recomputed_ms(prompts: pd.DataFrame, tokens: int) -> float | None:
    """Reads that time off between the measured lengths, on logarithmic scales. Gives None beyond them."""
    times = recomputed(prompts)
    if (
        not times["tokens"].min() <= tokens <= times["tokens"].max() + 1
    ):  # a model's last position is its reply's
        return None
    return float(np.exp(np.interp(np.log(tokens), np.log(times["tokens"]), np.log(times["value"]))))


def of_the_choice(lab: Lab, gb_s: Estimate, prompts: pd.DataFrame, name: str, yours: Yours) -> None:
    """Claims the gain of a copy over computing again, for the reader's length and any figures of theirs."""
    whose = "your engine" if yours.prompt_ms else name
    what = f"Time that {whose} takes to compute {yours.tokens:,} tokens' cache, over that of bringing it back"
    if (problem := prompts["problem"][0]) and not yours.token_kib:
        lab.unsupported("restore_speedup", what, problem)
    elif computing_ms := yours.prompt_ms or recomputed_ms(prompts, yours.tokens):
        kib = yours.token_kib or prompts["token_bytes"][0] / 1024
        restoring_ms = gb_s.map(lambda rate: yours.tokens * kib * 1024 / rate / 1e6)
        speedup = restoring_ms.map(lambda ms: computing_ms / ms)
        note = f"{computing_ms:,.1f} ms against {restoring_ms.value:,.1f}"
        what += f" at {kib:,g} KiB a token"
        lab.claim("restore_speedup", what, speedup, "×", better="higher", clock="host", note=note)
    else:
        timed = f"{prompts['tokens'].min():,.0f} to {prompts['tokens'].max():,.0f}"
        lab.unsupported("restore_speedup", what, f"prompts were timed from {timed} tokens, so give prompt_ms")
