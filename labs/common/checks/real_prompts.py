"""Real-text prompts, cut at run time from the language reference that ships with Python."""

import random
from itertools import chain

from labkit.decode.grammar import Tokenizer
from labkit.errors import UsageError

_LONGEST_ORDINARY = 128


def real_prompts(
    tokenizer: Tokenizer, positions: int, new_tokens: int = 16, *, count: int = 104, seed: int = 0
) -> list[tuple[int, ...]]:
    """Cuts `count` different prompts, shortest first. The longest and `new_tokens` more fill `positions`.

    A seed gives the same prompts on the same release of Python, whose text it is.
    """
    room = positions - new_tokens
    if room < 1 or count < 5:
        raise UsageError(
            f"Prompts need a context longer than the {new_tokens} new tokens, and a count of at least 5; "
            f"the context is {positions} and the count {count}."
        )
    text = tuple(chain.from_iterable(tokenizer.encode(_prose())))
    if room > len(text) // 2:
        raise UsageError(f"Python's reference has {len(text):,} tokens, too few for prompts of {room:,}.")
    starts = iter(random.Random(seed).sample(range(len(text) - room), len(text) - room))
    prompts: dict[tuple[int, ...], None] = {}
    for length in _lengths(room, count):
        cuts = (text[start : start + length] for start in starts)
        if (prompt := next((cut for cut in cuts if cut not in prompts), None)) is None:
            raise UsageError(f"This tokenizer gives too few different prompts of {length} tokens.")
        prompts[prompt] = None
    return list(prompts)


def _lengths(room: int, count: int) -> list[int]:
    ordinary = count - 3
    top = min(_LONGEST_ORDINARY, room)
    lengths = [round(top ** (number / (ordinary - 1))) for number in range(ordinary)]
    return sorted([*lengths, max(room // 8, 1), max(room // 4, 1), room])


def _prose() -> list[str]:
    """Gives each paragraph once, unwrapped, and no headings, tables, grammar or code."""
    from pydoc_data.topics import topics

    blocks = (block for name in sorted(topics) for block in topics[name].split("\n\n"))
    unwrapped = (" ".join(block.split()) for block in blocks if not block.startswith(" "))
    return [f"{text}\n\n" for text in dict.fromkeys(unwrapped) if text[:1].isupper() and text.endswith(".")]
