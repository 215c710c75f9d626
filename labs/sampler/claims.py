"""The minor claims of `sampler`, worked out from its tables."""

from functools import partial

import pandas as pd

from labkit.lab import Lab
from labkit.measure import Comparison
from sampler import arms
from sampler.arms import ALLOWED, FLUSH, FREE, FULL, HOT, MASKED, XGRAMMAR, XGRAMMAR_MASK

COLD_METHOD = "events around a graph of 10 steps, each after an L2 flush whose time is taken off"
STEP_METHOD = "events around a graph of 200 steps over 20 placements; {logits:,} logits, in L2"
RACE_METHOD = "events around a graph; the same {logits:,} float32 logits every time"


def of_each_head(lab: Lab, heads: Comparison) -> None:
    """Claims each output head's time, and the speed-up with a warm cache."""
    cold = partial(lab.claim, better="lower", method=COLD_METHOD)
    full = heads.rounds[FULL] - heads.rounds[FLUSH]
    allowed = heads.rounds[ALLOWED] - heads.rounds[FLUSH]

    what = "Time of the full output head and its sampler"
    cold("full_head_time", what, heads.estimate(full), "µs")
    what = "Time of the output head's allowed rows and their sampler"
    cold("allowed_rows_time", what, heads.estimate(allowed), "µs")
    lab.claim(
        "allowed_rows_speedup_hot",
        "Time of the full output head, over that of its allowed rows with them, the trie and the code in L2",
        heads.estimate(full / heads.rounds[HOT]),
        "×",
        better="higher",
        method="events around a graph of 100 steps, with no flush",
    )


def of_each_sampler(lab: Lab, steps: Comparison, logits: int) -> None:
    """Claims what a dense mask costs, and the time of each kind of sampling step."""
    claim = partial(lab.claim, better="lower", method=STEP_METHOD.format(logits=logits))
    what = "Time that a dense mask adds to a step of labkit's Sampler"
    claim("sampler_mask_cost", what, steps.difference(MASKED, FREE), "µs", slack=0.02)
    with lab.folded("The time of each"):
        for id, arm in {"free": FREE, "temperature": arms.RANDOM, "trie": arms.TRIE}.items():
            claim(f"sampler_{id}", f"Time of a whole sampling step: {arm}", steps.time(arm), "µs")


def of_the_other_races(lab: Lab, races: pd.DataFrame | None, versions: str, logits: int) -> None:
    """Claims XGrammar's time over the Sampler's: of its mask kernel alone, and at a large batch.

    Without `races`, `versions` says why XGrammar cannot run.
    """
    method = RACE_METHOD.format(logits=logits)
    for id, arm, case in [
        ("xgrammar_mask_alone", XGRAMMAR_MASK, arms.BATCH_1),
        ("speedup_vs_xgrammar_batch64", XGRAMMAR, arms.BATCH_64),
        ("xgrammar_mask_alone_batch64", XGRAMMAR_MASK, arms.BATCH_64),
        ("speedup_vs_xgrammar_batch64_half", XGRAMMAR, arms.HALF_ALLOWED),
        ("xgrammar_mask_alone_batch64_half", XGRAMMAR_MASK, arms.HALF_ALLOWED),
    ]:
        what = f"Time of {arm}, over a whole step of labkit's Sampler on the same mask: {case}"
        if races is None:
            lab.unsupported(id, what, versions, optional=True)
            continue
        ratio = Comparison(races, case=case).ratio(arm, MASKED)
        lab.claim(
            id, what, ratio, "×", better="higher" if arm == XGRAMMAR else None, method=method, note=versions
        )


def of_whole_tokens(lab: Lab, tokens: pd.DataFrame | None, versions: str) -> None:
    """Claims the time of a constrained token that Python drives, on each side.

    Without `tokens`, `versions` says why XGrammar cannot run.
    """
    method = "host clock over 64 tokens of the first 400 names; most of it is Python"
    for id, arm in [
        ("host_grammar_token", arms.ON_THE_HOST),
        ("sampler_token_called", arms.CALLED),
        ("sampler_token_bound", arms.BOUND),
    ]:
        what = f"Time of a whole constrained token, driven from Python: {arm}"
        if tokens is None:
            lab.unsupported(id, what, versions, optional=True)
            continue
        lab.claim(id, what, Comparison(tokens).time(arm), "µs", clock="host", method=method, note=versions)
