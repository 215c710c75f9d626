"""The minor claims of `agent_turn`, worked out from its tables. `what` names the model and its questions."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from agent_turn.arms import (
    AFTER_RESULT,
    FIRST,
    GRANTED,
    NEW_QUESTION,
    NGRAM,
    OUR_PROMPT,
    OUR_TOKEN,
    OURS,
    STAGES,
    TURNS,
    VLLM,
    VLLM_PROMPT,
)
from agent_turn.at_shapes import BATCHES, TURN, VARIANTS, batch_arm
from common.calls.by_call import ByCall
from common.variants import Variant
from labkit.lab import Lab
from labkit.measure import Comparison, Estimate

METHOD = "host clock from messages in to a parsed call out; a median over the questions"
_CROWD, _USUAL = 16, Variant("8b", "fp8")
_AT_SHAPES = "host clock around a request; random weights, ours scripted to a call and vLLM's with no grammar"
#: For each turn: how its rows' ids end, and the words for it.
_TURNS = {
    NEW_QUESTION: ("", "a new question on cached tools"),
    FIRST: ("_first", "a first turn, with nothing cached and a grammar to compile"),
    AFTER_RESULT: ("_after_result", "a turn after a tool's result"),
}


def _claim(lab: Lab, method: str = METHOD) -> Callable[..., None]:
    return partial(lab.claim, clock="host", method=method)


def _in_ms(time: Estimate) -> Estimate:
    return time.map(lambda us: us / 1000)


def of_the_answers(lab: Lab, answers: pd.DataFrame, what: str) -> None:
    """Claims how many calls are valid and right, and what the replies took."""
    for mark, words in {"valid": "one valid call or more", "right": "the right call"}.items():
        for ending, how in {"": "with", "_without": "without"}.items():
            marks = answers[mark + ending]
            statement = f"Replies that are {words}, {how} the grammar: {what}"
            lab.claim(
                f"{mark}_calls{ending}",
                statement,
                100 * marks.mean(),
                "%",
                note=f"{marks.sum()} of {len(marks)}",
            )
    with lab.folded("The replies"):
        lab.claim("reply_tokens", f"Tokens a reply under the grammar: {what}", answers["tokens"].mean())
        statement = f"Parsed calls that skip=True changes: {what}"
        lab.claim("skip_changes", statement, 100 * answers["skip_changes"].mean(), "%")
        note = f"one line of guesses a pass would take {answers['line_passes'].mean():.1f}"
        lab.claim(
            "reply_passes", f"Passes a reply under the grammar: {what}", answers["passes"].mean(), note=note
        )


def turn_time(timed: pd.DataFrame, turn: str) -> Estimate:
    """Gives a turn's median in ms. Its interval is the timing's own noise, from the A/A control."""
    by_call = ByCall(timed[timed["turn"] == turn], centre=np.median)
    median = by_call.time(OURS).value
    control = by_call.control()
    noise = max(abs(control.low), abs(control.high))
    return _in_ms(Estimate(median, median - noise, median + noise))


def stages(timed: pd.DataFrame) -> pd.DataFrame:
    """Gives each stage's mean time in ms, in each turn."""
    return timed.groupby("turn")[list(STAGES)].mean().loc[list(TURNS)] / 1000


def of_the_turns(lab: Lab, timed: pd.DataFrame, what: str) -> None:
    """Claims the other turns' medians, each turn's 99th percentile, and the host's share."""
    for turn, (ending, words) in _TURNS.items():
        own = timed[timed["turn"] == turn]
        if ending:
            note = f"{own['unread'].median():,.0f} tokens were not in the cache"
            time = turn_time(timed, turn)
            _claim(lab)(
                f"turn_time{ending}", f"Time of {words}: {what}", time, "ms", better="lower", note=note
            )
        claim = _claim(lab, f"host clock from messages in to a parsed call out, over {len(own):,} turns")
        statement = f"99th percentile of the time of {words}: {what}"
        note = "the longest replies set it"
        claim(f"turn_p99{ending}", statement, own["us"].quantile(0.99) / 1000, "ms", note=note)

    means = stages(timed).loc[NEW_QUESTION]
    statement = f"Share of a new question's time that goes to the template, tokenising and parsing: {what}"
    _claim(lab)("text_share", statement, 100 * (means[STAGES[1]] + means[STAGES[-1]]) / means.sum(), "%")
    control = ByCall(timed[timed["turn"] == NEW_QUESTION], centre=np.median).control()
    _claim(lab)(
        "control", "A/A control: our time for a new question, minus a second copy of it", control, "µs"
    )


def of_a_cold_process(lab: Lab, cold: pd.DataFrame | None, name: str) -> None:
    """Claims the time from a new process to its first call."""
    for id, compiles, how in [
        ("cold_start", False, "on disk"),
        ("cold_start_compiling", True, "still to compile"),
    ]:
        statement = f"Time from starting Python to a first parsed call of {name}, with the kernels {how}"
        if cold is None:
            lab.unsupported(id, statement, "the model made no valid call")
        else:
            seconds = cold[cold["compiles"] == compiles]["seconds"].median()
            _claim(lab, "host clock around a process whose files the system has cached")(
                id, statement, seconds, "s"
            )


def medians(beside: pd.DataFrame, turn: str) -> ByCall:
    return ByCall(beside[beside["turn"] == turn], centre=np.median)


def _best_of_vllm(times: ByCall) -> str:
    return min((VLLM, NGRAM), key=lambda arm: times.time(arm).value)


def of_vllm(
    lab: Lab, beside: pd.DataFrame | None, missing: str, version: str, what: str, questions: int
) -> None:
    """Claims our speed-up over the faster vLLM in each turn, and how far its replies are ours."""
    if beside is not None and beside["call"].nunique() < questions:
        what += f", of which vLLM had {beside['call'].nunique()}"
    for turn, (ending, words) in _TURNS.items():
        row = f"speedup_vs_vllm{ending}", f"vLLM's time for {words}, over ours: {what}"
        if beside is None:
            lab.unsupported(*row, missing, optional=True)
            continue
        times = medians(beside, turn)
        best = _best_of_vllm(times)
        tokens = beside[beside["turn"] == turn].groupby("arm")["tokens"].median()
        sides = [
            f"{arm}: {times.time(arm).value / 1000:.1f} ms for {tokens[arm]:.0f} tokens"
            for arm in (best, OURS)
        ]
        note = "; ".join([*sides, version])
        _claim(lab)(*row, times.ratio(best, OURS), "×", better="higher", note=note)

    drafts = "vllm_ngram_speedup", f"vLLM's time for a new question, over its time with n-gram drafts: {what}"
    same = "same_calls_as_vllm", f"New questions to which vLLM replies with the very call that we do: {what}"
    if beside is None:
        lab.unsupported(*drafts, missing, optional=True)
        lab.unsupported(*same, missing, optional=True)
        return
    _claim(lab)(*drafts, medians(beside, NEW_QUESTION).ratio(VLLM, NGRAM), "×", better="higher")
    marks = beside[beside["turn"] == NEW_QUESTION].groupby("arm")[["same", "valid", "right"]].sum()
    asked = beside["call"].nunique()
    note = f"{marks['same'][VLLM]} of {asked}; " + "; ".join(
        f"{arm}: {marks['valid'][arm]} valid, {marks['right'][arm]} right" for arm in (VLLM, OURS)
    )
    lab.claim(*same, 100 * marks["same"][VLLM] / asked, "%", clock="host", note=note)


def _vllm_token(times: Comparison, tokens: int) -> Estimate:
    return times.estimate((times.rounds[VLLM] - times.rounds[VLLM_PROMPT]) / (tokens - 1))


def overtaken_at(times: Comparison) -> float | None:
    """Gives the fewest conversations that vLLM, batching them, finishes before we have served each in turn.

    vLLM's time is interpolated between the batches that were measured.
    """
    theirs = [times.time(arm).value for arm in (VLLM, *map(batch_arm, BATCHES))]
    counts = np.arange(1, max(BATCHES) + 1)
    ahead = counts[np.interp(counts, [1, *BATCHES], theirs) < counts * times.time(OURS).value]
    return float(ahead[0]) if len(ahead) else None


def measured(shapes: pd.DataFrame | None) -> dict[Variant, Comparison]:
    """Gives the times of each variant that was measured."""
    found = [] if shapes is None else shapes[["shape", "format"]].drop_duplicates().to_numpy()
    return {Variant(shape, format): Comparison(shapes, shape=shape, format=format) for shape, format in found}


def side_by_side(shapes: pd.DataFrame) -> pd.DataFrame:
    """Lays both sides' times out in ms."""
    rows = {}
    for variant, times in measured(shapes).items():
        rows[variant.name] = {
            "our prompt": times.time(OUR_PROMPT).value,
            "vLLM's prompt": times.time(VLLM_PROMPT).value,
            "our token": times.time(OUR_TOKEN).value,
            "vLLM's token": _vllm_token(times, shapes["tokens"].iloc[0]).value,
            "our turn": times.time(OURS).value,
            "vLLM's, granted our passes": times.time(GRANTED).value,
            "vLLM's, at a pass a token": times.time(VLLM).value,
        }
    return (pd.DataFrame(rows).T / 1000).round(2).rename_axis("ms").reset_index()


def _ending(variant: Variant) -> str:
    return f"{variant.shape}_{variant.format}".removesuffix("_16_bits")


def of_the_shapes(lab: Lab, shapes: pd.DataFrame | None, why_not: str) -> None:
    """Claims each variant's turn against vLLM's, and then folds the times that it rests on."""
    found = measured(shapes)
    turn = f"a turn of {TURN.cached:,} cached tokens, {TURN.new} new ones and a call"
    for variant in VARIANTS:
        id = f"turn_vs_vllm_{_ending(variant)}"
        statement = f"vLLM's time, granted our number of passes, over ours for {turn}: the {variant.name}"
        if shapes is None or variant not in found:
            lab.unsupported(id, statement, why_not or "the card cannot hold both", optional=bool(why_not))
            continue
        tokens, passes = shapes[["tokens", "passes"]].iloc[0]
        plain = found[variant].ratio(VLLM, OURS).value
        note = f"{tokens} tokens in {passes} passes; at a pass a token it is {plain:.1f}×"
        _claim(lab, _AT_SHAPES)(
            id, statement, found[variant].ratio(GRANTED, OURS), "×", better="higher", note=note
        )
    alone = f"vLLM's time at a pass a token, over ours with drafts for {turn}"
    crowded = f"vLLM's time for {_CROWD} conversations at once, over ours for them in a row"
    for id, what, arm, turns in [
        ("turn_vs_plain_vllm", alone, VLLM, 1),
        ("batch_vs_vllm", crowded, batch_arm(_CROWD), _CROWD),
    ]:
        row = id, f"{what}: the {_USUAL.name}"
        if _USUAL in found:
            ratio = found[_USUAL].ratio(arm, OURS).map(partial(np.multiply, 1 / turns))
            _claim(lab, _AT_SHAPES)(*row, ratio, "×", better="higher")
        else:
            lab.unsupported(*row, why_not or "the card cannot hold both", optional=bool(why_not))
    if shapes is not None:
        with lab.folded("Each side's times, and where batching overtakes"):
            for variant, times in found.items():
                _of_one_shape(lab, variant, times, turn, shapes["tokens"].iloc[0])


def _of_one_shape(lab: Lab, variant: Variant, times: Comparison, turn: str, tokens: int) -> None:
    claim = _claim(lab, _AT_SHAPES)
    ending, name = _ending(variant), f"the {variant.name}"
    claim(
        f"turn_time_{ending}", f"Our time for {turn}: {name}", _in_ms(times.time(OURS)), "ms", better="lower"
    )
    claim(f"vllm_turn_time_{ending}", f"vLLM's time for {turn}: {name}", _in_ms(times.time(VLLM)), "ms")
    statement = (
        f"vLLM's time to the first token after {TURN.cached:,} cached tokens and {TURN.new} new: {name}"
    )
    claim(f"vllm_prompt_time_{ending}", statement, _in_ms(times.time(VLLM_PROMPT)), "ms")
    statement = f"vLLM's time a token at a context of {TURN.length:,}: {name}"
    claim(f"vllm_token_time_{ending}", statement, _vllm_token(times, tokens), "µs")
    statement = f"Conversations at once from which vLLM's batch ends sooner than our turns in a row: {name}"
    note = "we have drafts and vLLM has none; the conversations share their cached tokens"
    claim(f"overtaken_at_{ending}", statement, overtaken_at(times) or f"more than {max(BATCHES)}", note=note)
