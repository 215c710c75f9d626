"""The nodes that read a string, a number or a word, for several terms at once."""

import json
from functools import lru_cache
from os.path import commonprefix
from typing import NamedTuple

from labkit.decode.grammar.builder import MAX_HINTS, Builder, Hint, Hints, States, closing_hints, edges
from labkit.decode.grammar.machine import Machine, Outcome, Owned, joined, returning
from labkit.decode.grammar.nodes import CLOSE, IfCounted, Read, Reads
from labkit.decode.grammar.styles import Style
from labkit.decode.schema.lexeme import NOWHERE, Edges, Lexeme, side_by_side
from labkit.decode.schema.numbers import spellings
from labkit.decode.schema.terms import Constant, Number, Text

#: A hint looks this far ahead, and constants that end alike share their nodes from this far back.
_NEAR = 48


class _Word(NamedTuple):
    text: str
    owners: Outcome
    usual: bool


class _Part(NamedTuple):
    """One lexeme, and the state that it is in."""

    lexeme: Lexeme
    owners: Outcome
    fewest: int = 0  # 0 once it has been reached
    most: int | None = None
    state: int = 0

    def at(self, state: int) -> "_Part":
        return self if state == self.state else _Part(self.lexeme, self.owners, self.fewest, self.most, state)

    @property
    def limit(self) -> int | None:
        """The count at which it has become long enough, or else can no longer end in time."""
        if self.fewest or self.most is None:
            return self.fewest or None
        return self.most - self.lexeme.distances[self.state] + 1


class _State(NamedTuple):
    words: tuple[_Word, ...]
    at: int  # in the words
    parts: tuple[_Part, ...]


def strings(builder: Builder, closers: tuple[str, ...], options: Owned[Constant | Text]) -> Machine:
    """Builds what follows a string's opening quote. `closers` are what may follow the string."""
    words = [_Word(str(term.value), owners, True) for term, owners in options if isinstance(term, Constant)]
    parts = [_Part(t.lexeme, owners, t.fewest, t.most) for t, owners in options if isinstance(t, Text)]
    return _Product(builder, closers, quoted=True).machine(words, parts)


def unquoted(builder: Builder, style: Style, options: Owned[Constant | Number]) -> Machine:
    """Builds numbers, true, false and null."""
    words = []
    for term, owners in options:
        if isinstance(term, Constant) and not isinstance(value := term.value, str):
            texts = style.words(value) if value is None or isinstance(value, bool) else spellings(value)
            words += [_Word(text, owners, text == texts[0]) for text in texts]
    parts = [_Part(term.lexeme, owners) for term, owners in options if isinstance(term, Number)]
    return _Product(builder, style.closers, quoted=False).machine(words, parts)


def as_written(text: str) -> str:
    """Gives a string's usual spelling between its quotes."""
    return text if text.isalnum() else json.dumps(text, ensure_ascii=False)[1:-1]


@lru_cache(maxsize=4096)
def _ranges(
    symbols: tuple[int, ...], lexemes: tuple[tuple[Lexeme, int], ...]
) -> list[tuple[int, int, tuple[int, ...]]]:
    """Gives each range of characters with the one of `symbols` that it is, and each lexeme's next state."""
    own = edges({symbol: symbol for symbol in symbols})
    return list(side_by_side([own, *(lexeme.edges[state] for lexeme, state in lexemes)]))


class _Product:
    """A trie of the constants, beside all the lexemes. They began together, so one count serves all."""

    def __init__(self, builder: Builder, closers: tuple[str, ...], quoted: bool) -> None:
        self._builder, self._quoted = builder, quoted
        self._quote = '"' if quoted else ""
        self._closers = closing_hints(self._quote + closer for closer in closers)
        self._only_closers = Hints(self._closers, False, before_copy=False)
        self._kind = builder.once((closers, quoted), object)  # quicker to hash than those
        self._states = States(builder, self._build)
        self._outcomes: dict[Outcome, None] = {}

    def machine(self, words: list[_Word], parts: list[_Part]) -> Machine:
        start = self._states.number(_State(tuple(words), 0, tuple(parts)))
        self._states.finish()
        usual = (word.text for word in words if word.usual)
        openings = [as_written(text[:1]) if self._quoted else text for text in usual]
        openings = [self._quote + text for text in dict.fromkeys([*openings, *([""] if parts else [])])]
        return Machine(start, tuple(self._outcomes), tuple(openings))

    def _build(self, state: _State, number: int) -> None:
        words, at, parts = state
        self._builder.spend((len(words) + 4 * len(parts)) // 16)
        ended = [word.owners for word in words if len(word.text) == at]
        ended += [part.owners for part in parts if part.lexeme.may_end[part.state] and not part.fewest]
        outcome = joined(*ended) if ended else ()
        ending = NOWHERE
        if outcome:
            self._outcomes[outcome] = None
            ending = returning(self._builder, outcome)
        moves = self._moves(state)
        self._builder.spend(len(moves) // 16)
        if self._quoted:
            counted = Reads.COUNTED if any(part.limit for part in parts) else 0
            node = Read(Edges.of([*moves, (CLOSE, CLOSE + 1, ending)]), Reads.STRING | counted)
        else:
            node = Read(Edges.of(moves), otherwise=ending)
        hints = self._hints(state, bool(outcome)) if self._builder.wants_hints else None
        self._builder.put(number, node, hints)

    def _moves(self, state: _State) -> list[tuple[int, int, int]]:
        words, at, parts = state
        groups: dict[int, list[_Word]] = {}
        for word in words:
            if len(word.text) > at:
                groups.setdefault(ord(word.text[at]), []).append(word)
        if not parts:
            return [(code, code + 1, self._entered(groups[code], at + 1, ())) for code in sorted(groups)]
        found = []
        targets: dict[tuple[int, ...], int] = {}
        for first, stop, key in _ranges(tuple(groups), tuple((part.lexeme, part.state) for part in parts)):
            if key not in targets:
                code, *states = key
                going_on = [p.at(s) for p, s in zip(parts, states, strict=True) if s != NOWHERE]
                targets[key] = self._entered(groups.get(code, []), at + 1, tuple(going_on))
            found.append((first, stop, targets[key]))
        return found

    def _entered(self, words: list[_Word], at: int, parts: tuple[_Part, ...]) -> int:
        """Gives the node that a character leads to, behind the checks of the count."""
        if not (words or parts):
            return NOWHERE
        if all(len(word.text) - at <= _NEAR for word in words):
            words = [_Word(word.text[at:], word.owners, word.usual) for word in words]
            at = 0
        state = _State(tuple(words), at, parts)
        if not parts:  # then its outcomes are plain to see, so another machine's nodes will do
            self._outcomes |= dict.fromkeys(word.owners for word in words)
            return self._builder.once((self._kind, state), lambda: self._states.number(state))
        number = self._states.number(state)
        limit = min((part.limit for part in parts if part.limit is not None), default=None)
        if limit is None:
            return number
        kept = (
            p._replace(fewest=0) if p.limit == limit else p for p in parts if p.limit != limit or p.fewest
        )
        return self._builder.add(IfCounted(limit, self._entered(words, at, tuple(kept)), number))

    def _hints(self, state: _State, may_end: bool) -> Hints | None:
        words, at, parts = state
        if not words:
            return self._only_closers if may_end else None
        rests = [word.text[at : at + _NEAR] for word in words if word.usual and len(word.text) > at]
        if len(rests) > MAX_HINTS - len(self._closers) and (shared := commonprefix(rests)):  # noqa: RUF071
            texts = [as_written(shared)]
        else:
            texts = [as_written(rest) + (self._quote if len(rest) < _NEAR else "") for rest in rests]
        listed = (*(self._closers if may_end else ()), *map(Hint, texts))
        return Hints(listed, complete=not parts, before_copy=not parts and len(rests) + may_end == 1)
