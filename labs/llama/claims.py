"""The minor claims of `llama`, worked out from its tables.

`names` has the words for each model by its id, and `name` those for the headline's model, which is the last.
"""

from collections.abc import Callable, Mapping
from functools import partial

import pandas as pd

from common import wide_pass
from common.first_token import Prompt
from common.models import NEW, PROMPT, STEPS, TEMPERATURE
from labkit.decode.model import SHAPES, cost
from labkit.lab import Lab
from labkit.measure import Comparison, Estimate, median_interval
from llama import beside_batch_job, long_context, prefill
from llama.arms import AHEAD, OURS, PLAIN, SYNCING, TAIL, TOP_K, TOP_P, WHILE
from llama.unfitted_shapes import FEW_STEPS, LENGTHS, UNFITTED

WALL = "host clock around a whole request, its prompt, sampling and Python included"
STEP = f"host clock: a request for {STEPS + 1} tokens less one for 1"
_ERRORS = {"typical": "typical error", "worst": "largest error", "near_ties": f"near-ties of {NEW}"}
#: For each saving: the words for it, and the arm that lacks it.
_SAVINGS = {
    "device_loop": ("a device loop saves, against a host loop that runs ahead", AHEAD),
    "no_synchronising": ("a device loop saves, against a host loop that synchronises", SYNCING),
    "programmatic_edges": ("programmatic edges with early loads save", PLAIN),
}


def _on_the_hosts_clock(lab: Lab, method: str = WALL) -> Callable[..., None]:
    return partial(lab.claim, clock="host", method=method)


def of_the_logits(lab: Lab, facts: pd.DataFrame, bound: float) -> None:
    """Shows each model's sizes and errors, and claims the largest error."""
    sizes = facts[["layers", "hidden", "vocabulary", "kernels"]].assign(MB=facts["weight_bytes"] // 10**6)
    errors = facts[list(_ERRORS)].rename(columns=_ERRORS)
    lab.show(sizes.join(errors).reset_index())
    what = "Largest error in any logit of the chain engine, against NumPy in float32"
    note = f"the bound is {bound}"
    lab.claim("logit_error", what, facts["worst"].max(), "standard deviations", clock="host", note=note)


def of_real_weights(lab: Lab, judged: pd.DataFrame) -> None:
    """Claims the outcome of the coherence check."""
    what = "The coherence check on a whole real checkpoint, against NumPy"
    if judged["absent"][0]:
        lab.unsupported("real_weights", what, judged["absent"][0], optional=True)
        return
    lab.show(judged.drop(columns=["decoder", "absent"]))
    lab.claim("real_weights", what, "fails" if judged["failures"].any() else "passes")


def doubt_about(share: Estimate) -> str:
    """Says why a share of the bandwidth cannot be trusted. Empty if it can."""
    return "the decoder outran the kernel that only reads" if share.value > 100 else ""


def of_the_smaller_shapes(
    lab: Lab, tokens: Comparison, shares: Mapping[str, Estimate], names: Mapping[str, str]
) -> None:
    """Claims each smaller model's time a token, and the floor's share of it."""
    claim = _on_the_hosts_clock(lab)
    for id in list(names)[:-1]:
        what = f"Time a token of {names[id]}: {NEW} after a prompt of {PROMPT}"
        claim(f"token_time_{id}", what, tokens.time(id), "µs", better="lower")
        what = f"One read of the weights, as a share of the time a token of {names[id]}"
        doubt = doubt_about(shares[id])
        claim(f"bandwidth_share_{id}", what, shares[id], "%", better="higher", inconclusive=doubt)


def of_the_bandwidth_and_control(lab: Lab, bandwidth: Estimate, tokens: Comparison, name: str) -> None:
    """Claims the card's read bandwidth, and the headline's control."""
    what = "Memory bandwidth of one kernel that reads 2 GiB"
    method = "events around four reads in a row"
    lab.claim("read_bandwidth", what, bandwidth, "GB/s", better="higher", method=method)
    what = f"A/A control: the time a token of {name}, minus a second copy of itself"
    _on_the_hosts_clock(lab)("control", what, tokens.control(), "µs")


def of_the_precision(lab: Lab, precision: pd.DataFrame | None, missing: str) -> None:
    """Claims our error beside that of transformers in bfloat16."""
    what = "Our typical logit error against transformers in float32, over its own in bfloat16, at worst"
    if precision is None:
        lab.unsupported("error_vs_bfloat16", what, missing, optional=True)
        return
    lab.show(precision.rename(columns=_ERRORS))
    typical = precision.pivot(index="shape", columns="who", values="typical")
    lab.claim("error_vs_bfloat16", what, (typical["ours"] / typical["bfloat16"]).max(), "×", clock="host")


def of_the_other_savings(lab: Lab, steps: Mapping[str, Comparison], names: Mapping[str, str]) -> None:
    """Claims the saving over a host loop that synchronises, and every saving of the smaller models."""
    *smaller, main = names
    _of_a_saving(lab, "no_synchronising", steps[main], names[main])
    with lab.folded("The smaller shapes"):
        for id in smaller:
            for saving in _SAVINGS:
                _of_a_saving(lab, saving, steps[id], names[id], ending=f"_{id}")


def _of_a_saving(lab: Lab, saving: str, steps: Comparison, name: str, ending: str = "") -> None:
    words, arm = _SAVINGS[saving]
    id = f"saving_{saving}{ending}"
    what = f"Time a token that {words}: {name}; negative is a loss"
    if arm in steps.rounds:
        _on_the_hosts_clock(lab, STEP)(id, what, steps.difference(arm, OURS), "µs")
    else:
        lab.unsupported(id, what, "needs compute capability 9.0")


def of_the_loops(lab: Lab, by_loop: pd.DataFrame, name: str) -> None:
    """Claims what each safe loop costs beside a WHILE node."""
    claim = _on_the_hosts_clock(lab)
    for id, arm in {"tail_launch_cost": TAIL, "run_ahead_cost": AHEAD}.items():
        what = f"Time a token that leaving the WHILE node adds, for {name}: {arm}"
        added = Comparison(by_loop).ratio(arm, WHILE).map(lambda ratio: 100 * (ratio - 1))
        claim(id, what, added, "%", better="lower", slack=0.5)


def of_top_k_and_top_p(lab: Lab, steps: Comparison, name: str) -> None:
    """Claims what each adds to a temperature alone."""
    claim = _on_the_hosts_clock(lab, STEP)
    for id, arm in {"top_k_cost": TOP_K, "top_p_cost": TOP_P}.items():
        what = f"Time that sampling with {arm} adds to a token of {name}, at a temperature of {TEMPERATURE}"
        claim(id, what, steps.difference(arm, OURS), "µs")


def of_a_wide_pass(lab: Lab, by_width: pd.DataFrame, name: str) -> None:
    """Claims the time of a pass of sixteen tokens over that of one."""
    what = f"Time of a pass of 16 tokens, over that of a pass of one: {name}"
    method = f"events around a pass, at a context of {wide_pass.CONTEXT}"
    ratio = Comparison(by_width).ratio("sixteen", "one")
    lab.claim("wide_pass_cost", what, ratio, "×", better="lower", method=method)


def of_the_prompts(lab: Lab, read: pd.DataFrame, wanted: Mapping[str, Prompt], name: str) -> None:
    """Claims the time to the first token after each prompt."""
    for id, prompt in wanted.items():
        what = f"Time to the first token of {name}, after a prompt of {prompt.length:,}"
        if prompt.cached:
            what += f" of which all but {prompt.new} tokens are in the KV cache"
        if id in read["arm"].values:
            time = Comparison(read).time(id).map(lambda us: us / 1000)
            _on_the_hosts_clock(lab)(id, what, time, "ms", better="lower")
        else:
            lab.unsupported(id, what, "the model has too few positions")


def of_the_8b_prompt(lab: Lab, read: pd.DataFrame | None, length: int, skipped: Mapping[str, str]) -> None:
    """Claims the same for the 8b shape."""
    name = "the seeded 8b shape"
    if read is None:
        what = f"Time to the first token of {name}, after a prompt of {length:,}"
        lab.unsupported("prompt_time_8b", what, skipped["8b"])
    else:
        of_the_prompts(lab, read, {"prompt_time_8b": Prompt(length)}, name)


def of_the_ways_to_read(
    lab: Lab, ways: pd.DataFrame, read_singly: pd.DataFrame, long: int, name: str
) -> None:
    """Claims what the prompt pass saves of passes of 16, and what those save of passes of one."""
    claim = partial(_on_the_hosts_clock(lab), better="higher")
    for id, length in {"prompt_pass_speedup": long, "prompt_pass_speedup_shortest": prefill.SHORTEST}.items():
        what = f"Time to the first token after a prompt of {length:,} by passes of 16, over ours: {name}"
        claim(id, what, Comparison(ways, length=length).ratio(prefill.IN_PASSES, prefill.CHUNKED), "×")

    singly_us = read_singly["us"][0]
    what = f"Time to read a prompt of {long:,} tokens one at a time, over 16 at a time: {name}"
    note = f"one at a time took {singly_us / 1000:,.0f} ms, in one sample"
    speedup = Comparison(ways, length=long).time(prefill.IN_PASSES).map(lambda us: singly_us / us)
    claim("prompt_speedup", what, speedup, "×", note=note)


def of_reuse(lab: Lab, reused: pd.DataFrame | None, real_name: str, name: str) -> None:
    """Claims how far logits and greedy tokens depend on which kind of pass read the prompt."""
    model = real_name if reused is not None and reused["real"][0] else name
    when = f"when ordinary passes read a prompt in place of the prompt pass: {model}"
    of_logits = "reuse_difference", f"Typical change in a logit {when}"
    of_tokens = "reuse_token_changes", f"Greedy tokens that change {when}"
    if reused is None:
        lab.unsupported(*of_logits, "GPT-NeoX has no prompt pass")
        lab.unsupported(*of_tokens, "GPT-NeoX has no prompt pass")
        return

    typical = (reused["typical"] ** 2).mean() ** 0.5
    note = f"the largest is {reused['worst'].max():.2g}"
    lab.claim(*of_logits, typical, "standard deviations", clock="host", note=note)
    changed, tokens = reused[["changed", "tokens"]].sum()
    note = f"{changed} of {tokens:,}, after {len(reused)} prompts"
    lab.claim(*of_tokens, 100 * changed / tokens, "%", clock="host", note=note)


def of_a_long_context(lab: Lab, by_context: pd.DataFrame, long: int, name: str) -> None:
    """Claims a token's time at a long context over that at a short one."""
    short = long_context.SHORT
    what = f"Time a token at a context of {long:,}, over that at {short}: {name}"
    ratio = Comparison(by_context).ratio(f"{long} tokens", f"{short} tokens")
    _on_the_hosts_clock(lab, STEP)("long_context_cost", what, ratio, "×", better="lower")


def of_the_memory(lab: Lab, used: pd.DataFrame, name: str) -> None:
    """Claims the memory that a decoder takes beyond its weights and cache."""
    taken, needed, context = used.iloc[0]
    what = f"GPU memory that a decoder of {name} takes beyond the weights and the KV cache"
    note = f"{taken / 2**20:,.0f} MiB in all, at a context of {context:,}"
    claim = _on_the_hosts_clock(lab, "the driver's free memory")
    claim("memory_overhead", what, 100 * (taken / needed - 1), "%", note=note)


def of_the_batch_job(lab: Lab, gaps: pd.DataFrame, name: str) -> None:
    """Claims the 99th percentile of the gap between tokens, alone and beside the job."""
    count = beside_batch_job.REQUESTS * (NEW - 1)
    claim = _on_the_hosts_clock(lab, f"host clock between streamed tokens, {count:,} of them")
    settings = {
        "alone": "alone on the card",
        "equal": "beside a batch job",
        "priority": "beside a batch job, at high priority",
    }
    tails = Comparison(gaps, "p99")
    for arm, setting in settings.items():
        what = f"99th percentile of the time a token {setting}: {name}"
        note = f"the median is {Comparison(gaps).time(arm).value:,.0f} µs"
        claim(f"token_p99_{arm}", what, tails.time(arm), "µs", note=note)
    over_alone = tails.estimate(tails.rounds["priority"] / Comparison(gaps).rounds["alone"])
    what = f"99th percentile of a token of {name} at high priority beside a batch job, over its time alone"
    claim("tail_with_priority", what, over_alone, "×")


def of_the_budget(
    lab: Lab,
    facts: pd.DataFrame,
    bandwidth: Estimate,
    steps: Mapping[str, Comparison],
    by_context: pd.DataFrame,
    long: int,
) -> cost.Constants:
    """Fits and claims the constants of `labkit budget`, and returns them."""

    def beyond_floor(id: str, times: pd.Series, context: int) -> pd.Series:
        nbytes = facts["weight_bytes"][id] + facts["cache_bytes"][id] * (context + STEPS // 2)
        return times - nbytes / bandwidth.value / 1000

    claim = _on_the_hosts_clock(lab, STEP)
    lost = sum(beyond_floor(id, steps[id].rounds[OURS], PROMPT) for id in steps)
    kernel_cost = median_interval(lost / facts["kernels"].sum())
    what = "Time that each kernel of a pass adds to one read of the weights, over all the shapes"
    claim("kernel_cost", what, kernel_cost, "µs", better="lower")

    main = list(steps)[-1]
    short = long_context.SHORT
    rounds = Comparison(by_context).rounds
    at_short = beyond_floor(main, rounds[f"{short} tokens"], short)
    at_long = beyond_floor(main, rounds[f"{long} tokens"], long)
    split_cost = median_interval((at_long - at_short) / facts["layers"][main])
    what = "Time that a long context adds to each layer of a pass, beyond reading its keys and values"
    claim("split_cost", what, split_cost, "µs", better="lower", slack=0.5)
    return cost.Constants(bandwidth.value, kernel_cost.value, split_cost.value)


def of_the_unfitted_shapes(
    lab: Lab, constants: cost.Constants, tables: Mapping[str, pd.DataFrame | None], skipped: Mapping[str, str]
) -> None:
    """Claims the budget's largest error at each shape that it was not fitted to."""
    claim = _on_the_hosts_clock(lab, f"host clock, over {FEW_STEPS} tokens")
    for id, samples in tables.items():
        shape = UNFITTED[id]
        what = f"Largest error in the time a token that labkit budget predicts for the unfitted {shape} shape"
        if samples is None:
            lab.unsupported(f"budget_error_{id}", what, skipped[id])
            continue
        errors, notes = [], []
        for length in LENGTHS:
            predicted = constants.predicted_us(SHAPES[shape], length + FEW_STEPS // 2)
            measured = Comparison(samples).time(f"{length} tokens").value
            errors.append(100 * (predicted / measured - 1))
            notes.append(f"after {length:,} tokens, {predicted:,.0f} µs against {measured:,.0f}")
        claim(f"budget_error_{id}", what, max(errors, key=abs), "%", note="; ".join(notes))
