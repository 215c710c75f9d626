"""The coherence gate: does a decoder read real text as the reference does?

The reference never generates. It is teacher-forced on a decoder's reply, so one pass judges every token
and a near-tie does not spoil the tokens after it. Logits that are each within `bound` can swap two tokens
whose reference logits are up to twice that apart: that is a near-tie.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import inf, nan
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from labkit.decode.grammar.trie import Trie
from labkit.errors import UsageError

Tokens = tuple[int, ...]
Logits = NDArray[np.floating[Any]]
#: (tokens, first) gives the logits at positions `first` onwards.
Reference = Callable[[Sequence[int], int], Logits]

_WINDOW = 1024  # positions whose logits are held at once
_BLOCK = 4  # positions whose differences stay in the processor's cache
_PAIRS, _OPENING = 32, 12  # for follows_prompt: how many, and the tokens of the other beginning
_LONG_PROMPTS, _EARLY_PLACES, _EARLY_TRIES = 3, (0, 2), 8
_CLEAR_MOVE = 4  # in bounds: twice what two honest errors can add up to
_PROBES = 6


class ReplyProtocol(Protocol):
    @property
    def tokens(self) -> Tokens: ...

    @property
    def reason(self) -> str: ...


class DecoderProtocol(Protocol):
    def generate(
        self,
        prompt: Sequence[int],
        max_tokens: int,
        *,
        trie: Trie | None = None,
        end_tokens: Iterable[int] | None = None,
    ) -> ReplyProtocol: ...

    def logits(self, tokens: Sequence[int], first: int = 0) -> Logits: ...


def gate(
    decoders: Mapping[str, DecoderProtocol],
    reference: Reference,
    prompts: Iterable[Sequence[int]],
    trie: Trie,
    names: Iterable[Sequence[int]],
    bound: float,
    new_tokens: int = 16,
) -> pd.DataFrame:
    """A row for each decoder and check. A decoder passes where `failures` is 0.

    A check with no cases has one failure and a `worst` of NaN. `names` are token sequences with no end
    token. No request is longer than the longest prompt and `new_tokens`.

    | check              | a case            | `worst`                                       | limit     |
    |--------------------|-------------------|-----------------------------------------------|-----------|
    | logits             | a position        | error in a logit                              | bound     |
    | greedy_free        | a token           | how far it trails the reference's choice      | 2 × bound |
    | greedy_constrained | a token           | the same, among the allowed tokens            | 2 × bound |
    | listed_name        | a reply           | 1 if it is not a name and then an end token   | 0         |
    | follows_prompt     | a pair of prompts | tokens shared after the replies should differ | 0         |
    | early_token        | a changed token   | error in the move of a logit                  | 2 × bound |
    | repetition         | a reply           | how far a repeat trails the reference's choice| 2 × bound |
    | isolation          | a request         | values that changed                           | 0         |
    """
    bench = _Bench(decoders, reference, prompts, trie, names, bound, new_tokens)
    # First, while the decoders have seen nothing long that they could have kept.
    isolated = {name: isolation(bench, decoder) for name, decoder in decoders.items()}
    free = [bench.free(prompt, with_errors=True) for prompt in bench.prompts]
    constrained = [bench.constrained(prompt) for prompt in bench.prompts]
    pairs = [(free[index], bench.free(twin)) for index, twin in _twins(bench.prompts)]
    moves = list(_early_moves(bench))
    rows = []
    for name, decoder in decoders.items():
        own_free, own_constrained = [each[name] for each in free], [each[name] for each in constrained]
        outcomes = {
            "logits": logits(own_free, bound),
            "greedy_free": greedy(own_free, bound),
            "greedy_constrained": greedy(own_constrained, bound),
            "listed_name": listed_name(own_constrained, bench.names, trie.end_tokens),
            "follows_prompt": follows_prompt([(one[name], other[name]) for one, other in pairs]),
            "early_token": early_token(decoder, moves, bound),
            "repetition": repetition(own_free, bound),
            "isolation": isolated[name],
        }
        rows += [(name, check, *outcome) for check, outcome in outcomes.items()]
    return pd.DataFrame(rows, columns=["decoder", "check", *Outcome._fields])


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


class Choice(NamedTuple):
    """One generated token, as the reference sees it."""

    token: int
    shortfall: float  # the best allowed token's logit, less this one's; infinite if it is not allowed
    contenders: frozenset[int]  # what a faithful decoder could have chosen


_MISSING = Choice(-1, inf, frozenset())


@dataclass(frozen=True)
class Trial:
    """One decoder's reply to one prompt."""

    prompt: Tokens
    tokens: Tokens
    reason: str
    choices: Sequence[Choice]
    errors: Sequence[float] = ()  # the largest at each position of prompt + reply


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


def isolation(bench: "_Bench", decoder: DecoderProtocol) -> Outcome:
    """A request gives the same tokens, or the same bits, before and after other requests."""

    def free(prompt: Tokens) -> NDArray[Any]:
        return np.array(bench.ask(decoder, prompt).tokens)

    def constrained(prompt: Tokens) -> NDArray[Any]:
        return np.array(bench.ask_constrained(decoder, prompt).tokens)

    def forced(prompt: Tokens) -> NDArray[Any]:
        return np.array(decoder.logits(prompt))  # a copy, as the decoder may reuse its buffer

    def abandoned(prompt: Tokens) -> None:
        decoder.generate(prompt, 1, trie=bench.trie)  # stops inside the trie

    half = len(bench.prompts) // 2
    probes, longer = _spread(bench.prompts[:half], _PROBES), _spread(bench.prompts[half:-1], _PROBES)
    before = [[request(probe) for request in (free, constrained, forced)] for probe in probes]
    free(bench.prompts[-1])
    changes = []
    for number, (probe, other, answers) in enumerate(zip(probes, longer, before, strict=False)):
        for request, answer in zip((free, constrained, forced), answers, strict=True):
            (free, constrained, abandoned)[number % 3](other)
            changes.append(_changed(answer, request(probe)))
    return Outcome.of(changes, 0)


class _Bench:
    """Puts a prompt to every decoder, and asks the reference once for each different reply."""

    def __init__(
        self,
        decoders: Mapping[str, DecoderProtocol],
        reference: Reference,
        prompts: Iterable[Sequence[int]],
        trie: Trie,
        names: Iterable[Sequence[int]],
        bound: float,
        new_tokens: int,
    ) -> None:
        self.decoders, self.reference, self.trie = decoders, reference, trie
        self.bound, self.new_tokens = bound, new_tokens
        self.prompts = sorted(map(tuple, prompts), key=len)
        self.names = set(map(tuple, names))
        if not (decoders and self.names and self.prompts and self.prompts[0]):
            raise UsageError("The gate needs a decoder, a name, and prompts of at least one token.")
        if not (0 < bound < inf and new_tokens > 0):
            raise UsageError(f"The bound and new_tokens must be positive, not {bound} and {new_tokens}.")
        self._name_cap = max(map(len, self.names)) + 1
        self._name_room = len(self.prompts[-1]) + new_tokens - self._name_cap
        if self._name_room < 1:
            raise UsageError(f"A name of {self._name_cap - 1} tokens leaves no room for a prompt.")
        self._vocabulary = reference(self.prompts[0], 0).shape[1]
        self._allowed: defaultdict[Tokens, set[int]] = defaultdict(set)
        for name in self.names:
            self._allowed[name].update(trie.end_tokens)
            for at, token in enumerate(name):
                self._allowed[name[:at]].add(token)

    def ask(self, decoder: DecoderProtocol, prompt: Tokens) -> ReplyProtocol:
        return decoder.generate(prompt, self.new_tokens, end_tokens=())

    def ask_constrained(self, decoder: DecoderProtocol, prompt: Tokens) -> ReplyProtocol:
        return decoder.generate(prompt[: self._name_room], self._name_cap, trie=self.trie)

    def free(self, prompt: Tokens, with_errors: bool = False) -> dict[str, Trial]:
        trials: dict[str, Trial] = {}
        for reply, reasons in self._replies(partial(self.ask, prompt=prompt)).items():
            read = self._readable(reply[: self.new_tokens])
            tokens, choices = prompt + read, dict[int, Choice]()
            errors: dict[str, list[float]] = {name: [] for name in reasons}
            for first in range(0 if with_errors else len(prompt) - 1, len(tokens), _WINDOW):
                window = tokens[: first + _WINDOW]
                expected = self.reference(window, first)
                for at in range(max(first, len(prompt) - 1), min(len(window), len(tokens) - 1)):
                    choices[at] = self._choice(tokens[at + 1], expected[at - first])
                for name in reasons if with_errors else ():
                    errors[name] += _errors(self.decoders[name].logits(window, first), expected)
            judged = [*choices.values(), *[_MISSING] * (self.new_tokens - len(read))]
            if len(reply) > self.new_tokens:
                judged[-1] = _MISSING
            trials |= {name: Trial(prompt, reply, reasons[name], judged, errors[name]) for name in reasons}
        return trials

    def constrained(self, prompt: Tokens) -> dict[str, Trial]:
        prompt = prompt[: self._name_room]
        trials: dict[str, Trial] = {}
        for reply, reasons in self._replies(partial(self.ask_constrained, prompt=prompt)).items():
            read = self._readable(reply[: self._name_cap])
            rows = self.reference(prompt + read[:-1], len(prompt) - 1)
            choices = [self._choice(t, rows[at], self._allowed[read[:at]]) for at, t in enumerate(read)]
            if not reply or read != reply:
                choices.append(_MISSING)
            trials |= {name: Trial(prompt, reply, reason, choices) for name, reason in reasons.items()}
        return trials

    def _replies(self, ask: Callable[[DecoderProtocol], ReplyProtocol]) -> dict[Tokens, dict[str, str]]:
        """For each different reply, the decoders that gave it and why each stopped."""
        replies: dict[Tokens, dict[str, str]] = {}
        for name, decoder in self.decoders.items():
            reply = ask(decoder)
            replies.setdefault(tuple(reply.tokens), {})[name] = reply.reason
        return replies

    def _readable(self, reply: Tokens) -> Tokens:
        """Up to the first id that is no token, which is what a kernel can make of NaN."""
        return reply[: next((at for at, t in enumerate(reply) if not 0 <= t < self._vocabulary), len(reply))]

    def _choice(self, token: int, row: Logits, allowed: set[int] | None = None) -> Choice:
        if allowed is not None and token not in allowed:
            return Choice(token, inf, frozenset())
        ids = None if allowed is None else np.fromiter(allowed, np.int64)
        offered = row if ids is None else row[ids]
        best = offered.max()
        close = np.flatnonzero(offered >= best - 2 * self.bound)
        return Choice(
            token, float(best - row[token]), frozenset((close if ids is None else ids[close]).tolist())
        )


def _twins(prompts: Sequence[Tokens]) -> Iterator[tuple[int, Tokens]]:
    """A prompt's index, and its last one to three tokens after another prompt's beginning."""
    for number, index in enumerate(_spread(range(len(prompts)), _PAIRS)):
        prompt, other = prompts[index], prompts[-1 - index]
        twin = (other[:_OPENING] + prompt[-1 - number % 3 :])[-len(prompts[-1]) :]
        if twin != prompt:
            yield index, twin


def _early_moves(bench: _Bench) -> Iterator[Move]:
    """For each long prompt, the first change that is too large for a decoder to miss and stay in bounds."""
    for prompt in bench.prompts[-_LONG_PROMPTS:]:
        last, others = (
            _last(bench.reference, prompt),
            _spread(list(dict.fromkeys(prompt[::-1])), _EARLY_TRIES),
        )
        places = [place for place in _EARLY_PLACES if place < len(prompt) // 2]
        for other, place in product(others, places):
            changed = (*prompt[:place], other, *prompt[place + 1 :])
            move = _last(bench.reference, changed) - last
            if not np.abs(move).max() <= _CLEAR_MOVE * bench.bound:
                yield Move(prompt, changed, move)
                break


def _last(source: Reference, tokens: Tokens) -> Logits:
    return source(tokens, len(tokens) - 1)[-1].copy()


def _errors(found: Logits, expected: Logits) -> list[float]:
    """The largest in each row. NumPy's max keeps a NaN."""
    if found.shape != expected.shape:
        return [inf] * len(expected)
    errors: list[float] = []
    scratch = np.empty_like(expected[:_BLOCK])
    for row in range(0, len(expected), _BLOCK):
        rows, block = slice(row, row + _BLOCK), scratch[: len(expected) - row]
        errors += np.abs(np.subtract(found[rows], expected[rows], out=block), out=block).max(axis=1).tolist()
    return errors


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
