"""A grammar as the arrays of kernels/grammar.cuh, and a walk of all tokens in NumPy, with no shortcut."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.decode.grammar.automaton import Automaton, Place
from labkit.decode.grammar.forcing import Forced
from labkit.decode.grammar.nodes import WITHIN
from labkit.decode.grammar.vocabulary import PLAIN_ASCII, Vocabulary

_NO_TOKEN, _LOOPS, _SHUT, _OPEN = 2**32 - 1, 1, 2, 4


class Tables:
    def __init__(self, automaton: Automaton, forced: Mapping[int, Forced], vocabulary: Vocabulary) -> None:
        maps, rows, edges = dict[bytes, tuple[int, set[int]]](), list[int](), list[int]()
        for number, (classes, targets, limit, at_limit) in enumerate(automaton.states):
            if classes not in maps:
                kinds = set(PLAIN_ASCII.translate(classes))
                flags = _SHUT * (kinds == {0} and not any(classes[0x80:])) + _OPEN * (0 not in kinds)
                maps[classes] = 256 * len(maps) + flags, set() if 0 in kinds else kinds
            offset, kinds = maps[classes]
            # Only the inside of a string or of free text takes all of these back to itself.
            loops = bool(kinds) and all(targets[kind - 1] == number for kind in kinds)
            rows += offset + _LOOPS * loops, len(edges), limit, at_limit
            edges += targets
        self.states, self.edges = np.array(rows, np.uint32).reshape(-1, 4), np.array(edges, np.int32)
        self.classes = np.frombuffer(b"".join(maps), np.uint8)
        self.forced = np.full_like(self.states, _NO_TOKEN)
        records = np.array(
            [word for token, after, sure in forced.values() for word in (token, *after, sure)], np.int64
        )
        self.forced[list(forced)] = records.reshape(-1, 4).astype(np.uint32)
        self.spellings, self.text = vocabulary.packed

    def words(self) -> NDArray[np.uint32]:
        """The numbers of tokens and states, the offsets of the six arrays, and then those."""
        arrays: list[NDArray[Any]] = [
            self.states,
            self.forced,
            self.edges,
            self.spellings,
            self.classes,
            self.text,
        ]
        parts = [array.tobytes() + bytes(-array.nbytes % 16) for array in arrays]
        offsets = np.cumsum([32, *map(len, parts[:-1])])
        header = np.array([len(self.spellings), len(self.states), *offsets], np.uint32)
        return np.frombuffer(b"".join([header.tobytes(), *parts]), np.uint32)

    def allowed(self, place: Place) -> NDArray[np.int64]:
        at = self.spellings[:, 0].astype(np.int64)
        stop = at + self.spellings[:, 1] % 2**16
        tokens = np.flatnonzero((at < stop) & (place.state >= 0))
        at, state, count = at[tokens], np.full(len(tokens), place.state), np.full(len(tokens), place.counted)
        found = [tokens[:0]]
        while len(tokens):
            kind = self.classes[self.states[state, 0] // 256 * 256 + self.text[at]]
            tokens, at, state, count, kind = (
                array[kind > 0] for array in (tokens, at + 1, state, count, kind)
            )
            state = self.edges[self.states[state, 1] + kind - 1]
            limit, at_limit = self.states[state, 2:].T
            count = np.where(limit == 0, 0, count + (limit != WITHIN))
            state = np.where((limit != 0) & (count == limit), at_limit, state)
            found.append(tokens[ended := at == stop[tokens]])
            tokens, at, state, count = (array[~ended] for array in (tokens, at, state, count))
        return np.sort(np.concatenate(found))
