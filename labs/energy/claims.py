"""The minor claims of `energy`, worked out from its tables."""

from functools import partial

import numpy as np
import pandas as pd

from energy.arms import DRAFTED, IDLE, PROMPT, SLEEPING, SPINNING, TOKENS, UNDRAFTED
from energy.loads import PROMPT_TOKENS, SLEEP_US
from labkit.lab import Lab
from labkit.measure import Comparison, Estimate

METHOD = "NVML's energy counter between its ticks, over the work done meanwhile; the card alone"
_NO_TOKENIZER = "SmolLM2's tokenizer could not be fetched"
#: For each piece of work: its claims' id, what it is, and their unit.
_WORK = {
    TOKENS["16_bits"]: ("token_energy", "a token of the 1b shape in 16 bits", "J"),
    TOKENS["fp8"]: ("token_energy_fp8", "a token of the 1b shape in FP8", "J"),
    TOKENS["int4"]: ("token_energy_int4", "a token of the 1b shape in int4", "J"),
    PROMPT: ("prompt_energy", f"one token of a prompt of {PROMPT_TOKENS:,}, at the 1b shape", "mJ"),
    DRAFTED: ("call_energy", "a scripted tool call of the 1b shape with drafts, without its prompt", "J"),
    UNDRAFTED: ("call_energy_undrafted", "a scripted tool call of the 1b shape at a pass a token", "J"),
}


def changes(trace: pd.DataFrame, column: str) -> pd.DataFrame:
    """Keeps the readings at which that column changed."""
    return trace[trace[column].diff().fillna(0) != 0]


def counter_watts(trace: pd.DataFrame) -> pd.DataFrame:
    """Gives the counter's slope over each tick, at the tick's end."""
    ticks = changes(trace, "joules")
    return ticks.assign(slope=ticks["joules"].diff() / ticks["s"].diff()).dropna(subset="slope")


def window(trace: pd.DataFrame) -> float:
    """Finds the seconds that the power reading is a mean over, from its fall after the load ends.

    A mean over a window falls in a straight line, so it takes 60% of the window from 80% down to 20%.
    """
    ended = trace["s"][trace["busy"]].max()
    busy, idle = trace["watts"][trace["busy"]].iloc[-1], trace["watts"].iloc[-1]
    falling = changes(trace[trace["s"] > ended - 0.2], "watts")
    fallen = ((busy - falling["watts"]) / (busy - idle)).cummax()
    start, end = np.interp([0.2, 0.8], fallen, falling["s"])
    return (end - start) / 0.6


def steady(trace: pd.DataFrame) -> tuple[float, float]:
    """Gives the counter's watts over the load's last second, and the power reading at its end."""
    last = (
        changes(trace, "joules")
        .query("busy")
        .pipe(lambda ticks: ticks[ticks["s"] >= ticks["s"].max() - 1.05])
    )
    first, final = last.iloc[0], last.iloc[-1]
    return (final["joules"] - first["joules"]) / (final["s"] - first["s"]), final["watts"]


def of_the_instrument(lab: Lab, trace: pd.DataFrame) -> None:
    claim = partial(lab.claim, clock="host", method="NVML, polled without pause around a load of two seconds")
    tick = 1000 * changes(trace, "joules")["s"].diff().median()
    note = f"one poll took {1000 * trace['s'].diff().median():.1f} ms"
    claim("counter_tick", "Time between two changes of NVML's energy counter", tick, "ms", note=note)
    documented = None if lab.card["sm"] == 80 else "power_is_averaged"
    claim(
        "power_window",
        "Time that NVML's power reading is a mean over",
        window(trace),
        "s",
        documented=documented,
    )
    slope, reading = steady(trace)
    what = "Slope of NVML's energy counter under a steady load, over its power reading"
    note = f"{slope:.0f} W against {reading:.0f}"
    claim("counter_over_reading", what, slope / reading, "×", documented="energy_in_millijoules", note=note)


class Energies:
    """Joules for each unit of an arm's work, with the idle power and without it."""

    def __init__(self, samples: pd.DataFrame) -> None:
        self.watts = Comparison(samples, "watts")
        idle = samples["block"].map(samples[samples["arm"] == IDLE].groupby("block")["watts"].median())
        self.whole = Comparison(samples.assign(joules=samples["watts"] / samples["rate"]), "joules")
        self.added = Comparison(samples.assign(joules=(samples["watts"] - idle) / samples["rate"]), "joules")


def of_the_waits(lab: Lab, watts: Comparison) -> None:
    claim = partial(lab.claim, unit="W", method="NVML's energy counter between its ticks")
    claim(
        "idle_power",
        "Power of a card that holds a context and has just worked, with no kernel",
        watts.time(IDLE),
    )
    waits = {SPINNING: ("spin", "without pause"), SLEEPING: ("sleep", f"with a sleep of {SLEEP_US} µs")}
    for arm, (id, how) in waits.items():
        what = f"Power while a block on every multiprocessor polls a word {how}"
        note = f"{watts.difference(arm, IDLE).value:.0f} W above idle"
        claim(f"{id}_power", what, watts.time(arm), note=note)
    what = "Power that a waiting kernel saves by sleeping between its polls"
    claim("sleep_saves", what, watts.difference(SPINNING, SLEEPING), better="higher")


def of_the_work(lab: Lab, found: Energies, call: str) -> None:
    claim = partial(lab.claim, method=METHOD)
    with lab.folded("Each piece of work, with the idle power and without"):
        for arm, (id, what, unit) in _WORK.items():
            whole, added = f"Energy of {what}", f"Energy above the idle power of {what}"
            if arm not in found.watts.rounds:
                lab.unsupported(id, whole, _NO_TOKENIZER, optional=True)
                lab.unsupported(f"{id}_added", added, _NO_TOKENIZER, optional=True)
                continue
            note = f"at {found.watts.time(arm).value:.0f} W" + (
                f"; {call}" if arm in (DRAFTED, UNDRAFTED) else ""
            )
            if id != "token_energy":  # which is the headline
                claim(id, whole, _in(unit, found.whole.time(arm)), unit, note=note)
            claim(f"{id}_added", added, _in(unit, found.added.time(arm)), unit)
        what = "A/A control: the energy of a token in 16 bits, minus that of its twin"
        claim("control", what, found.whole.control(), "J")

    for format, words in (("fp8", "FP8"), ("int4", "int4")):
        what = f"Energy of a token of the 1b shape in 16 bits, over that in {words}"
        claim(
            f"{format}_gain", what, found.whole.ratio(TOKENS["16_bits"], TOKENS[format]), "×", better="higher"
        )
    what = "Energy of a scripted tool call at a pass a token, over that with drafts"
    if DRAFTED in found.watts.rounds:
        claim("drafts_gain", what, found.whole.ratio(UNDRAFTED, DRAFTED), "×", better="higher", note=call)
    else:
        lab.unsupported("drafts_gain", what, _NO_TOKENIZER, optional=True)


def _in(unit: str, joules: Estimate) -> Estimate:
    return joules.map(lambda each: 1000 * each if unit == "mJ" else each)
