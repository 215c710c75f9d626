"""The tree of guesses that a pass carries: kernels/draft.cuh, on the CPU.

Each row offers tokens that might follow it, from the grammar and from earlier text. An offer has odds, out of
256, that the model writes it there. The offer whose whole path has the best odds becomes the next row.
"""

from collections.abc import Sequence
from itertools import accumulate, cycle, islice
from typing import NamedTuple

from labkit.decode.grammar.automaton import Place
from labkit.decode.grammar.grammar import Grammar
from labkit.decode.grammar.guesses import Candidates
from labkit.decode.grammar.trie import DEAD_END

#: A copy after a match of this many tokens fills the rest of the pass.
LONG_MATCH = 16
#: Copies compete in buckets of their token's id. On the card each has a lane that no candidate needs.
BUCKETS = 16
_LANES = 32
CERTAIN = 256
# These odds were tuned on BFCL's simple_python: on its right calls, and on SmolLM2-135M's own.
ONLY = 240
LISTED = (208, 32, 16)  # by rank
CLOSER = (64, 40, 16)
COPY = (128, 128, 176, 208)  # by the length of the match
COPY_AT_A_LIST = (32, 32, 96, 192)
RIVALS = 3  # of copies, each with half the odds of the one before
#: A path with lower odds, out of 65,536, is not worth a row.
LEAST = 2048


class Copy(NamedTuple):
    matched: int  # the tokens before `source` that equal the last ones of the path
    source: int  # its position in the text


_NO_COPY = Copy(0, 0)


class Guess(NamedTuple):
    path: tuple[int, ...]  # the guessed tokens, up to this one
    place: Place
    odds: int = 65536
    copy: Copy = _NO_COPY


def tree(
    grammar: Grammar, text: Sequence[int], place: Place, room: int, skip: bool, side_branches: bool
) -> list[tuple[int, ...]]:
    """Gives the path to each guess that follows `text`, in the order of their rows."""
    latest = Guess((), place)
    offers: list[Guess] = []
    paths: list[tuple[int, ...]] = []
    while len(paths) < room:
        offers = (offers if side_branches else []) + _offers(grammar, text, latest, skip)
        best = max(offers, key=lambda offer: offer.odds, default=None)  # the first, in a tie
        if not best or best.odds < LEAST:
            break
        offers.remove(best)
        latest = best
        paths.append(best.path)
        if not skip and best.copy.matched == LONG_MATCH:
            return paths + _copied_on(text, best, room - len(paths))
    return paths


def _copied_on(text: Sequence[int], row: Guess, room: int) -> list[tuple[int, ...]]:
    """Gives the paths that go on with a row's copy. It may run into the guesses, and into itself."""
    copied = islice(cycle([*text[row.copy.source + 1 :], *row.path]), room)
    return list(accumulate(((token,) for token in copied), initial=row.path))[1:]


def _offers(grammar: Grammar, text: Sequence[int], row: Guess, skip: bool) -> list[Guess]:
    candidates = grammar._guesses.listed_at(row.place)
    places = {candidate.token: after for candidate, after in grammar._guesses.allowed_at(row.place)}
    is_list = candidates.complete or candidates.before_copy
    by_rank = LISTED if is_list else CLOSER
    odds = {token: by_rank[min(rank, 2)] for rank, token in enumerate(places)}
    if is_list and len(odds) == 1:
        odds = dict.fromkeys(odds, ONLY)

    copies: dict[int, Copy] = {}
    if skip and (guess := grammar._guesses.at(row.place)) and guess.sure:
        odds = {guess.token: CERTAIN}
    else:
        by_match = COPY_AT_A_LIST if is_list and odds else COPY
        found = _copies(grammar, text, row.path, candidates)
        for copy in found:
            places.setdefault(text[copy.source], grammar._after(row.place, text[copy.source]))
        allowed = [copy for copy in found if places[text[copy.source]].state != DEAD_END]
        for rank, copy in enumerate(sorted(allowed, reverse=True)[:RIVALS]):
            token = text[copy.source]
            odds[token] = _either(odds.get(token, 0), by_match[min(copy.matched, 4) - 1] >> rank)
            copies[token] = copy

    tokens = [token for token in places if token in odds and places[token].state >= 0]  # no end token is read
    return [
        Guess((*row.path, token), places[token], row.odds * odds[token] >> 8, copies.get(token, _NO_COPY))
        for token in tokens
    ]


def _either(first: int, second: int) -> int:
    return first + second - (first * second >> 8)


def _copies(grammar: Grammar, text: Sequence[int], path: Sequence[int], candidates: Candidates) -> list[Copy]:
    """Gives each bucket's longest match, and of those the latest."""
    if candidates.complete and len(candidates.listed) == 1:
        return []
    recent = [*text[-LONG_MATCH:], *path][::-1][:LONG_MATCH]
    # A value's first word has lost the space that it had in the question.
    last = recent[0], int(grammar._tokens.spaced[recent[0]]) if recent[0] < grammar.vocabulary else recent[0]
    best: dict[int, Copy] = {}
    for source in (at + 1 for at, token in enumerate(text[:-1]) if token in last):
        matched = 1
        while matched < min(source, len(recent)) and text[source - 1 - matched] == recent[matched]:
            matched += 1
        bucket = text[source] % BUCKETS
        best[bucket] = max(best.get(bucket, _NO_COPY), Copy(matched, source))
    free = range(max(len(candidates.listed) - (_LANES - BUCKETS), 0), BUCKETS)
    return [best[bucket] for bucket in free if bucket in best]
