"""The criteria of the coherence check, one function each, and the cases made for them."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import inf, nan
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labkit.decode.verify.trials import DecoderProtocol, Judge, Logits, Reference, Requests, Tokens, Trial

_PAIRS, _OPENING = 32, 12  # for follows_prompt: how many, and the tokens of the other beginning
_LONG_PROMPTS, _EARLY_PLACES, _EARLY_TRIES = 3, (0, 2), 8
_CLEAR_MOVE = 4  # in bounds: twice what two honest errors can add up to
_PROBES = 6


class Outcome(NamedTuple):
    cases: int
    failures: int
    near_ties: int
    worst: float

    @classmethod
    def of(cls, scores: Sequence[float], limit: float) -> "Outcome":
        if not scores:
            return cls(0, 1, 0, nan)
        # Not `score > limit`, which NaN would pass.
        return cls(len(scores), sum(not score <= limit for score in scores), 0, float(np.max(scores)))


class Move(NamedTuple):
    prompt: Tokens
    changed: Tokens
    expected: Logits  # what the change does to the reference's last logits


def logits(trials: Sequence[Trial], bound: float) -> Outcome:
    """Every logit, at every position of prompt and reply, is within the bound."""
    return Outcome.of([error for trial in trials for error in trial.errors], bound)


def greedy(trials: Sequence[Trial], bound: float) -> Outcome:
    """Every token is the reference's choice, or a near-tie with it."""
    shortfalls = [choice.shortfall for trial in trials for choice in trial.choices]
    near_ties = sum(0 < shortfall <= 2 * bound for shortfall in shortfalls)
    return Outcome.of(shortfalls, 2 * bound)._replace(near_ties=near_ties)


def listed_name(trials: Sequence[Trial], names: set[Tokens], ends: Tokens) -> Outcome:
    """Every constrained reply is a name and then an end token. The trie has no say in this."""
    listed = [t.reason == "end" and t.tokens[:-1] in names and t.tokens[-1] in ends for t in trials]
    return Outcome.of([float(not good) for good in listed], 0)


def follows_prompt(pairs: Sequence[tuple[Trial, Trial]]) -> Outcome:
    """Replies to two prompts with one ending differ by the time no token could suit them both.

    A pair whose replies the reference does not clearly tell apart is no case.
    """
    late = []
    for one, other in pairs:
        steps = list(zip(one.choices, other.choices, strict=True))
        shared = next((at for at, (a, b) in enumerate(steps) if a.token != b.token), len(steps))
        due = [at for at, (a, b) in enumerate(steps[: shared + 1]) if a.contenders.isdisjoint(b.contenders)]
        if due:
            late.append(shared - due[0])
    return Outcome.of(late, 0)


def early_token(decoder: DecoderProtocol, moves: Sequence[Move], bound: float) -> Outcome:
    """Changing a token at the start of a long prompt moves the last logits as it moves the reference's."""
    last = {prompt: _last(decoder.logits, prompt) for prompt in {move.prompt for move in moves}}
    errors = [np.abs(_last(decoder.logits, m.changed) - last[m.prompt] - m.expected).max() for m in moves]
    return Outcome.of([float(error) for error in errors], 2 * bound)


def repetition(trials: Sequence[Trial], bound: float) -> Outcome:
    """Where a reply doubles a token or says a pair of tokens again, the reference would too."""
    scores = []
    for trial in trials:
        pairs = list(zip((trial.prompt[-1], *trial.tokens), trial.tokens, strict=False))
        repeats = [
            choice.shortfall
            for at, (pair, choice) in enumerate(zip(pairs, trial.choices, strict=False))
            if pair[0] == pair[1] or pair in pairs[:at]
        ]
        scores.append(float(np.max(repeats, initial=0)))
    return Outcome.of(scores, 2 * bound)


def isolation(requests: Requests, decoder: DecoderProtocol) -> Outcome:
    """A request gives the same tokens, or the same bits, before and after other requests."""

    def free(prompt: Tokens) -> NDArray[Any]:
        return np.array(requests.free(decoder, prompt).tokens)

    def constrained(prompt: Tokens) -> NDArray[Any]:
        return np.array(requests.constrained(decoder, prompt).tokens)

    def forced(prompt: Tokens) -> NDArray[Any]:
        return np.array(decoder.logits(prompt))  # a copy, as the decoder may reuse its buffer

    def abandoned(prompt: Tokens) -> None:
        decoder.generate(prompt, 1, trie=requests.trie)  # stops inside the trie

    half = len(requests.prompts) // 2
    probes = _spread(requests.prompts[:half], _PROBES)
    longer = _spread(requests.prompts[half:-1], _PROBES)
    before = [[request(probe) for request in (free, constrained, forced)] for probe in probes]
    free(requests.prompts[-1])
    changes = []
    for number, (probe, other, answers) in enumerate(zip(probes, longer, before, strict=False)):
        for request, answer in zip((free, constrained, forced), answers, strict=True):
            (free, constrained, abandoned)[number % 3](other)
            changes.append(_changed(answer, request(probe)))
    return Outcome.of(changes, 0)


def twins(prompts: Sequence[Tokens]) -> Iterator[tuple[int, Tokens]]:
    """A prompt's index, and its last one to three tokens after another prompt's beginning."""
    for number, index in enumerate(_spread(range(len(prompts)), _PAIRS)):
        prompt = prompts[index]
        other = prompts[-1 - index]
        twin = (other[:_OPENING] + prompt[-1 - number % 3 :])[-len(prompts[-1]) :]
        if twin != prompt:
            yield index, twin


def early_moves(judge: Judge) -> Iterator[Move]:
    """For each long prompt, the first change that is too large for a decoder to miss and stay in bounds."""
    for prompt in judge.requests.prompts[-_LONG_PROMPTS:]:
        last = _last(judge.reference, prompt)
        others = _spread(list(dict.fromkeys(prompt[::-1])), _EARLY_TRIES)
        places = [place for place in _EARLY_PLACES if place < len(prompt) // 2]
        for other, place in product(others, places):
            changed = (*prompt[:place], other, *prompt[place + 1 :])
            move = _last(judge.reference, changed) - last
            if not np.abs(move).max() <= _CLEAR_MOVE * judge.bound:
                yield Move(prompt, changed, move)
                break


def _last(source: Reference, tokens: Tokens) -> Logits:
    return source(tokens, len(tokens) - 1)[-1].copy()


def _changed(before: NDArray[Any], after: NDArray[Any]) -> float:
    """How many values differ in their bits."""
    if np.isnan(before).any():
        return nan
    if (before.shape, before.dtype) != (after.shape, after.dtype):
        return inf
    return float(np.count_nonzero(before.view(f"u{before.itemsize}") != after.view(f"u{after.itemsize}")))


def _spread(items: Sequence[Any], count: int) -> list[Any]:
    """At most `count`, evenly spaced."""
    count = min(count, len(items))
    return [items[number * len(items) // count] for number in range(count)]
