"""The minor claims of `timers`, worked out from its tables.

`unsure` says why the true lengths are in doubt, if they are.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from labkit.lab import Lab
from labkit.measure import Comparison, Estimate
from labkit.measure.other_timers import NVBENCH_SECONDS
from timers.arms import EVENTS, GRAPH, HELD, HOST, STAMPS

METHOD = "against cycles counted in the kernel; state in L2"
_IDS = {EVENTS: "events", HELD: "held", GRAPH: "graph", STAMPS: "timestamps", HOST: "host"}
_WARM_TOOLS = ("labkit_graph", "do_bench_cudagraph", "nvbench_batch")
_FLUSHING_TOOLS = ("labkit_held", "do_bench", "nvbench_cold")
#: For each ending of a tool's ids: the statement, the column that it quotes, and the unit.
_TOOL_ROWS = {
    "error": ("Error of {} on a 10 µs kernel, as read", "error, %", "%"),
    "error_net": ("Error of {} on a 10 µs kernel, its floor taken off", "without it, %", "%"),
    "answer_time": ("Time that {} takes to answer for a 10 µs kernel", "seconds", "s"),
}

Bias = Callable[[str, int], Estimate]  # of a timer at a length in µs, in percent


def _against_the_truth(lab: Lab, unsure: str) -> Callable[..., None]:
    return partial(lab.claim, clock="device", inconclusive=unsure, method=METHOD)


def _clock_doubt(clocks: pd.DataFrame) -> float:
    """Gives the share by which the card's timestamp and the host's clock disagree."""
    return (clocks["by_timestamp"] / clocks["sm_mhz"] - 1).abs().median()


def of_the_clock(lab: Lab, clocks: pd.DataFrame) -> str:
    """Claims the SM's clock, and returns `unsure`."""
    doubt = _clock_doubt(clocks)
    unsure = f"the card's timestamp and the host's clock differ by {doubt:.1%}" if doubt > 0.003 else ""
    claim = _against_the_truth(lab, unsure)
    what = "The SM's clock, against the host's"
    mhz = clocks["sm_mhz"].median()
    claim("sm_clock", what, mhz, "MHz", better="higher", driver_reported=lab.card["max_sm_mhz"])
    return unsure


def of_the_graph_timer(
    lab: Lab, excess: Comparison, truth: Comparison, bias: Bias, clocks: pd.DataFrame, unsure: str
) -> None:
    """Claims the size of the graph timer's error, with an interval that the clocks' doubt widens."""
    error = bias(GRAPH, 10)
    doubt = 100 * _clock_doubt(clocks)
    least = max(0, error.low - doubt, -error.high - doubt)
    most = max(-error.low, error.high) + doubt
    as_read = 100 * excess.time(f"{GRAPH} @ 10").value / truth.time(f"{GRAPH} @ 10").value
    _against_the_truth(lab, unsure)(
        "timer_error",
        "Size of the graph timer's error on a 10 µs kernel, its floor taken off",
        Estimate(abs(error.value), least, most),
        "%",
        better="lower",
        slack=0.5,
        note=f"{as_read:+.1f}% with the floor left in",
    )


def of_each_timer(lab: Lab, readings: pd.DataFrame, excess: Comparison, bias: Bias, unsure: str) -> None:
    """Claims each timer's floor and bias, and the graph timer's reading of a long kernel."""
    claim = _against_the_truth(lab, unsure)
    with lab.folded("Each timer's floor and bias"):
        for timer, name in _IDS.items():
            clock = "host" if timer in (EVENTS, HOST) else "device"
            better = "lower" if timer in (HELD, GRAPH) else None
            what = f"What an empty kernel reads above its length: {timer}"
            claim(f"floor_{name}", what, excess.time(f"{timer} @ 0"), "µs", clock=clock, better=better)
            if timer != GRAPH:
                what = f"Error on a 10 µs kernel with the floor taken off: {timer}"
                claim(f"bias_{name}", what, bias(timer, 10), "%", clock=clock)

        nearest = min(readings.loc[readings["length"] > 0, "length"].unique(), key=lambda us: abs(us - 100))
        what = f"A kernel of {nearest:g} µs, as the graph timer reads it"
        reading = Comparison(readings).time(f"{GRAPH} @ {nearest:g}")
        claim("time_100us_kernel", what, reading, "µs", better="lower")


def of_the_ticks(lab: Lab, readings: pd.DataFrame, timestamp_steps: pd.DataFrame) -> None:
    """Claims the smallest step of an event pair, and of the device's timestamp."""
    short = readings[readings["arm"].str.startswith(HELD) & (readings["length"] <= 10)]
    tick = np.diff(np.unique(short["us"].round(3))).min()
    what = "Smallest step between two readings of an event pair"
    lab.claim("event_tick", what, tick, "µs", clock="device", documented="event_resolution")
    tick = timestamp_steps["ns"].min() / 1000
    lab.claim("timestamp_tick", "Smallest step of the device's timestamp", tick, "µs", clock="device")


def alarm_rate(low: pd.Series, high: pd.Series) -> Estimate:
    """Estimates the percentage of intervals that exclude zero, with Wilson's interval."""
    excluding = (low > 0) | (high < 0)
    alarms = binomtest(int(excluding.sum()), len(low))
    share = Estimate(alarms.statistic, *alarms.proportion_ci(method="wilson"))
    return share.map(lambda value: 100 * value)


def of_nanosleep(lab: Lab, slept: pd.Series, unsure: str) -> None:
    """Sets the sleeps, in µs and indexed by the µs asked for, beside their two documented bounds."""
    claim = _against_the_truth(lab, unsure)
    worst = (slept / slept.index)[slept.index >= 1].max()
    what = "Longest nanosleep over the time asked for, from 1 µs up"
    claim("nanosleep_bound", what, worst, "×", documented="sleep_at_most_double")

    longest = slept[4000].median()
    note = "that is 2^20 ns" if abs(longest - 2**20 / 1000) < 3 else ""
    what = "Length of a nanosleep when 4 ms is asked for"
    claim("nanosleep_longest", what, longest, "µs", documented="sleep_at_most_a_millisecond", note=note)


def of_the_other_tools(lab: Lab, answers: pd.DataFrame, problems: pd.Series, unsure: str) -> None:
    """Claims each tool's errors, and its time to answer. `problems` says why a tool did not run."""
    with lab.folded("That table as results"):
        for tool in (*_WARM_TOOLS, *_FLUSHING_TOOLS):
            for ending, (statement, column, unit) in _TOOL_ROWS.items():
                if (tool, ending) == ("nvbench_batch", "error_net"):
                    continue  # its floor is Python's pace
                id = f"{tool}_{ending}"
                what = statement.format(tool)
                if tool not in answers.index:
                    problem = problems["nvbench" if "nvbench" in tool else "do_bench"]
                    lab.unsupported(id, what, problem, optional=True)
                    continue
                cache = "warm, repeated launches" if tool in _WARM_TOOLS else "L2 flushed, single launches"
                lab.claim(
                    id,
                    what,
                    answers.loc[tool, column],
                    unit,
                    clock="host" if unit == "s" else "device",
                    method=f"one answer; {cache}",
                    inconclusive=unsure,
                    note=_tool_note(tool, answers.loc[tool]),
                )


def _tool_note(tool: str, answer: pd.Series) -> str:
    if "nvbench" in tool and answer["seconds"] >= NVBENCH_SECONDS:
        return f"{answer['version']}; stopped at our limit, before it had converged"
    return answer["version"]
