"""The tokens that a place allows, on the CPU. The card's masks are held to these."""

import numpy as np
from numpy.typing import NDArray

from labkit.decode.grammar.automaton import Automaton, Place
from labkit.decode.grammar.trie import DEAD_END
from labkit.decode.grammar.vocabulary import Vocabulary


def allowed_tokens(automaton: Automaton, vocabulary: Vocabulary, start: Place) -> NDArray[np.int64]:
    """Walks all tokens side by side, a byte at a time. Tokens at one place with one byte share their step."""
    records, text = vocabulary.packed
    at = records[:, 0].astype(np.int64)
    stop = at + records[:, 1] % 2**16
    tokens = np.flatnonzero(at < stop)
    at = at[tokens]
    numbers = {start: 0}
    where = np.zeros(len(tokens), np.int64)
    steps: dict[int, int] = {}
    found = [tokens[:0]]
    while len(tokens):
        places = list(numbers)
        moves, which = np.unique(where * 256 + text[at], return_inverse=True)
        for move in set(moves.tolist()) - steps.keys():
            place = automaton.step(places[move // 256], move % 256)
            steps[move] = -1 if place.state == DEAD_END else numbers.setdefault(place, len(numbers))
        where = np.array([steps[move] for move in moves.tolist()])[which]
        at += 1
        found.append(tokens[(where >= 0) & (at == stop[tokens])])
        going_on = (where >= 0) & (at < stop[tokens])
        tokens = tokens[going_on]
        at = at[going_on]
        where = where[going_on]
    return np.sort(np.concatenate(found))
