"""The nodes that read one of an object's keys: a trie whose branches close as their keys are used up."""

import re
from collections.abc import Sequence

from labkit.decode.grammar.builder import MAX_HINTS, Builder, Hint, Hints, States, by_next_character, edges
from labkit.decode.grammar.nodes import CLOSE, IfLeft, Keys, Read, Reads, Return, Strike
from labkit.decode.grammar.scalars import as_written
from labkit.decode.inputs.quoting import shown
from labkit.decode.schema.lexeme import EVERY_CHARACTER, NOWHERE, Characters
from labkit.errors import UsageError

#: The number of any key that is not listed. Its bit is never struck by use.
OTHER = 0
LETTERS: Characters = ((0x41, 0x5B), (0x5F, 0x60), (0x61, 0x7B))
LETTERS_AND_DIGITS: Characters = ((0x30, 0x3A), *LETTERS)
#: A name or a key in Python's notation, which has no quotes around it.
BARE_WORD = re.compile(r"""[^\s"'=:,()\[\]{}]+""")
_HINTED = 48  # characters of a key


def check_bare(word: str) -> None:
    if not BARE_WORD.fullmatch(word):
        raise UsageError(f"{shown(word)} cannot be written without quotes, as the pythonic style needs.")


def key_hint(rest: str, key: Keys, bare: bool, before: str = "") -> Hint:
    text = rest[:_HINTED] if bare else as_written(rest[:_HINTED])
    if len(rest) <= _HINTED:
        text += "=" if bare else '": '
    return Hint(before + text, key)


class KeyTrie:
    """It returns the key's number: one more than its place in `keys`, which has the likeliest first."""

    def __init__(self, builder: Builder, keys: Sequence[str], is_open: bool, bare: bool) -> None:
        self._builder, self._is_open, self._bare = builder, is_open, bare
        self._numbers = {key: number for number, key in enumerate(keys, 1)}
        self._states = States(builder, self._build)
        self._other_key = self._other_end = NOWHERE
        if is_open:
            self._add_other_keys()
        self.start = self._states.number((tuple(keys), 0))
        self._states.finish()

    def _add_other_keys(self) -> None:
        builder = self._builder
        ending = builder.add(Return(OTHER))
        loop = builder.reserve()
        builder.put(loop, self._node({}, ending, loop, LETTERS_AND_DIGITS))
        self._other_key = builder.add(IfLeft(Keys(1 << OTHER, above=1), loop))
        self._other_end = builder.add(IfLeft(Keys(1 << OTHER, above=1), ending))

    def _build(self, state: tuple[tuple[str, ...], int], number: int) -> None:
        keys, at = state
        builder = self._builder
        builder.spend(len(keys) // 16)
        targets = {}
        for symbol, group in by_next_character(keys, at).items():
            targets[symbol] = self._states.number((group, at + 1))
            if len(group) < len(keys):
                targets[symbol] = builder.add(IfLeft(self._bits(group, self._is_open), targets[symbol]))
        ending = self._other_end if at or not self._bare else NOWHERE
        for key in (key for key in keys if len(key) == at):
            taken = builder.add(Strike(self._bits([key]), builder.add(Return(self._numbers[key]))))
            ending = builder.add(IfLeft(self._bits([key]), taken))
        node = self._node(targets, ending, self._other_key, LETTERS_AND_DIGITS if at else LETTERS)
        builder.put(number, node, self._hints(keys, at) if builder.wants_hints else None)

    def _hints(self, keys: tuple[str, ...], at: int) -> Hints:
        rests = {key: key[at : at + _HINTED + 1] for key in keys[:MAX_HINTS]}
        hints = tuple(key_hint(rest, self._bits([key]), self._bare) for key, rest in rests.items())
        return Hints(hints, complete=not self._is_open and len(hints) == len(keys))

    def _node(self, targets: dict[int, int], ending: int, other: int, if_bare: Characters) -> Read:
        if self._bare:
            return Read(edges(targets, if_bare, other), otherwise=ending)
        return Read(edges(targets | {CLOSE: ending}, EVERY_CHARACTER, other), Reads.STRING)

    def _bits(self, keys: Sequence[str], or_other: bool = False) -> Keys:
        mask = sum(1 << self._numbers[key] for key in keys)
        return Keys(mask | 1 << OTHER if or_other else mask, above=1)
