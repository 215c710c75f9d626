"""The minor claims of `tree_mask`, worked out from its tables.

`spills` has the bytes that each arm's kernel spills, and `torch` its version and why it did not run.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import pandas as pd

from labkit.errors import UsageError
from labkit.lab import Lab
from labkit.measure import Comparison, Estimate
from tree_mask.arms import BITS, CHAIN, DENSE, EACH, FORMS, NONE, PACKED
from tree_mask.draft import Draft
from tree_mask.trees import Tree, chain

METHOD = "events around a graph of 20 passes; what fits L2 is warm"
_COLD_METHOD = "events around a graph of 20 passes over ten copies of the prefix"
_STEP_IDS = ("saved_by_wgmma", "saved_by_pairs", "saved_by_evict_first", "saved_by_programmatic_edge")


def of_malformed_trees(lab: Lab, ancestor_bits: Callable[[Tree], object]) -> None:
    """Claims that no malformed tree gets a mask."""

    def refused(parents: Tree) -> bool:
        try:
            ancestor_bits(parents)
        except UsageError:
            return True
        return False

    malformed: list[Tree] = [(), chain(65), (-1, 1), (-1, 2, 1), (-2,)]
    what = "A draft tree that is empty, is too large, or has a cycle or a missing parent"
    lab.claim("malformed_tree", what, "refused" if all(map(refused, malformed)) else "accepted")


def of_the_build(lab: Lab, built: pd.DataFrame) -> None:
    """Claims the portable kernel's tile size, and the most that any arm spills."""
    what = "Positions in a tile of the portable attention kernel on this card"
    lab.claim("tile_size", what, built["tile"].max(), "positions")
    spilling = built.index[built["spilled"] > 0]
    what = "Most that a thread of any attention kernel spills"
    lab.claim("most_spilled", what, built["spilled"].max(), "bytes", note=", ".join(spilling))


def of_leaks(lab: Lab, leaked: pd.DataFrame) -> None:
    """Claims how many outputs a hidden node moved."""
    totals = leaked.groupby("arm").sum()
    masked = totals.loc[[BITS, DENSE]].sum()
    lab.claim(
        "hidden_node_leaks",
        "Outputs that change by a bit when a node hidden from them is overwritten",
        masked["leaked to"],
        "nodes",
        note=f"of {masked['hidden from']}",
        inconclusive="" if totals["leaked to"][NONE] else "nothing leaks even with no mask",
    )


def of_the_error(lab: Lab, errors: pd.DataFrame, prefix: int) -> None:
    """Claims the kernel's error against float64."""
    what = f"Norm of the tree pass's error over that of the float64 result: prefix {prefix:,}"
    lab.claim("relative_error", what, 100 * errors["streaming"][0], "%", clock="device", better="lower")


def added_time(
    lab: Lab,
    spills: Mapping[str, int],
    id: str,
    statement: str,
    times: Comparison,
    arm: str,
    baseline: str,
    **about: Any,
) -> None:
    """Claims the percentage that `arm` adds to `baseline`. It is inconclusive if they spill unequally."""
    if spills[arm] != spills[baseline]:
        # The dense mask is its own cause of spilling: it holds its bytes in registers.
        field = "note" if arm == DENSE else "inconclusive"
        about[field] = f"the two kernels spill {spills[arm]} and {spills[baseline]} bytes"
    percent = times.ratio(arm, baseline).map(lambda ratio: 100 * (ratio - 1))
    lab.claim(id, statement, percent, "%", method=METHOD, **about)


def of_the_other_masks(lab: Lab, passes: Comparison, spills: Mapping[str, int], setting: str) -> None:
    """Claims what the chain and the dense mask add, a tree pass's time, and the control."""
    for id, arm in {"chain_mask_cost": CHAIN, "dense_mask_cost": DENSE}.items():
        what = f"Time that a {arm} adds to attention with no mask: {setting}"
        added_time(lab, spills, id, what, passes, arm, NONE)
    what = f"An attention pass with the tree bitmask: {setting}"
    lab.claim("pass_time", what, passes.time(BITS), "µs", better="lower", method=METHOD)
    what = "A/A control: attention with no mask minus a second copy of itself"
    lab.claim("control", what, passes.control(), "µs", method=METHOD)


def of_splitting(lab: Lab, split: pd.DataFrame, passes: Comparison, prefix: int) -> None:
    """Claims what splitting the prefix gains. `split` has the median time for each number of splits."""
    unsplit_us = split.loc[(split["prefix"] == prefix) & (split["splits"] == 1), "value"].iloc[0]
    what = f"An attention pass with one split, over one that fills the card: prefix {prefix:,}"
    lab.claim("split_speedup", what, passes.time(BITS).map(lambda us: unsplit_us / us), "×", method=METHOD)


def of_the_instructions(lab: Lab, an_operation: Mapping[str, Estimate]) -> None:
    """Claims each product instruction's rate, from its microseconds an operation."""
    for name, time in an_operation.items():
        what = f"Rate of {name} alone, on random bf16"
        lab.claim(f"{name.replace('.', '_')}_rate", what, time.map(lambda us: 1e-6 / us), "TFLOP/s")


def against_torch(
    lab: Lab,
    id: str,
    times: Comparison,
    setting: str,
    torch: pd.Series,
    ours: str = BITS,
    method: str = METHOD,
) -> None:
    """Claims the speed-up of the arm `ours` over the fastest form of PyTorch in `times`."""
    what = f"The fastest of PyTorch's forms, over our tree pass: {setting}"
    if torch["problem"]:
        lab.unsupported(id, what, torch["problem"], optional=True)
        return
    us, best = min((times.time(form).value, form) for form in FORMS if form in times.rounds)
    note = f"{best}, {us:.1f} µs; {torch['version']}"
    lab.claim(id, what, times.ratio(best, ours), "×", better="higher", method=method, note=note)


def of_the_long_prefix(lab: Lab, times: Comparison, spills: Mapping[str, int], prefix: int) -> None:
    """Claims a tree pass's time at the long prefix, and what each of the tree's masks adds there."""
    what = f"An attention pass with the tree bitmask: prefix {prefix:,}"
    lab.claim("pass_time_long", what, times.time(BITS), "µs", better="lower", method=METHOD)
    for id, arm in {"tree_mask_cost_long": BITS, "dense_mask_cost_long": DENSE}.items():
        what = f"Time that a {arm} adds to attention with no mask: prefix {prefix:,}"
        added_time(lab, spills, id, what, times, arm, NONE)


def of_the_paths(lab: Lab, times: Comparison, draft: Draft, prefix: int, ending: str = "") -> None:
    """Claims the tree's speed-up over its paths, separate and packed. `ending` goes on each id."""
    rows = [len(path) * draft.heads for path in draft.paths]
    padded = sum(-(-count // 64) * 64 for count in rows)
    notes = {
        EACH: f"{sum(rows)} rows padded to {padded}, against {len(draft.tree) * draft.heads}",
        PACKED: f"{sum(rows)} rows",
    }
    for id, arm, how in [
        ("speedup_vs_paths", EACH, "separately"),
        ("speedup_vs_packed_paths", PACKED, "packed together"),
    ]:
        if arm in times.rounds:
            what = f"Verifying a tree's {len(rows)} paths {how}, over verifying the tree: prefix {prefix:,}"
            speedup = times.ratio(arm, BITS)
            lab.claim(id + ending, what, speedup, "×", better="higher", method=METHOD, note=notes[arm])


def of_the_floors(
    lab: Lab, times: Comparison, floors: Mapping[str, float], prefix: int, ending: str = ""
) -> None:
    """Claims how far a tree pass is above each floor. `ending` goes on each id."""
    for name, floor_us in floors.items():
        what = f"A tree pass over its {name} floor: prefix {prefix:,}"
        over = times.estimate(times.rounds[BITS] / floor_us)
        note = f"the floor is {floor_us:.3g} µs"
        lab.claim(f"over_{name}_floor{ending}", what, over, "×", method=METHOD, note=note)


def of_the_steps(
    lab: Lab, stepped: pd.DataFrame, steps: Sequence[str], prefix: int, torch: pd.Series
) -> None:
    """Claims the cold pass, and what each step saves on it. `steps` are those that this card ran."""
    cold = Comparison(stepped, case="cold")
    setting = f"prefix {prefix:,}, cold"
    what = f"An attention pass with the tree bitmask: {setting}"
    lab.claim("pass_time_cold", what, cold.time(steps[-1]), "µs", better="lower", method=_COLD_METHOD)
    against_torch(lab, "speedup_vs_torch_cold", cold, setting, torch, steps[-1], _COLD_METHOD)

    what = f"A tree pass with the portable kernel, over one with the Hopper kernel: prefix {prefix:,}"
    if len(steps) == 1:
        lab.unsupported("hopper_speedup", what, "wgmma needs compute capability 9.0")
        return
    speedup = Comparison(stepped, case="long").ratio(steps[0], steps[-1])
    lab.claim("hopper_speedup", what, speedup, "×", better="higher", method=METHOD)
    for id, (before, after) in zip(_STEP_IDS, pairwise(steps), strict=True):
        what = f"Time that a tree pass saves by one step ({after.removeprefix('+ ')}): {setting}"
        lab.claim(id, what, cold.difference(before, after), "µs", method=_COLD_METHOD)
