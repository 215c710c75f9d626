"""The minor claims of `trie_mask`, worked out from its tables."""

from collections.abc import Callable
from functools import partial

import pandas as pd

from common.names import Names
from labkit.lab import Lab
from labkit.measure import Comparison, Estimate, summarise
from trie_mask.arms import (
    BROADCAST,
    CONSTANT,
    COPIED,
    FREE,
    GLOBAL,
    LIST_CONSTANT,
    LIST_GLOBAL,
    REPEATING,
    SEPARATE,
    SHARED,
)

PUBLISHED_US = 0.016


def method(logits: int) -> str:
    """Says how a sampling step over so many logits is timed."""
    return f"events around a graph of 200 steps over 20 placements; {logits:,} logits, in L2"


def _added_time(lab: Lab, logits: int, slack: float) -> Callable[..., None]:
    return partial(lab.claim, unit="µs", better="lower", slack=slack, method=method(logits))


def of_the_other_masks(lab: Lab, steps: Comparison, masked: Comparison, logits: int) -> None:
    """Claims what each other dense mask adds to a step, and the control."""
    added = _added_time(lab, logits, slack=0.02)
    costs = {arm: masked.difference(arm, FREE) for arm in (CONSTANT, GLOBAL, SHARED)}
    cheapest = min(costs, key=lambda arm: costs[arm].value)
    what = "Time that a dense mask, read a word a lane, adds to a sampling step from the best memory space"
    added("best_mask_cost", what, costs[cheapest], note=cheapest)
    added("mask_cost_shared", f"Time added to a sampling step: {SHARED}", costs[SHARED])
    for id, arm in {"mask_cost_separate": SEPARATE, "mask_cost_with_copy": COPIED}.items():
        added(id, f"Time added to a sampling step: {arm}", steps.difference(arm, FREE))
    what = "Time that copying a mask into constant memory adds to a sampling step"
    added("copy_cost", what, steps.difference(COPIED, CONSTANT))
    what = "A/A control: a sampling step with no mask minus a second copy of itself"
    lab.claim("control", what, masked.control(), "µs", method=method(logits))


def of_whole_steps(lab: Lab, steps: Comparison, logits: int) -> None:
    """Claims the time of a step with no mask, and with each child list."""
    ids = {FREE: "step_free", LIST_CONSTANT: "step_list_constant", LIST_GLOBAL: "step_list_global"}
    for arm, id in ids.items():
        what = f"Time of a whole sampling step: {arm}"
        if arm in steps.rounds:
            lab.claim(id, what, steps.time(arm), "µs", better="lower", method=method(logits))
        else:
            lab.unsupported(id, what, "the trie does not fit constant memory")


def of_the_trie(lab: Lab, listed: Names, synthetic: bool) -> None:
    """Claims the trie's size."""
    what = f"The trie of {len(listed.sequences)} names"
    if synthetic:
        what += ", with synthetic token ids"
    note = ""
    if not listed.trie.fits_constant_memory:
        note = "too large for constant memory: it runs from global memory"
    lab.claim("trie_size", what, listed.trie.nbytes, "bytes", note=note)


def of_the_causes(lab: Lab, apart: Comparison, logits: int) -> None:
    """Claims what the constant mask costs with each suspect taken away."""
    added = _added_time(lab, logits, slack=0.04)
    for id, arm in {"mask_cost_broadcast": BROADCAST, "mask_cost_repeating": REPEATING}.items():
        added(id, f"Time added to a sampling step: {arm}", apart.difference(arm, FREE))
    what = "Time that reading a constant mask at four addresses a warp adds to a sampling step, over one"
    added("cost_of_four_addresses", what, apart.difference(CONSTANT, BROADCAST))
    what = "Time that a constant mask, read at one address a warp, adds to a sampling step over a global one"
    added("broadcast_over_global", what, apart.difference(BROADCAST, GLOBAL))


def of_the_published_figure(lab: Lab, hits: pd.DataFrame, mask_cost: Estimate) -> None:
    """Claims whether the published figure is nearer one cached read or the mask's whole cost."""
    figures = {"consult_latency": (hits["cycles"] / hits["sm_mhz"]).median(), "mask_cost": mask_cost.value}
    nearest = min(figures, key=lambda name: abs(figures[name] - PUBLISHED_US))
    what = (
        f"Which lies nearer the {PUBLISHED_US} µs published for a mask in constant memory: "
        "what it adds to a sampling step (mask_cost), or one cached read (consult_latency)"
    )
    lab.claim("published_figure_resembles", what, nearest)


def of_the_bare_scan(lab: Lab, scans: pd.DataFrame, logits: int) -> None:
    """Claims what the constant mask adds to a kernel that stops short of the token."""
    what = "Time that the constant mask adds to a bare scan, which writes no token"
    cost = Comparison(scans).difference(CONSTANT, FREE)
    lab.claim("mask_cost_scan_only", what, cost, "µs", method=method(logits))


def of_the_widest_lists(lab: Lab, by_children: pd.DataFrame, logits: int) -> None:
    """Claims up to how many children each list beats the dense mask."""
    times = summarise(by_children, ["arm", "x"]).pivot(index="x", columns="arm", values="value")
    for name, arm in {"constant": LIST_CONSTANT, "global": LIST_GLOBAL}.items():
        what = f"Widest swept node at which a child list in {name} memory beats the global dense mask"
        widest = max(times.index[times[arm] < times[GLOBAL]], default=0)
        lab.claim(f"list_wins_up_to_{name}", what, widest, "children", clock="device", method=method(logits))


def of_swapping(lab: Lab, swaps: pd.DataFrame, names: int) -> None:
    """Claims that a graph sees a new trie at once, and what copying one in costs."""
    what = "A trie copied to constant memory in stream order is seen by a graph's very next replay"
    lab.claim("swap_takes_effect", what, swaps["wrong"].sum() == 0)
    lab.claim(
        "swap_cost",
        f"Device time that copying in a trie of {names} names adds before a replay",
        Comparison(swaps).difference("swapped", "same trie"),
        "µs",
        better="lower",
        slack=0.3,
        method="events on a held stream; device-to-device copy",
    )
