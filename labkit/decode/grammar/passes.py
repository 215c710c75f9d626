"""The passes that the decoder takes to write a given reply: chain/kernels/guiding.cu, on the CPU."""

from collections.abc import Sequence

from labkit.decode.chain.plan import WIDTH
from labkit.decode.grammar.automaton import START, Place
from labkit.decode.grammar.grammar import Grammar
from labkit.errors import UsageError

#: The tokens that a draft copies after a match of 0, 1, 2 and 3 tokens.
COPIED = (0, 3, 7, 15)


def passes(
    grammar: Grammar, prompt: Sequence[int], reply: Sequence[int], *, skip: bool = True, draft: bool = True
) -> list[int]:
    """The tokens in each pass, from the one that reads the prompt's last token. `reply` has its end token."""
    whole, known, read = [*prompt, *reply], len(prompt), len(prompt) - 1
    place, widths = START, list[int]()
    while True:
        while skip and known < len(whole) and (forced := grammar._forced.get(place.state)) and forced.sure:
            if forced.token != whole[known]:
                raise UsageError(f"Token {known - len(prompt)} of this reply is not the forced one.")
            known, place = known + 1, forced.after
        if known == len(whole):
            return widths
        while known - read > WIDTH:
            widths.append(WIDTH)
            read += WIDTH
        guesses = _guesses(grammar, whole[:known], place, WIDTH - (known - read)) if draft else []
        widths.append(known - read + len(guesses))
        for guess in [*guesses, None]:
            read, known, place = known, known + 1, grammar._after(place, whole[known])
            if guess != whole[known - 1] or known == len(whole):
                break


def _guesses(grammar: Grammar, text: list[int], place: Place, room: int) -> list[int]:
    """The grammar's own token where it has one, and otherwise what followed the text's end the last time."""
    matched, source = max(((_matching(text, at), at) for at in range(1, len(text))), default=(0, 0))
    copied, guesses = text[source : source + COPIED[matched]], list[int]()
    while len(guesses) < room:
        if forced := grammar._forced.get(place.state):
            token, place = forced.token, forced.after
        elif copied:
            token, place = copied[0], grammar._after(place, copied[0])
        if not (forced or copied) or place.state < 0:  # an end token is never read
            break
        copied = copied[1:] if copied[:1] == [token] else []
        guesses.append(token)
    return guesses


def _matching(text: list[int], at: int) -> int:
    """How many tokens before `at`, up to three, are the text's last."""
    return next((n for n in range(3) if n >= at or text[at - 1 - n] != text[-1 - n]), 3)
