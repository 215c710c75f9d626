"""The tokens that a grammar forces.

Forced bytes are not forced tokens. The text ` "` before a string could also begin the token ` "$`, so the
model must be left to choose. The shorter token is still the likeliest, and makes a good guess.
"""

from functools import lru_cache
from typing import NamedTuple

from labkit.decode.grammar.automaton import Automaton, Place, State
from labkit.decode.grammar.trie import FINISHED
from labkit.decode.grammar.vocabulary import END, Vocabulary

_LOOKAHEAD = 64  # bytes: what lies further on does not change the first token


class Forced(NamedTuple):
    token: int
    after: Place
    sure: bool  # or else a guess


#: The bytes that must come next; where the choice opens again, if that is within the lookahead; and how many
#: of the last bytes could begin a longer token.
_Run = tuple[bytes, Place | None, int]


def forced_tokens(automaton: Automaton, vocabulary: Vocabulary) -> dict[int, Forced]:
    only = list(map(_only_byte, automaton.states))
    runs = _runs(automaton, vocabulary, only)
    texts = list({text: None for text, _, _ in runs.values()})
    first, found = dict(zip(texts, vocabulary.first_tokens(texts), strict=True)), {}
    for state, (text, _, open) in runs.items():
        if (token := first[text]) is not None:
            spelling = vocabulary.spellings[token]
            found[state] = Forced(
                token, automaton.walk(Place(state), spelling), len(spelling) <= len(text) - open
            )
    if len(vocabulary.end_tokens) == 1:
        ending = Forced(vocabulary.end_tokens[0], Place(FINISHED), True)
        found |= {state: ending for state, byte in enumerate(only) if byte == END}
    return found


def _only_byte(state: State) -> bytes:
    classes, targets, limit, _ = state
    return _only_in(classes) if len(targets) == 1 and not limit else b""


@lru_cache(maxsize=1024)
def _only_in(classes: bytes) -> bytes:
    return bytes([classes.index(1)]) if classes.count(1) == 1 else b""


def _runs(automaton: Automaton, vocabulary: Vocabulary, only: list[bytes]) -> dict[int, _Run]:
    runs: dict[int, _Run] = {}
    for state, byte in enumerate(only):
        if state in runs or byte in (b"", END):
            continue
        path = [state]
        while (following := automaton.states[path[-1]][1][0]) not in runs and only[following] not in (
            b"",
            END,
        ):
            path.append(following)
        text, end, open = runs.get(following) or (b"", automaton.walk(Place(path[-1]), only[path[-1]]), 0)
        for earlier in reversed(path):
            text = only[earlier] + text
            if not end or len(text) > _LOOKAHEAD:
                text, end, open = text[:_LOOKAHEAD], None, 0
            elif vocabulary.following(text) and _goes_on(automaton, vocabulary, text, end):
                open = len(text)
            runs[earlier] = text, end, open
    return runs


def _goes_on(automaton: Automaton, vocabulary: Vocabulary, text: bytes, end: Place) -> bool:
    """Whether a token begins with `text`, and has more that is allowed at `end`."""
    waiting = [(text, end)]
    for text, place in waiting:
        classes = automaton.states[place.state][0]
        for byte, is_token in vocabulary.following(text):
            if classes[byte]:
                if is_token:
                    return True
                waiting.append((text + bytes([byte]), automaton.walk(place, bytes([byte]))))
    return False
