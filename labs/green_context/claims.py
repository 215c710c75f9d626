"""The minor claims of `green_context`, worked out from its tables."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from common.kernel_chain import ALONE, LINK_BYTES, STREAMING_LINKS
from common.tails import Tails
from green_context.arms import CHAINS, SMALL, STREAMING, WHOLE_CARD, Arm, Chain
from labkit.lab import Lab

METHOD = "the card's clock at the end of each chain, over the median chain alone on the whole card"
_NEEDS_HOPPER = "needs compute capability 9.0"


def id_of(chain: Chain, arm: Arm) -> str:
    """Gives the ending of the ids of an arm's claims."""
    id = f"{chain.kind}_{arm.protection}_{arm.bound or 'alone'}"
    return f"{id}_edges" if arm.edges else id


def _in_words(chain: Chain, arm: Arm, granted: int) -> str:
    edges = " with programmatic edges" if arm.edges else ""
    place = "at high priority" if arm.sms == WHOLE_CARD else f"in a partition of {granted} SMs"
    job = f"beside a job bound by {arm.bound}" if arm.bound else "with no job"
    return f"a {chain.label}{edges} {place} {job}"


def of_each_arm(
    lab: Lab, tails: Mapping[Chain, Tails], arms: Mapping[Chain, Sequence[Arm]], headline: Arm, granted: int
) -> None:
    """Claims each arm's median, tail and cost to the job, but for the small chain's tail in `headline`."""
    claim = partial(lab.claim, method=METHOD)
    with lab.folded("Each arm"):
        for chain in CHAINS:
            found = tails[chain]
            for arm in arms[chain]:
                id = id_of(chain, arm)
                subject = _in_words(chain, arm, granted)
                alone = "alone, without them," if arm.edges else "alone"
                ratio = f"of {subject}, over its time {alone} on the whole card"
                claim(f"median_{id}", f"Median time {ratio}", found.median(arm.label), "×")
                if (chain, arm) != (SMALL, headline):
                    what = f"99th percentile {ratio}"
                    claim(f"tail_{id}", what, found.tail(arm.label), "×", note=found.note(arm.label))
                if arm.bound:
                    what = f"Share of its rate that the job loses to {subject}"
                    lost = found.job_loses(arm.label, alone=arm.bound)
                    claim(f"job_loses_{id}", what, lost, "%", method="the starts of its kernels")


def of_the_chains_alone(lab: Lab, tails: Mapping[Chain, Tails]) -> None:
    """Claims each chain's time with the card to itself, and the control."""
    claim = partial(lab.claim, method="the card's clock")
    with lab.folded("The chains alone, and the control"):
        rate = tails[STREAMING].medians.time(ALONE).map(lambda us: STREAMING_LINKS * LINK_BYTES / us / 1000)
        claim("streaming_bandwidth", "Bandwidth of a streaming chain alone on the whole card", rate, "GB/s")
        for chain in CHAINS:
            what = f"Median time of a {chain.label} alone on the whole card"
            claim(f"{chain.kind}_alone", what, tails[chain].medians.time(ALONE), "µs", better="lower")
        what = "A/A control: the time of a small chain alone, minus a second copy of itself"
        claim("control", what, tails[SMALL].medians.control(), "µs")


def _sms_used(noted: pd.DataFrame) -> Mapping[str, set[int]]:
    """Collects the SMs that each way of launching ran on. A block that never ran has 2^32 for its SM."""
    ran = noted[noted["sm"] < 2**32]
    return defaultdict(set, ran.groupby("way")["sm"].agg(set).to_dict())


def of_what_works_inside(lab: Lab, noted: pd.DataFrame) -> None:
    """Claims whether a graph, a WHILE node and clusters run in a green context, and stay on its SMs."""
    used = _sms_used(noted)
    for way, what, documented in [
        ("graph", "A graph captured in a green context", None),
        ("while", "A WHILE node in a green context", None),
        ("cluster", "A kernel with clusters of 8 in a green context", "green_clusters"),
    ]:
        tried = noted[noted["way"] == way]
        if tried.empty:
            lab.unsupported(f"{way}_inside", what, _NEEDS_HOPPER)
        elif refusal := tried["refusal"].iloc[0]:
            lab.claim(f"{way}_inside", what, "refused", documented=documented, note=refusal)
        else:
            outcome = "works" if used[way] and used[way] <= used["kernel"] else "strays"
            lab.claim(f"{way}_inside", what, outcome, documented=documented, note=f"on {len(used[way])} SMs")


def of_cluster_sizes(lab: Lab, observed: pd.Series) -> None:
    """Claims what finer partitions cost in the size of a cluster."""
    id = "green_finer_clusters"
    what = "The largest cluster in a green context of 16 SMs is smaller with IGNORE_SM_COSCHEDULING"
    if "finer" not in observed:
        lab.unsupported(id, what, _NEEDS_HOPPER)
        return
    finer = observed["finer"]
    usual = observed["usual"]
    lab.claim(id, what, bool(finer < usual), documented=id, note=f"{finer} blocks, against {usual}")


def of_splitting(lab: Lab, usual: pd.Series, finer: pd.Series, observed: pd.Series) -> None:
    """Sets the SMs granted for each request, without the flag and with it, beside the documented rules."""
    least, step = (8, 8) if lab.card["sm"] >= 90 else (4, 2)
    lower = usual[: lab.card["multiprocessors"] // 2]
    rounded_up = np.maximum(least, -(-lower.index // step) * step)
    what = f"A green context's request for up to half the card's SMs is rounded up to a multiple of {step}"
    _rule(lab, "green_granularity", what, bool((lower == rounded_up).all()))

    what = "A green context's request for one SM gets fewer with IGNORE_SM_COSCHEDULING than without"
    _rule(lab, "green_finer", what, bool(0 < finer[1] < usual[1]))

    what = "Splitting a group of SMs that came straight from a split"
    doubt = "a green context's SMs could not be split either" if observed["control"] else ""
    _rule(lab, "green_split_once", what, "refused" if observed["again"] else "accepted", doubt)


def of_confinement(lab: Lab, noted: pd.DataFrame, observed: pd.Series, granted: int) -> None:
    """Sets where and when a green context's blocks ran beside the documented rules."""
    used = _sms_used(noted)
    what = "A kernel in a green context stays on as many SMs as were granted"
    _rule(lab, "green_confines", what, len(used["kernel"]) <= granted)

    what = "SMs that both of two green contexts from one split used"
    doubt = "" if used["group 1"] else "the card has no second group"
    _rule(lab, "green_disjoint", what, len(used["group 0"] & used["group 1"]), doubt)

    what = "A graph runs where it was captured, whether it is launched inside a green context or outside"
    doubt = "" if used["graph"] and used["foreign graph"] else "a graph was refused"
    keeps = used["graph"] <= used["kernel"] < used["foreign graph"]
    _rule(lab, "green_graph_keeps_context", what, keeps, doubt)

    what = "A block starts in a green context while blocks of 5 ms fill the rest of the card"
    _rule(lab, "green_starts_at_once", what, bool(observed["started_us"] < observed["first_free_us"]))


def _rule(lab: Lab, id: str, what: str, outcome: float | str, doubt: str = "") -> None:
    lab.claim(id, what, outcome, documented=id, inconclusive=doubt)
