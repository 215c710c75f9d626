"""The minor claims of `tool_call`, worked out from its tables."""

from collections.abc import Callable, Mapping
from functools import partial

import pandas as pd

from common.calls.by_call import ByCall
from labkit.lab import Lab
from labkit.measure import Comparison, Estimate, optional
from tool_call.arms import BOTH, DRAFTS, FORCED, HOST, HOST_ALIKE, LINE, OURS, PLAIN, TORCH

METHOD = "host clock around a scripted request with a cached prompt; a mean over the calls"
_FREE_TEXT_METHOD = "host clock around a scripted request whose prompt is cached"
#: For each gain: the end of its statement, the arm without it, and the arm with it.
_GAINS = {
    "speedup_only_drafts": (
        "at one token a pass, over that with drafts, which change no token",
        PLAIN,
        DRAFTS,
    ),
    "speedup_tree": ("with one line of guesses a pass, over that with a tree of them", LINE, DRAFTS),
    "speedup_allowed_rows": ("with the whole output head, over that with its allowed rows", DRAFTS, OURS),
    "speedup_skipping": ("with drafts alone, over that with drafts and forced tokens", DRAFTS, BOTH),
    "speedup_forced": ("at one token a pass, over that with forced tokens", PLAIN, FORCED),
    "speedup_drafts": ("with forced tokens alone, over that with forced tokens and drafts", FORCED, BOTH),
    "speedup_on_the_card": (
        "with our tokens forced from the host, over that from the card",
        HOST_ALIKE,
        FORCED,
    ),
    "speedup_vs_host_llguidance": (
        "with llguidance's forced tokens on the host, over our default",
        HOST,
        OURS,
    ),
}


def _speedup(lab: Lab, method: str = METHOD) -> Callable[..., None]:
    return partial(lab.claim, unit="×", better="higher", clock="host", method=method)


def of_the_calls(lab: Lab, listed: pd.DataFrame, which: str) -> None:
    """Claims the mean sizes of the calls that are used, and the passes that the CPU counts for them."""
    used = listed[listed["left_out"] == ""]
    reasons = listed["left_out"].value_counts()
    left_out = "; ".join(f"{count} left out: {why}" for why, count in reasons.items() if why)
    lab.claim("call_tokens", f"Tokens a call, over {which}", used["tokens"].mean(), note=left_out)
    lab.claim("passes_forced", "Passes a tool call, with forced tokens and no drafts", used["forced"].mean())
    lab.claim("passes_drafted", "Passes a tool call, with drafts and no skipping", used["drafted"].mean())
    lab.claim("prompt_tokens", "Tokens in a tool call's prompt, with its tools", used["prompt"].mean())


def of_torch(lab: Lab, beside_torch: ByCall | None, missing: str, versions: str) -> None:
    """Claims our speed-up over the tuned PyTorch step with XGrammar."""
    what = "Time of a tool call with a tuned PyTorch step and XGrammar's mask, over ours"
    if beside_torch is None:
        lab.unsupported("speedup_vs_torch_xgrammar", what, missing, optional=True)
        return
    note = f"{beside_torch.time(TORCH).value / 1000:.1f} ms; {versions}"
    _speedup(lab)("speedup_vs_torch_xgrammar", what, beside_torch.ratio(TORCH, OURS), note=note)


def of_each_mechanism(lab: Lab, means: ByCall, passes: ByCall) -> None:
    """Claims what each mechanism gains, and the control."""

    def described(arm: str) -> str:
        return f"{means.time(arm).value / 1000:.2f} ms in {passes.time(arm).value:.2f} passes"

    for id, (words, slower, faster) in _GAINS.items():
        what = f"Time of a tool call {words}"
        if slower in means:
            note = f"{described(slower)}, against {described(faster)}"
            _speedup(lab)(id, what, means.ratio(slower, faster), note=note)
        else:
            lab.unsupported(id, what, f"Not installed: llguidance. Run {optional.REMEDY}.", optional=True)
    what = "Time of a pass with a tree of guesses, its drafting included, over that of a pass of one token"
    fewer = passes.time(PLAIN).value / passes.time(DRAFTS).value
    dearer = fewer * means.time(DRAFTS).value / means.time(PLAIN).value
    lab.claim("tree_pass_cost", what, dearer, "×", better="lower", clock="host", method=METHOD)
    what = "A/A control: our time for a tool call, minus a second copy of it"
    lab.claim("control", what, means.control(), "µs", clock="host", method=METHOD)


def of_free_text(lab: Lab, prose: pd.DataFrame, read_us: float) -> None:
    """Claims how a call of free text stands to the floor, and what drafts gain in it."""
    claim = _speedup(lab, _FREE_TEXT_METHOD)
    rounds = Comparison(prose.assign(block=prose["round"]))
    tokens = prose["tokens"][0]
    call = f"A tool call of {tokens} tokens of free text"

    what = f"{call}: one read of the weights for each token, over our time"
    claim("free_text_vs_floor", what, rounds.time(OURS).map(lambda us: tokens * read_us / us))
    what = f"{call}: its time at one token a pass, over that with drafts"
    claim("free_text_drafts", what, rounds.ratio(PLAIN, DRAFTS))


def of_the_grammars_cost(lab: Lab, costs: Mapping[int, Mapping[str, Estimate]]) -> None:
    """Claims the most that the grammar adds to a pass. `costs` is in percent, by width and then by state."""
    claim = partial(lab.claim, clock="device", better="lower", slack=0.5, method="events around four passes")
    passes = [("grammar_cost", 1, "1 token"), ("grammar_cost_wide", 16, "16 tokens that copy earlier text")]
    for id, width, tokens in passes:
        state, worst = max(costs[width].items(), key=lambda item: item[1].value)
        what = f"Time that the grammar adds to a greedy pass of {tokens}, at the worst state tried"
        claim(id, what, worst, "%", note=state)


def of_overruling(lab: Lab, overruled: pd.DataFrame) -> None:
    """Claims what it costs to find the best allowed token where there is no mask."""
    what = "Time that the grammar adds to a pass of 1 token in a string, if it forbids the model's best token"
    added = Comparison(overruled).difference("grammar", "none")
    lab.claim("overruling_cost", what, added, "µs", better="lower", method="events around four passes")
