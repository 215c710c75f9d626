"""Putting prompts to decoders, and scoring each token of their replies against the reference."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from labkit.decode.grammar.trie import Trie
from labkit.errors import UsageError

Tokens = tuple[int, ...]
Logits = NDArray[np.floating[Any]]
#: (tokens, first) gives the logits at positions `first` onwards.
Reference = Callable[[Sequence[int], int], Logits]

_WINDOW = 1024  # positions whose logits are held at once
_BLOCK = 4  # positions whose differences stay in the processor's cache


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


Decoders = Mapping[str, DecoderProtocol]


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


class Requests:
    """What a decoder is asked. None is longer than the longest prompt and `new_tokens`."""

    def __init__(
        self, prompts: Iterable[Sequence[int]], trie: Trie, names: Iterable[Sequence[int]], new_tokens: int
    ) -> None:
        self.trie, self.new_tokens = trie, new_tokens
        self.prompts = sorted(map(tuple, prompts), key=len)
        self.names = set(map(tuple, names))
        if not (self.names and self.prompts and self.prompts[0]):
            raise UsageError("The coherence check needs a name, and prompts of at least one token.")
        if not new_tokens > 0:
            raise UsageError(f"new_tokens must be positive, not {new_tokens}.")
        self.name_cap = max(map(len, self.names)) + 1
        self.name_room = len(self.prompts[-1]) + new_tokens - self.name_cap
        if self.name_room < 1:
            raise UsageError(f"A name of {self.name_cap - 1} tokens leaves no room for a prompt.")
        self.allowed: defaultdict[Tokens, set[int]] = defaultdict(set)
        for name in self.names:
            self.allowed[name].update(trie.end_tokens)
            for at, token in enumerate(name):
                self.allowed[name[:at]].add(token)

    def free(self, decoder: DecoderProtocol, prompt: Tokens) -> ReplyProtocol:
        return decoder.generate(prompt, self.new_tokens, end_tokens=())

    def constrained(self, decoder: DecoderProtocol, prompt: Tokens) -> ReplyProtocol:
        return decoder.generate(prompt[: self.name_room], self.name_cap, trie=self.trie)


class Judge:
    """Puts a prompt to every decoder, and asks the reference once for each different reply."""

    def __init__(self, reference: Reference, bound: float, requests: Requests) -> None:
        if not 0 < bound < inf:
            raise UsageError(f"The bound must be positive, not {bound}.")
        self.reference, self.bound, self.requests = reference, bound, requests
        self._vocabulary = reference(requests.prompts[0], 0).shape[1]

    def free(self, decoders: Decoders, prompt: Tokens, with_errors: bool = False) -> dict[str, Trial]:
        trials: dict[str, Trial] = {}
        for reply, reasons in _replies(decoders, partial(self.requests.free, prompt=prompt)).items():
            read = self._readable(reply[: self.requests.new_tokens])
            tokens = prompt + read
            choices = dict[int, Choice]()
            errors: dict[str, list[float]] = {name: [] for name in reasons}
            for first in range(0 if with_errors else len(prompt) - 1, len(tokens), _WINDOW):
                window = tokens[: first + _WINDOW]
                expected = self.reference(window, first)
                for at in range(max(first, len(prompt) - 1), min(len(window), len(tokens) - 1)):
                    choices[at] = self._choice(tokens[at + 1], expected[at - first])
                for name in reasons if with_errors else ():
                    errors[name] += _errors(decoders[name].logits(window, first), expected)
            judged = [*choices.values(), *[_MISSING] * (self.requests.new_tokens - len(read))]
            if len(reply) > self.requests.new_tokens:
                judged[-1] = _MISSING
            trials |= {name: Trial(prompt, reply, reasons[name], judged, errors[name]) for name in reasons}
        return trials

    def constrained(self, decoders: Decoders, prompt: Tokens) -> dict[str, Trial]:
        prompt = prompt[: self.requests.name_room]
        trials: dict[str, Trial] = {}
        for reply, reasons in _replies(decoders, partial(self.requests.constrained, prompt=prompt)).items():
            read = self._readable(reply[: self.requests.name_cap])
            rows = self.reference(prompt + read[:-1], len(prompt) - 1)
            choices = [
                self._choice(t, rows[at], self.requests.allowed[read[:at]]) for at, t in enumerate(read)
            ]
            if not reply or read != reply:
                choices.append(_MISSING)
            trials |= {name: Trial(prompt, reply, reason, choices) for name, reason in reasons.items()}
        return trials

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


def _replies(
    decoders: Decoders, ask: Callable[[DecoderProtocol], ReplyProtocol]
) -> dict[Tokens, dict[str, str]]:
    """For each different reply, the decoders that gave it and why each stopped."""
    replies: dict[Tokens, dict[str, str]] = {}
    for name, decoder in decoders.items():
        reply = ask(decoder)
        replies.setdefault(tuple(reply.tokens), {})[name] = reply.reason
    return replies


def _errors(found: Logits, expected: Logits) -> list[float]:
    """The largest in each row. NumPy's max keeps a NaN."""
    if found.shape != expected.shape:
        return [inf] * len(expected)
    errors: list[float] = []
    scratch = np.empty_like(expected[:_BLOCK])
    for row in range(0, len(expected), _BLOCK):
        rows = slice(row, row + _BLOCK)
        block = scratch[: len(expected) - row]
        errors += np.abs(np.subtract(found[rows], expected[rows], out=block), out=block).max(axis=1).tolist()
    return errors
