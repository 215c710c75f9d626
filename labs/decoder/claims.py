"""The minor claims of `decoder`, worked out from its tables. `name` is the model's."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import pandas as pd

from decoder.arms import AHEAD_GUARDED, CHAIN, HOST, RESIDENT, STAGED, WHILE, WINDOW
from decoder.workload import BLIND
from labkit.lab import Lab
from labkit.measure import Comparison, Estimate

WALL = "host clock around a whole request, its prompt and Python included; weights warm"
_STEPS = {
    "step_host_loop": HOST,
    "step_device_loop": WHILE,
    "step_staged": STAGED,
    "step_resident": RESIDENT,
    "step_chain": CHAIN,
}


def _on_the_hosts_clock(lab: Lab, method: str = WALL) -> Callable[..., None]:
    return partial(lab.claim, clock="host", method=method)


def of_the_memory(lab: Lab, facts: pd.Series, name: str) -> None:
    """Claims the memory that the tiny engines hold."""
    mib = (facts["weight_bytes"] + facts["cache_bytes"]) / 2**20
    lab.claim("memory", f"GPU memory for the weights of {name} and a full KV cache", mib, "MiB")


def of_coherence(lab: Lab, judged: pd.DataFrame, engines: Sequence[str], bound: float) -> None:
    """Shows each check, and claims that the engines pass and that the blind kernel does not."""
    counts = judged["failures"].astype(str) + " of " + judged["cases"].astype(str) + " fail"
    by_decoder = judged.assign(cell=counts).pivot_table("cell", "check", "decoder", "first", sort=False)
    lab.show(by_decoder.rename_axis(columns=None).reset_index())

    is_blind = judged["decoder"] == BLIND
    _of_fidelity(lab, judged[~is_blind], "", "NumPy", engines, bound)
    caught = judged.loc[is_blind & (judged["failures"] > 0), "check"]
    what = "The coherence check on an attention kernel that was made blind to the prompt"
    lab.claim("blind_kernel", what, "fails" if len(caught) else "passes", note=", ".join(caught))


def of_coherence_with_transformers(
    lab: Lab, judged: pd.DataFrame | None, engines: Sequence[str], bound: float, missing: str
) -> None:
    """Claims the outcome of the coherence check with transformers as its reference."""
    if judged is not None:
        _of_fidelity(lab, judged, "_transformers", "transformers in float32", engines, bound)
        return
    for id in ("coherence", "logit_error", "near_ties"):
        what = f"The coherence check against transformers in float32: {id.replace('_', ' ')}"
        lab.unsupported(f"{id}_transformers", what, missing, optional=True)


def _of_fidelity(
    lab: Lab, judged: pd.DataFrame, ending: str, reference: str, engines: Sequence[str], bound: float
) -> None:
    what = f"The coherence check on {judged['prompts'].max()} real prompts, against {reference}"
    outcome = "fails" if judged["failures"].any() else "passes"
    lab.claim(f"coherence{ending}", what, outcome, note=", ".join(engines))

    # The reference's own rounding depends on the host's libraries, so these two vary between machines.
    what = f"Largest error in any logit at any position, against {reference}"
    worst = judged.loc[judged["check"] == "logits", "worst"].max()
    lab.claim(f"logit_error{ending}", what, worst, clock="host", note=f"the bound is {bound}")

    what = f"Greedy tokens that differ from those of {reference}, all at near-ties"
    greedy = judged[judged["check"].str.startswith("greedy") & (judged["decoder"] == engines[0])]
    note = f"of {greedy['cases'].sum():,}"
    lab.claim(f"near_ties{ending}", what, greedy["near_ties"].sum(), "tokens", clock="host", note=note)


def of_the_arms(
    lab: Lab, samples: pd.DataFrame, best: str, absent: Mapping[str, str], name: str, step_method: str
) -> None:
    """Claims the synchronising host loop's time, the first token's, each engine's step, and the control."""
    claim = _on_the_hosts_clock(lab)
    a_time = partial(claim, unit="µs", better="lower")
    tokens = Comparison(samples)
    steps = Comparison(samples, "step_us")

    what = f"Time a token of {name} with the staged kernels launched from a Python loop that synchronises"
    a_time("token_time_host_loop", what, tokens.time(HOST))
    with lab.folded("Steps, the first token and the control"):
        what = f"Time a token of {name} in a host loop that synchronises, over the best engine's"
        claim("speedup_vs_host_loop", what, tokens.ratio(HOST, best), "×", better="higher")
        what = f"Time to the first token of {name}, on the best engine"
        a_time("first_token_time", what, Comparison(samples, "first_us").time(best))
        for id, arm in _STEPS.items():
            what = f"Time a step of {name}, with the prompt taken out: {arm}"
            if absent.get(arm):
                lab.unsupported(id, what, absent[arm])
            else:
                a_time(id, what, steps.time(arm), method=step_method)
        what = f"A/A control: the time a token of {name} in the device loop, minus a second copy of itself"
        claim("control", what, tokens.control(), "µs")


def of_the_loops(lab: Lab, by_loop: pd.DataFrame) -> None:
    """Claims what each safe loop costs beside a WHILE node."""
    claim = _on_the_hosts_clock(lab)
    for id, arm in {"tail_launch_cost": "tail launch", "run_ahead_cost": AHEAD_GUARDED}.items():
        what = f"Time a token that leaving the WHILE node adds to the staged engine: {arm}"
        added = Comparison(by_loop).ratio(arm, "WHILE node").map(lambda ratio: 100 * (ratio - 1))
        claim(id, what, added, "%", better="lower", slack=1)


def of_the_antagonist(lab: Lab, crowded: pd.DataFrame, alone: Estimate, name: str, step_method: str) -> None:
    """Claims what the antagonist adds to a step that takes `alone`, and what the window costs it."""
    added = Comparison(crowded, "step_us").time(WHILE).map(lambda us: us - alone.value)
    what = f"Time that a neighbour which reads adds to a step of {name}, with no L2 window"
    _on_the_hosts_clock(lab, step_method)("antagonist_cost", what, added, "µs")

    rates = Comparison(crowded, "antagonist_gb_s")
    if WINDOW in rates.rounds:
        what = "A reading neighbour's time a byte when the decoder has an L2 window, over that with none"
        method = "events around the antagonist"
        lab.claim("antagonist_slowdown", what, rates.ratio(WHILE, WINDOW), "×", method=method)


def of_the_floor(lab: Lab, reading: Estimate, megabytes: str, name: str) -> None:
    """Claims the time to read a step's weights."""
    what = f"Time to read the {megabytes} of a step of {name}, again and again"
    method = "events on a held stream; in L2 if they fit"
    lab.claim("byte_floor", what, reading, "µs", better="lower", method=method)


def of_a_full_context(lab: Lab, by_context: pd.DataFrame, engine: str, name: str) -> None:
    """Claims a step's time at the longest context."""
    claim = _on_the_hosts_clock(lab, "host clock between streamed tokens")
    longest = by_context["context"].max()
    step = Comparison(by_context, context=longest).time(engine)
    claim(
        "step_long_context", f"Time a step of {name} at a context of {longest:,}", step, "µs", better="lower"
    )


def of_a_names_step(lab: Lab, named: pd.DataFrame) -> None:
    """Claims a constrained step's time over a free one's."""
    claim = _on_the_hosts_clock(lab, "host clock: a request less one for its first token only; weights warm")
    what = "Time a step of a tool name under a trie, over a free step, with the prompt taken out"
    ratio = Comparison(named, "step_us").ratio("constrained", "free")
    claim("constrained_over_free_step", what, ratio, "×", better="lower")


def of_cancelling(lab: Lab, cancelled: pd.DataFrame, engine: str) -> None:
    """Claims the tokens that still come after a cancel."""
    claim = _on_the_hosts_clock(lab, "counted")
    late = cancelled.loc[cancelled["engine"] == engine, "late"]
    what = f"Tokens that the {engine} engine writes after the one on which the host cancelled"
    claim("tokens_after_cancel", what, late.median(), "tokens", note=f"at most {late.max()}")


def of_torch_compile(
    lab: Lab, compiled: pd.DataFrame | None, best: str, name: str, missing: str, versions: str
) -> None:
    """Claims the compiled step's time, and each engine's speed-up over it."""
    theirs = f"Time a token of {name} with a torch.compile step in a CUDA graph"
    statements = {
        "speedup_vs_torch_compile": f"{theirs}, over our best engine's",
        "staged_vs_torch_compile": f"{theirs}, over the staged engine's",
        "torch_compile_time": theirs,
    }
    if compiled is None:
        _unsupported(lab, statements, missing)
        return
    times = Comparison(compiled)
    agrees = compiled["agrees"].min()
    claim = partial(
        _on_the_hosts_clock(lab, f"{WALL}; PyTorch's prompt is not timed"),
        note=f"{versions}; {agrees:.0%} of its tokens are the reference's",
        inconclusive="the baseline's tokens are not this model's" if agrees < 0.5 else "",
    )
    for id, ours in {"speedup_vs_torch_compile": best, "staged_vs_torch_compile": STAGED}.items():
        claim(id, statements[id], times.ratio("torch.compile", ours), "×", better="higher")
    claim("torch_compile_time", theirs, times.time("torch.compile"), "µs")


def of_generate(lab: Lab, generated: pd.DataFrame | None, missing: str, versions: str) -> None:
    """Claims the time of transformers' `generate` for a tool's name, and our speed-up over it."""
    theirs = "Time a token of a tool name with transformers' generate and prefix_allowed_tokens_fn"
    over_ours = f"{theirs}, over ours"
    if generated is None:
        _unsupported(lab, {"speedup_vs_generate": over_ours, "generate_time": theirs}, missing)
        return
    times = Comparison(generated)
    claim = partial(_on_the_hosts_clock(lab), note=versions)
    claim("speedup_vs_generate", over_ours, times.ratio("generate", "ours"), "×", better="higher")
    claim("generate_time", theirs, times.time("generate"), "µs")


def _unsupported(lab: Lab, statements: Mapping[str, str], missing: str) -> None:
    for id, what in statements.items():
        lab.unsupported(id, what, missing, optional=True)
