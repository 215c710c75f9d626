"""The minor claims of `graph_loop`, worked out from its tables."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import theilslopes

from graph_loop import arms
from graph_loop.arms import AHEAD, FLOOR, GUARDED, LAUNCH, PROGRAMMATIC, REPLAY, TAIL, WHILE
from graph_loop.shared_card import doubt_about, stored_trial
from labkit.lab import Lab
from labkit.measure import Comparison, Estimate, median_interval

HOST_METHOD = "host clock over a whole sequence; state in L2"
_IDS = {
    LAUNCH: "time_launch_sync",
    REPLAY: "time_replay_sync",
    arms.MAPPED: "time_mapped_flag",
    AHEAD: "time_run_ahead",
    TAIL: "time_tail_launch",
    WHILE: "time_while",
    GUARDED: "time_guarded",
    PROGRAMMATIC: "time_programmatic",
    FLOOR: "time_unrolled",
    arms.LOWER_FLOOR: "time_unrolled_programmatic",
    arms.BATCHED: "time_replay_guarded",
    arms.BATCHED_AHEAD: "time_run_ahead_guarded",
    arms.STREAMING: "time_streaming",
}
_ALLOWED_IN_A_BODY = {"kernel", "empty", "memset", "memcpy", "child_graph", "conditional"}
#: For each rule about a whole graph: its statement, and its key in the catalogue.
_WHOLE_GRAPH = {
    "clone": ("Cloning a graph with a WHILE node", "loop_not_cloned"),
    "second_instantiation": (
        "A second live instantiation of a graph with a WHILE node",
        "loop_instantiated_once",
    ),
    "as_child_graph": ("Embedding a graph with a WHILE node in another graph", "loop_not_embedded"),
}
_FAULT_ROWS = {"faults_while": "a WHILE node", "faults_others": "no WHILE node"}


def _on_the_hosts_clock(lab: Lab, method: str = HOST_METHOD) -> Callable[..., None]:
    return partial(lab.claim, clock="host", method=method)


def of_a_pass(lab: Lab, loops: Comparison) -> None:
    """Claims the cost of a WHILE pass, the best device loop's speed-up, and the control."""
    claim = _on_the_hosts_clock(lab)
    what = "Cost of one WHILE pass over the unrolled graph"
    claim("pass_cost", what, loops.difference(WHILE, FLOOR), "µs", better="lower")

    device_loops = [arm for arm in (TAIL, WHILE, GUARDED, PROGRAMMATIC) if arm in loops.rounds]
    best = min(device_loops, key=lambda arm: loops.time(arm).value)
    what = "Time a token with graph replay + read back + synchronise, over the best device loop that can stop"
    claim("best_loop_speedup", what, loops.ratio(REPLAY, best), "×", better="higher", note=best)

    what = f"A/A control: the time a token with {LAUNCH}, minus a second copy of itself"
    claim("control", what, loops.control(), "µs")


def of_each_arm(lab: Lab, loops: Comparison) -> None:
    """Claims each arm's time a token."""
    claim = _on_the_hosts_clock(lab)
    with lab.folded("The time of each arm"):
        for arm, id in _IDS.items():
            what = f"Time a token, one kernel a step: {arm}"
            if arm in loops.rounds:
                claim(id, what, loops.time(arm), "µs", better="lower")
            else:
                lab.unsupported(id, what, "needs compute capability 9.0")


def of_pythons_share(lab: Lab, idle_calls: pd.DataFrame) -> None:
    """Claims how much of a host loop's time is spent in the Python bindings."""
    claim = _on_the_hosts_clock(lab, "host clock; the same bindings with nothing to do")
    times = Comparison(idle_calls)
    claim("python_share", f"Python's own part of the time a token with {LAUNCH}", times.time("a token"), "µs")
    what = "Python's own part of each further kernel launch in a host loop"
    claim("python_share_per_kernel", what, times.time("a launch"), "µs")


def of_the_cards_clock(lab: Lab, device_times: pd.DataFrame) -> None:
    """Claims the device loops' times between two events."""
    times = Comparison(device_times)
    method = "events on a held stream; state in L2"
    for id, arm in {"device_time_while": WHILE, "device_time_guarded": GUARDED}.items():
        what = f"Time a token on the card's clock: {arm}"
        lab.claim(id, what, times.time(arm), "µs", better="lower", method=method)


def of_the_fitted_lines(lab: Lab, saved_by_kernels: pd.DataFrame) -> None:
    """Splits WHILE's saving into a part for each token and a part for each kernel."""
    claim = _on_the_hosts_clock(lab)
    for name, baseline in {"launch": LAUNCH, "replay": REPLAY}.items():
        replicates = saved_by_kernels[saved_by_kernels["arm"] == baseline].groupby("block")
        fits = [theilslopes(rows["us"], rows["kernels"], method="joint") for _, rows in replicates]
        intercept = median_interval([fit.intercept for fit in fits])
        slope = median_interval([fit.slope for fit in fits])
        what = f"Fitted time that a WHILE node saves for each token, against {baseline}"
        claim(f"per_token_vs_{name}", what, intercept, "µs")
        what = f"Fitted time that a WHILE node saves for each kernel, against {baseline}"
        claim(f"per_kernel_vs_{name}", what, slope, "µs", prior="write_up_loop")


def of_each_step_length(lab: Lab, by_length: pd.DataFrame) -> None:
    """Claims WHILE's saving at each length of step."""
    claim = _on_the_hosts_clock(lab)
    with lab.folded("The saving at each length of step"):
        for name, baseline in {"saved": LAUNCH, "saved_over_run_ahead": AHEAD}.items():
            for us in by_length["work_us"].unique():
                saved = Comparison(by_length, work_us=us).difference(baseline, WHILE)
                what = f"Time a token saves with {us} µs of work a step: {WHILE}, against {baseline}"
                claim(f"{name}_at_{us:.0f}us", what, saved, "µs")


def of_your_step(lab: Lab, by_length: pd.DataFrame, step_us: float) -> None:
    """Sets the saving at the nearest measured length against a step of `step_us`."""
    claim = _on_the_hosts_clock(lab)
    nearest_us = min(by_length["work_us"].unique(), key=lambda us: abs(np.log((us + 1) / step_us)))
    times = Comparison(by_length, work_us=nearest_us)
    at_nearest = f"_at_{nearest_us:.0f}us"

    what = f"Time a token saves on your step, taken as {nearest_us} µs of work: {WHILE}, against {LAUNCH}"
    claim("saved_on_your_step", what, times.difference(LAUNCH, WHILE), "µs", follows=f"saved{at_nearest}")
    for id, saving, baseline in [
        ("share_of_step", "saved", LAUNCH),
        ("share_over_run_ahead", "saved_over_run_ahead", AHEAD),
    ]:
        share = times.difference(baseline, WHILE).map(lambda us: 100 * us / step_us)
        note = ""
        if share.value > 100:
            note = "more than the step itself, since the host's wait comes on top of it"
        what = f"Share of a {step_us:,.10g} µs step that is saved: {WHILE}, against {baseline}"
        claim(id, what, share, "%", follows=saving + at_nearest, note=note)


def of_building(lab: Lab, build_times: pd.DataFrame, saving: Estimate) -> None:
    """Claims the time to build a loop, and the tokens that earn it back at `saving` each."""
    claim = _on_the_hosts_clock(lab, "host clock, Python's calls included")
    builds = Comparison(build_times)
    smallest = builds.time("1 a step")
    what = "Time to build, instantiate and upload a WHILE loop"
    claim("build_time", f"{what} of one kernel a step", smallest, "µs", better="lower")
    claim("build_time_128", f"{what} of 128 kernels a step", builds.time("128 a step"), "µs", better="lower")

    what = "Tokens after which a WHILE loop of one kernel a step has earned its build time back"
    doubt = "" if saving.low > 0 else "the loop saves nothing"
    claim("break_even_tokens", what, smallest.map(lambda us: us / saving.value), "tokens", inconclusive=doubt)


def of_streaming(lab: Lab, streams: pd.DataFrame) -> None:
    """Claims how soon a token reaches the host, and how soon a cancel stops the loop."""
    arm = "20 µs steps"
    paced = streams[streams["arm"] == arm]
    delay = Comparison(streams, "delay_us").time(arm)
    doubt_us = paced["doubt_us"].median()
    lab.claim(
        "stream_delay",
        "Time from a WHILE loop posting a token to the host seeing it",
        Estimate(delay.value, delay.low - abs(doubt_us), delay.high + abs(doubt_us)),
        "µs",
        clock="host",
        method="card's clock aligned with the host's; 20 µs steps",
        note="the interval includes the doubt in the clocks' offset",
        inconclusive="" if doubt_us > 0 else "the card's timestamp is too coarse to align",
    )
    what = "Tokens reach the host before a WHILE loop ends"
    lab.claim("streams_while_running", what, paced["running"].mean() > 0.5)
    lab.claim(
        "steps_after_cancel",
        "Steps that a WHILE loop finishes after the token on which the host cancelled",
        Comparison(streams, "late_steps").time(arm),
        "steps",
        clock="host",
        method="counted; 20 µs steps, one a pass",
        note=f"at most {paced['late_steps'].max()}",
    )


def of_the_passes(lab: Lab, counted: pd.DataFrame) -> None:
    """Sets each count of passes beside its documented rule."""
    for id, what, documented in [
        ("zero_passes", "Passes of a WHILE loop whose condition starts at 0", "while_tests_on_entry"),
        ("default_resets", "Passes of a three-pass WHILE loop launched twice", "default_each_launch"),
        ("nested_passes", "Inner passes of a 3 × 4 nested WHILE loop", "loops_nest"),
    ]:
        lab.claim(id, what, counted[id].iloc[0], "passes", documented=documented)


def of_the_refusals(lab: Lab, tried: pd.DataFrame) -> None:
    """Sets each acceptance or refusal beside its documented rule."""
    with lab.folded("Each rule beside its documentation"):
        for _, rule, with_a_loop, plain_graph in tried.itertuples():
            if rule in _WHOLE_GRAPH:
                what, documented = _WHOLE_GRAPH[rule]
            else:
                kind = rule.removeprefix("body_")
                what = f"Node in a WHILE body: {kind.replace('_', ' ')}"
                documented = "body_allows" if kind in _ALLOWED_IN_A_BODY else "body_forbids"
            lab.claim(
                rule,
                what,
                "refused" if with_a_loop else "accepted",
                documented=documented,
                driver_reported=with_a_loop,
                inconclusive=f"a plain graph is refused too ({plain_graph})" if plain_graph else "",
            )


def of_the_shared_card(lab: Lab, processes: pd.DataFrame | None) -> str:
    """Claims the share of processes that faulted, in this run's trial or else in the newest stored one.

    Returns the words for where the faults came, or nothing if the trial settles nothing.
    """
    if processes is not None:
        # With a clock, the history keeps every trial.
        return _of_a_trial(lab, processes, lab.card, partial(lab.claim, clock="host"))
    if stored := stored_trial():
        note = f"from the trial of {stored.recorded_at[:10]} in results/custom, not from this run"
        return _of_a_trial(lab, stored.table("shared_card"), stored.card, partial(lab.claim, note=note))
    for id, kind in _FAULT_ROWS.items():
        what = f"Share of the processes with {kind} that lost their context, on a shared card"
        lab.unsupported(id, what, "No trial is recorded. Give -p other_processes 15.", optional=True)
    return ""


def _of_a_trial(
    lab: Lab, processes: pd.DataFrame, card: Mapping[str, object], claim: Callable[..., None]
) -> str:
    where = f"an {card['gpu']} under driver {card['driver']} that {len(processes)} processes share"
    doubt = doubt_about(processes)
    faulted = processes["fault"] != ""
    has_while = processes["arm"].str.startswith(WHILE)
    for id, group in {"faults_while": faulted[has_while], "faults_others": faulted[~has_while]}.items():
        kind = _FAULT_ROWS[id]
        what = f"Share of the {len(group)} processes with {kind} that lost their context, on {where}"
        claim(id, what, 100 * group.mean(), "%", inconclusive=doubt)
    rounds = processes.groupby(["arm", "fault", "problem"])["rounds"]
    lab.show(rounds.agg(processes="size", fewest_rounds="min").reset_index())
    # A trial with no fault does not show that none can come.
    return where if faulted.any() and not doubt else ""
