"""The passes that the decoder takes to write a given reply: kernels/constrained.cu, on the CPU."""

from collections.abc import Sequence
from typing import NamedTuple

from labkit.decode.engine.plan import WIDTH
from labkit.decode.grammar.automaton import START, Place
from labkit.decode.grammar.grammar import Grammar
from labkit.decode.grammar.trie import DEAD_END
from labkit.errors import UsageError

#: The tokens that a draft copies after a match of 0, 1, 2 and 3 tokens.
COPIED = (0, 3, 7, 15)


class Pass(NamedTuple):
    width: int  # the tokens that it reads
    kept: int  # those of them that stay in the cache: all but the wrong guesses


def passes(
    grammar: Grammar, prompt: Sequence[int], reply: Sequence[int], *, skip: bool = False, draft: bool = True
) -> list[Pass]:
    """Gives each pass, from the one that reads the prompt's last token. `reply` has its end token."""
    whole = [*prompt, *reply]
    known = len(prompt)
    read = len(prompt) - 1
    place = START
    found = list[Pass]()
    while True:
        while skip and known < len(whole) and (ready := grammar._guesses.at(place)) and ready.sure:
            if ready.token != whole[known]:
                raise UsageError(f"Token {known - len(prompt)} of this reply is not the forced one.")
            known += 1
            place = ready.after
        if known == len(whole):
            return found
        while known - read > WIDTH:
            found.append(Pass(WIDTH, WIDTH))
            read += WIDTH
        guesses = _guesses(grammar, whole[:known], place, WIDTH - (known - read)) if draft else []
        first = read
        width = known - read + len(guesses)
        for guess in [*guesses, None]:
            token = whole[known]
            place = grammar._after(place, token)
            read = known
            known += 1
            if guess != token or known == len(whole):
                break
        found.append(Pass(width, read - first))


def _guesses(grammar: Grammar, text: list[int], place: Place, room: int) -> list[int]:
    """Each is the grammar's own guess, or a copy of what followed the text's end the last time."""
    matches = ((_matching(text, at), at) for at in range(1, len(text)))
    matched, source = max(matches, default=(0, 0))  # the longest, and of those the latest
    copied = text[source : source + COPIED[matched]]
    guesses = list[int]()
    while len(guesses) < room:
        ready = grammar._guesses.at(place)
        after_copy = grammar._after(place, copied[0]) if copied else Place(DEAD_END)
        if ready and (ready.before_copy or after_copy.state == DEAD_END):
            token = ready.token
            place = ready.after
        else:
            token = copied[0] if copied else -1
            place = after_copy
        if place.state < 0:  # nothing is allowed, or an end token, which is never read
            break
        copied = copied[1:] if copied[:1] == [token] else []
        guesses.append(token)
    return guesses


def _matching(text: list[int], at: int) -> int:
    """Counts the tokens before `at`, up to three, that equal the text's last ones."""
    return next((n for n in range(3) if n >= at or text[at - 1 - n] != text[-1 - n]), 3)
