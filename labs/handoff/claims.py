"""The minor claims of `handoff`, worked out from its tables."""

from collections.abc import Callable

import pandas as pd

from handoff import arms
from labkit.lab import Lab
from labkit.measure import Comparison
from labkit.records import cite

TIME_IDS = {
    arms.EDGE: "time_graph_edge",
    arms.STREAM: "time_stream",
    arms.PROGRAMMATIC_LAUNCH: "time_programmatic_launch",
    arms.PROGRAMMATIC: "time_programmatic_edge",
    arms.GRID: "time_grid_barrier",
    arms.ATOMIC: "time_atomic_barrier",
    arms.TAGGED: "time_tagged_words",
    arms.BARRIER: "time_cluster_barrier",
    arms.INBOX: "time_cluster_inbox",
    arms.FLOOR: "time_stage_alone",
}
_NEEDS_HOPPER = "needs compute capability 9.0"


def method(stages: int) -> str:
    """Says how a stage is timed."""
    return f"events on a held stream, over a chain of {stages}; one word a block; all in cache"


def of_the_launch_sizes(lab: Lab, limits: pd.DataFrame, largest: pd.Series) -> None:
    """Sets each launch that was accepted or refused beside its documented limit."""
    grids = limits[limits["launch"] == "cooperative"]
    what = "A cooperative launch of all the blocks that fit at once"
    _of_a_launch(lab, "cooperative_at_limit", what, "cooperative_fits", grids.head(1))
    what = "A cooperative launch of one block more than fit at once"
    _of_a_launch(lab, "cooperative_over_limit", what, "cooperative_no_more", grids.tail(1))

    clusters = limits[limits["launch"] == "cluster"]
    what = "A launch with clusters of 8 blocks"
    _of_a_launch(lab, "cluster_of_8", what, "portable_cluster", clusters[clusters["blocks"] == 8])
    what = "A launch with clusters of 16 blocks, without the opt-in"
    _of_a_launch(lab, "cluster_of_16_unasked", what, "cluster_opt_in", clusters[clusters["blocks"] == 16])

    what = "Largest cluster that runs with the opt-in"
    if clusters.empty:
        lab.unsupported("largest_cluster", what, _NEEDS_HOPPER)
    else:
        lab.claim("largest_cluster", what, largest.get("cluster, opted in", 0), "blocks")


def _of_a_launch(lab: Lab, id: str, what: str, documented: str, tried: pd.DataFrame) -> None:
    """Claims the outcome in the one row of `tried`, which has none on a card without clusters."""
    if tried.empty:
        lab.unsupported(id, what, _NEEDS_HOPPER)
        return
    blocks, refused, ran = tried.iloc[0][["blocks", "refused", "ran"]]
    if refused:
        outcome = "refused"
    elif ran == blocks:
        outcome = "accepted"
    else:
        outcome = "lost blocks"
    lab.claim(id, what, outcome, documented=documented, driver_reported=refused, note=f"{blocks} blocks")


def of_each_arm(
    lab: Lab, handoffs: Comparison, blocks: int, stages: int, why_not: Callable[[str, int], str]
) -> None:
    """Claims each arm's time a stage, and the control. `why_not` says why an arm cannot have `blocks`."""
    with lab.folded("The time of each arm, and the control"):
        for arm, id in TIME_IDS.items():
            what = f"Time a stage of {blocks} blocks: {arm}"
            if reason := why_not(arm, blocks):
                lab.unsupported(id, what, reason)
            else:
                lab.claim(id, what, handoffs.time(arm), "µs", better="lower", method=method(stages))
        what = "A/A control: the time a stage with graph edges, minus a second copy of itself"
        lab.claim("control", what, handoffs.control(), "µs", method=method(stages))


def of_visibility(lab: Lab, seen: pd.DataFrame | None) -> None:
    """Claims what a programmatic dependent reads before and after its wait. `seen` needs Hopper."""
    stale = "Stale reads after griddepcontrol.wait, of words written after the trigger"
    early = "A programmatic dependent starts before the earlier kernel has written"
    if seen is None:
        lab.unsupported("stale_after_wait", stale, _NEEDS_HOPPER)
        lab.unsupported("overlaps_before_wait", early, _NEEDS_HOPPER)
        return
    reads, before, after = seen.iloc[0]
    lab.claim(
        "stale_after_wait",
        stale,
        after,
        "reads",
        documented="wait_shows_writes",
        note=f"of {reads:,}",
        inconclusive="" if before else "the kernels never overlapped",
    )
    lab.claim("overlaps_before_wait", early, before > 0, documented="dependent_may_overlap")


def of_a_cooperative_body(lab: Lab, tried: pd.DataFrame) -> None:
    """Claims whether a grid barrier works inside a WHILE node."""
    refused, passes, left_early = tried.iloc[0]
    if refused:
        outcome = "refused"
    elif passes == 20 and left_early == 0:
        outcome = "works"
    else:
        outcome = "wrong"
    what = "A cooperative kernel in a WHILE body, with its barrier checked on 20 passes"
    documented = cite("cooperative_in_body", "refused" if lab.card["mps"] else "works")
    lab.claim("cooperative_in_while", what, outcome, documented=documented, driver_reported=refused)
