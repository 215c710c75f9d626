"""The minor claims of `energy`, worked out from its tables."""

from functools import partial

import pandas as pd

from energy import instrument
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
    PROMPT: (
        "prompt_energy",
        f"one token of a prompt of {PROMPT_TOKENS:,}, at the 1b shape, in a burst",
        "mJ",
    ),
    DRAFTED: ("call_energy", "a scripted tool call of the 1b shape with drafts, without its prompt", "J"),
    UNDRAFTED: ("call_energy_undrafted", "a scripted tool call of the 1b shape at a pass a token", "J"),
}


def of_the_instrument(lab: Lab, trace: pd.DataFrame) -> None:
    claim = partial(lab.claim, clock="host", method="NVML, polled throughout a step in the load")
    note = f"one poll took {1000 * trace['s'].diff().median():.1f} ms"
    what = "Time between two changes of NVML's energy counter"
    claim("counter_tick", what, 1000 * instrument.tick(trace), "ms", note=note)

    window = "Time that NVML's power reading is a mean over"
    ratio = "Slope of NVML's energy counter under a steady load, over its power reading"
    if not instrument.has_reading(trace):
        for id, what in {"power_window": window, "counter_over_reading": ratio}.items():
            lab.unsupported(id, what, "this card's power reading is missing, or does not move")
        return
    documented = None if lab.card["sm"] == 80 else "power_is_averaged"
    claim("power_window", window, instrument.window(trace), "s", documented=documented)
    slope, reading = instrument.steady(trace)
    claim("counter_over_reading", ratio, slope / reading, "×", note=f"{slope:.0f} W against {reading:.0f}")


class Energies:
    """Joules for each unit of an arm's work, with the idle power and without it."""

    def __init__(self, samples: pd.DataFrame, tick: float) -> None:
        samples = samples.assign(watts=samples["joules"] / instrument.in_whole_ticks(samples["s"], tick))
        self.watts = Comparison(samples, "watts")
        idle = samples["block"].map(samples[samples["arm"] == IDLE].groupby("block")["watts"].median())
        self.whole = Comparison(samples.assign(each=samples["watts"] / samples["rate"]), "each")
        self.added = Comparison(samples.assign(each=(samples["watts"] - idle) / samples["rate"]), "each")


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


def of_the_work(lab: Lab, found: Energies, call: str, limit: float) -> None:
    claim = partial(lab.claim, method=METHOD)
    with lab.folded("Each piece of work, with the idle power and without"):
        for arm, (id, what, unit) in _WORK.items():
            whole, added = f"Energy of {what}", f"Energy above the idle power of {what}"
            if arm not in found.watts.rounds:
                lab.unsupported(id, whole, _NO_TOKENIZER, optional=True)
                lab.unsupported(f"{id}_added", added, _NO_TOKENIZER, optional=True)
                continue
            watts = found.watts.time(arm).value
            note = f"at {watts:.0f} W"
            if watts > limit:
                note += f", which could not last under the limit of {limit:.0f}"
            if arm in (DRAFTED, UNDRAFTED):
                note += f"; {call}"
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
