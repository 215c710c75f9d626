"""The minor claims of `l2_window`, worked out from its tables."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from l2_window.arms import COLD, FIRST, FITTED, HOME, LARGEST, LAST, WARM, WINDOW
from labkit.lab import Lab
from labkit.measure import Comparison, Estimate, median_interval

MiB = 2**20
_BLIND = "the probe cannot tell warm from cold"
_FAR = 1.35  # a hit that takes so many times a warm one's median came from the other partition
_DOCUMENTED_ROUTES = ("stream", "launch", "graph_node")
_ROUTES = {
    "stream": "a stream",
    "launch": "a single launch",
    "graph_node": "a graph's kernel node",
    "while_body": "a kernel node in a WHILE body",
    "captured_stream": "a stream from which a graph is captured",
    "launching_stream": "a stream into which a graph is launched",
}


def of_the_requests(lab: Lab, found: pd.Series) -> str:
    """Claims what becomes of NVIDIA's sample request and of an oversized one. Returns the latter's fate."""
    sample = min(0.75 * lab.card["l2_bytes"], lab.card["max_persisting_l2_bytes"])
    lab.claim(
        "sample_request",
        "The set-aside that NVIDIA's sample code asks for: the smaller of 75% of L2 and the device's maximum",
        "granted" if sample <= found["ceiling"] else "refused",
        documented="sample_request",
    )
    stays = found["granted"] == found["earlier"]
    if found["refused"]:
        outcome = "refused"
    elif stays:
        outcome = "ignored"
    else:
        outcome = "clamped"
    lab.claim(
        "oversized_request",
        "A request for a set-aside of one byte above the ceiling",
        outcome,
        prior="write_up_refusal",
        driver_reported=found["refused"],
        note="the earlier limit stays" if stays else "",
    )
    return outcome


def of_the_sizes(lab: Lab, found: pd.Series, stairs: pd.DataFrame) -> None:
    """Sets the largest set-aside and window beside the device's attributes, and claims the rounding."""
    l2_bytes = lab.card["l2_bytes"]
    with lab.folded("Sizes and rounding"):
        ceiling = int(found["ceiling"])
        attribute = lab.card["max_persisting_l2_bytes"]
        what = "Largest set-aside granted"
        lab.claim("ceiling_size", what, ceiling / MiB, "MiB", driver_reported=attribute / MiB)
        what = "The largest set-aside granted is the size that the device's attribute gives"
        lab.claim("ceiling_is_attribute", what, ceiling == attribute, documented="ceiling_is_the_attribute")

        widest = found["widest_window"]
        attribute = lab.card["max_window_bytes"]
        what = "Largest window accepted on a stream"
        lab.claim("largest_window", what, widest / MiB, "MiB", driver_reported=attribute / MiB)
        what = "No window is accepted above the device's attribute"
        lab.claim(
            "window_within_attribute", what, widest <= attribute, documented="window_up_to_the_attribute"
        )

        stair = np.diff(np.unique(stairs["granted"])).min()
        what = "Step to which a requested set-aside is rounded, as a share of L2"
        lab.claim("set_aside_step", what, 100 * stair / l2_bytes, "%")
        what = "Set-aside of a fresh context, as a share of L2"
        lab.claim("default_set_aside", what, 100 * found["default"] / l2_bytes, "%")


class Case:
    """One schedule against one kind of antagonist: the reader's, the antagonist's and a period's times."""

    def __init__(self, lab: Lab, samples: pd.DataFrame, weights_bytes: int, schedule: str, verb: str) -> None:
        rows = samples[(samples["schedule"] == schedule) & (samples["antagonist"] == verb)]
        self.reader = Comparison(rows, "us")
        self.antagonist = Comparison(rows, "antagonist_us")
        self.period = Comparison(rows, "cycle_us")
        self._lab = lab
        self._setting = f"{weights_bytes / MiB:g} MiB; antagonist {verb}s, {schedule}"
        self._suffix = "_concurrent" if schedule == "concurrent" else ""
        if verb == "write":
            self._suffix += "_writer"

        evicted = self.reader.difference(COLD, WARM)
        if schedule == "concurrent" and rows.loc[rows["arm"] != WARM, "overlapped"].mean() < 0.9:
            self._doubt = "the read did not fall inside the antagonist's pass"
        elif not (evicted.measurable and evicted.value > 0):
            self._doubt = "the antagonist does not slow the reader"
        else:
            self._doubt = ""

    def claim(self, id: str, statement: str, measured: Estimate, unit: str, **about: Any) -> None:
        """Makes a claim whose id and statement also name this case."""
        self._lab.claim(
            id + self._suffix,
            f"{statement} ({self._setting})",
            measured,
            unit,
            inconclusive=self._doubt,
            method="events on a held stream, their floor included; fourth period after a flush",
            **about,
        )


def of_the_alternatives(*cases: Case) -> None:
    """Claims what each hint gains, and what the largest set-aside costs the antagonist."""
    for case in cases:
        what = "Reader's speed-up from an evict-first antagonist, no window"
        case.claim("evict_first_speedup", what, case.reader.ratio(COLD, FIRST), "×", better="higher")
        what = "Reader's speed-up from evict-last loads and a set-aside, no window"
        case.claim("evict_last_speedup", what, case.reader.ratio(COLD, LAST), "×", better="higher")
        what = "Antagonist's slowdown with the largest set-aside"
        slowdown = case.antagonist.ratio(LARGEST, COLD)
        case.claim("largest_set_aside_slowdown", what, slowdown, "×", better="lower")


def of_the_times(lab: Lab, case: Case, floor: Estimate) -> None:
    """Claims the times behind a case's ratios, the events' floor, and the control."""
    with lab.folded("The times behind those ratios"):
        for name, arm in {"warm": WARM, "cold": COLD, "window": WINDOW}.items():
            what = f"Reader's time, {arm}"
            case.claim(f"reader_time_{name}", what, case.reader.time(arm), "µs", better="lower")
        what = "Antagonist's time, no window"
        case.claim("antagonist_time", what, case.antagonist.time(COLD), "µs", better="lower")
        what = "An empty kernel between two events: the floor in each time of a reader or an antagonist"
        case.claim("event_floor", what, floor, "µs")
        what = "A/A control: the cold reader minus a second copy of itself"
        case.claim("control", what, case.reader.control(), "µs")


def at_size(mib: float) -> str:
    """Gives the ending of the ids that `of_the_sweep` has for one size."""
    return f"_at_{1024 * mib:.0f}kib"


def of_the_sweep(lab: Lab, sweep: pd.DataFrame, ceiling_bytes: int) -> list[float]:
    """Claims the reader's gain and its neighbour's loss at each size up to the ceiling. Returns the MiB."""
    smallest, *larger = sorted(sweep["mib"].unique())
    sizes = [smallest, *(mib for mib in larger if mib * MiB <= ceiling_bytes)]
    with lab.folded("The reader's gain at each size up to the ceiling"):
        for mib in sizes:
            reader = Comparison(sweep, antagonist="read", mib=mib)
            for name, baseline in {"window_gain": COLD, "window_over_evict_first": FIRST}.items():
                what = f"Time that a window saves in reading {mib:.3g} MiB, against {baseline}"
                lab.claim(name + at_size(mib), what, reader.difference(baseline, FITTED), "µs")
            neighbour = Comparison(sweep, "antagonist_us", antagonist="read", mib=mib)
            what = f"Time that a window on {mib:.3g} MiB adds to each pass of a neighbour that reads"
            lab.claim("neighbour_loss" + at_size(mib), what, neighbour.difference(FITTED, COLD), "µs")
    return sizes


def of_residency(lab: Lab, cycles: pd.DataFrame, resident: pd.DataFrame) -> None:
    """Claims the share of probed lines that are in L2, and of those that are far. Both have a row a line."""
    doubt = "" if _probe_is_sound(resident) else _BLIND
    claim = partial(lab.claim, unit="%", method="single loads timed in cycles", inconclusive=doubt)
    what = "Probed lines still in L2 after the antagonist"
    kept = _percent(resident[WINDOW])
    claim("resident_with_window", f"{what}, with a window", kept, better="higher", slack=10)
    claim("resident_without_window", f"{what}, with no protection", _percent(resident[COLD]))

    far = resident & (cycles > _FAR * cycles[WARM].median())
    what = "Probed lines that are in L2 but far"
    claim("far_hits_with_window", f"{what}, with a window", _percent(far[WINDOW]))
    claim("far_hits_warm", f"{what}, with no antagonist", _percent(far[WARM]))


def of_the_home_copies(lab: Lab, homes: pd.DataFrame) -> None:
    """Claims how a read under a window compares with one of the home copies alone."""
    what = "Reader's time with a window, over its time with only home copies in L2"
    ratio = Comparison(homes).ratio(WINDOW, HOME)
    lab.claim("window_over_home_copies", what, ratio, "×", method="events on a held stream")


def of_the_routes(lab: Lab, by_route: pd.DataFrame, by_state: pd.DataFrame) -> None:
    """Claims whether a window holds on each route. Both tables say whether each probed line was resident."""
    sound = _probe_is_sound(by_state) and by_route["none"].mean() < 0.1
    for route, place in _ROUTES.items():
        id = f"window_on_{route}"
        kept = by_route[route].mean()
        lab.claim(
            id,
            f"A persisting window set on {place}",
            "holds" if kept > 0.5 else "no effect",
            documented=id if route in _DOCUMENTED_ROUTES else None,
            note=f"{kept:.0%} of probed lines stay",
            inconclusive="" if sound else _BLIND,
        )


def _probe_is_sound(resident: pd.DataFrame) -> bool:
    return resident[WARM].mean() > 0.9 and resident[COLD].mean() < 0.1


def _percent(chosen: pd.Series) -> Estimate:
    """Estimates the share of lines, with an interval from nine groups of neighbouring lines."""
    return median_interval([100 * part.mean() for part in np.array_split(chosen.to_numpy(), 9)])
