"""From a tool list and a tokenizer to a trie."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import cast

from labkit.decode.grammar.tokenizer import Tokenizer
from labkit.decode.grammar.trie import Trie
from labkit.decode.inputs.quoting import shown
from labkit.decode.toollist.reader import MAX_NAME_LENGTH, MAX_TOTAL_LENGTH, Names, read_tool_list
from labkit.errors import UsageError

BYTES_END = 256
#: With no tokenizer the largest id sets the width of every mask, so a stray number must not.
MAX_INFERRED_ID = 2**22 - 1

Sequences = tuple[tuple[int, ...], ...]


@dataclass(frozen=True, eq=False)
class Tools:
    names: Names = field(repr=False)  # distinct, in the file's order
    sequences: Sequences = field(repr=False)  # each name's path through the trie, without an end token
    trie: Trie
    warnings: tuple[str, ...] = ()
    tokenizer: str | None = None  # None for ids that came with no tokenizer
    prefix: str = ""
    suffix: str = ""


def load_tools(
    path: str | os.PathLike[str],
    tokenizer: str | os.PathLike[str] | None = None,
    *,
    prefix: str = "",
    suffix: str | None = None,
    end_tokens: Iterable[int] | None = None,
) -> Tools:
    """The trie of the tool list at `path`. Any fault in the input is a UsageError.

    `tokenizer` is "bytes" (the default for text), a tokenizer.json or its folder, or a Hugging Face name.
    Each path is the tokenizer's own tokenisation of `prefix + name + suffix`, and no other is accepted. All
    three are in the trie, since tokens can span the joins: begin at the root, before the prefix. The end
    token after a suffix only stops the trie: drop it, and go on from the suffix.
    Where one name begins another, a tokenizer needs a suffix, or "" if the reply ends with the name.
    `end_tokens`, if there are any, replace the tokenizer's.
    """
    if not isinstance(path, str | os.PathLike):
        raise UsageError("load_tools takes a file's path. For token ids in memory, use Trie.build.")
    listed = read_tool_list(path)
    names = listed.names
    warnings = list(listed.warnings)
    is_text = isinstance(names[0], str)
    given_suffix, suffix = suffix, suffix or ""
    _check_affix("prefix", prefix, names)
    _check_affix("suffix", suffix, names)
    model = None if tokenizer is None or tokenizer == "bytes" else Tokenizer(tokenizer)
    warnings += _quote_doubts(prefix, suffix)
    if not is_text:
        sequences = cast(Sequences, names)
    elif model:
        sequences = _encoded(cast(Sequence[str], names), prefix, suffix, model, warnings)
    else:
        tokenizer = "bytes"
        sequences = tuple(tuple(f"{prefix}{name}{suffix}".encode()) for name in names)
    if is_text:
        texts = cast(Sequence[str], names)
        _check_shorter_names_can_win(texts, sequences, prefix, given_suffix, merges=bool(model))

    ends = set(() if end_tokens is None else end_tokens)
    if model:
        vocabulary = model.vocabulary
        ends = ends or model.end_tokens()
        warnings += dict.fromkeys(model.warnings)
    elif tokenizer:
        vocabulary = BYTES_END + 1
        ends = ends or {BYTES_END}
    else:
        vocabulary = min(max([*map(max, sequences), *ends]), MAX_INFERRED_ID) + 1
    _check_ids(names, sequences, ends, vocabulary, "the tokenizer's ids" if tokenizer else "the limit")
    if not ends:
        warnings.append(
            f"No end token is known, so {vocabulary}, one past the {'vocabulary' if model else 'largest id'},"
            " stands in. Give the model's own (--end-token, or end_tokens) before sampling with this trie."
        )
        vocabulary, ends = vocabulary + 1, {vocabulary}
    trie = Trie.build(sequences, ends, vocabulary)
    source = os.fspath(tokenizer) if tokenizer else None
    return Tools(names, sequences, trie, tuple(warnings), source, prefix, suffix)


def _check_affix(role: str, text: str, names: Names) -> None:
    if text and not isinstance(names[0], str):
        raise UsageError(f"A {role} is text, and this list holds token ids. Put its ids in each sequence.")
    if len(text) > MAX_NAME_LENGTH or len(text) * len(names) > MAX_TOTAL_LENGTH:
        raise UsageError(
            f"The {role} is past the limit of {MAX_NAME_LENGTH:,} characters, "
            f"or {MAX_TOTAL_LENGTH:,} over all the names."
        )
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UsageError(f"The {role} {shown(text)} is not valid Unicode.") from None


def _open_quote(prefix: str) -> str:
    if prefix.endswith(('"', "'", "`")):  # an apostrophe counts only straight before the name
        return prefix[-1]
    unescaped = re.sub(r"\\.", "", prefix)
    return '"' if unescaped.count('"') % 2 else ""


def _quote_doubts(prefix: str, suffix: str) -> Iterator[str]:
    if (quote := _open_quote(prefix)) not in suffix:
        yield (
            f"The prefix opens a quote ({quote}) that no suffix closes, so the model cannot end a name. "
            f"Give the text that follows a name (--suffix, or suffix), such as {quote + ','!r}."
        )


def _check_shorter_names_can_win(
    names: Sequence[str], sequences: Sequences, prefix: str, suffix: str | None, *, merges: bool
) -> None:
    """Where one name begins another, a model picks the shorter by the token that follows it.

    If the trie forbids that token, the longer name wins, which is the wrong tool.
    """
    quote = _open_quote(prefix)
    remedy = "Give the text that follows a name (--suffix, or suffix), such as "
    if quote and (quote not in (suffix or "") or (merges and suffix == quote)):
        # A model usually writes the quote in one token with what follows it.
        begins = ((short, long) for short, long in pairwise(sorted(names)) if long.startswith(short))
        remedy += f"{quote + ','!r}."
    elif merges and suffix is None:
        by_path = pairwise(sorted(zip(sequences, names, strict=True)))
        begins = (
            (short, long) for (first, short), (second, long) in by_path if second[: len(first)] == first
        )
        remedy += """'",' or '('. If the model ends its reply with the name, give suffix=""."""
    else:
        return
    for short, long in begins:
        raise UsageError(f"{shown(short)} begins {shown(long)}, which would be chosen in its place. {remedy}")


def _encoded(
    names: Sequence[str], prefix: str, suffix: str, model: Tokenizer, warnings: list[str]
) -> Sequences:
    encode = model.encode_midway if prefix else model.encode
    texts = [prefix + name + suffix for name in names]
    bare = next(encode([prefix + suffix]))
    owners = dict[tuple[int, ...], str]()
    altered = []
    for name, text, ids in zip(names, texts, encode(texts), strict=True):
        if not ids or ids == bare:
            raise UsageError(f"The tokenizer turns the name {shown(name)} into no tokens.")
        if model.unknown in ids:
            raise UsageError(
                f"The tokenizer cannot spell {shown(text)}: it gives its unknown token (id {model.unknown})."
            )
        if special := [model.special[id] for id in ids if id in model.special]:
            raise UsageError(
                f"The tokenizer cannot spell {shown(text)} without its special token {shown(special[0])}."
            )
        if owners.setdefault(ids, name) != name:
            raise UsageError(
                f"The tokenizer cannot tell {shown(owners[ids])} from {shown(name)}: both are "
                f"{shown(list(ids))}."
            )
        # Decoders add and drop spaces by convention, so spaces do not count.
        if "".join(model.decode(ids).split()) != "".join(text.split()):
            altered.append((text, ids))
    if altered:
        text, ids = altered[0]
        warnings.append(
            f"The tokenizer alters {len(altered):,} name(s): the tokens of {shown(text)} "
            f"decode to {shown(model.decode(ids))}."
        )
    for role, text in (("prefix", prefix), ("suffix", suffix)):
        if spelled := [token for token in model.special.values() if token in text]:
            warnings.append(
                f"{shown(spelled[0])} in the {role} is encoded as text, not as that special token."
            )
    return tuple(owners)


def _check_ids(names: Names, sequences: Sequences, ends: set[int], vocabulary: int, bound: str) -> None:
    """Trie.build checks these too, but can only give a name's number."""
    for end in ends:
        if not 0 <= end < vocabulary:
            raise UsageError(f"The end token {end} is out of range for {bound}, 0 to {vocabulary - 1:,}.")
    for name, ids in zip(names, sequences, strict=True):
        if max(ids) >= vocabulary:
            raise UsageError(
                f"The name {shown(name)} has the id {shown(max(ids))}, out of range for {bound}, "
                f"0 to {vocabulary - 1:,}."
            )
        if not ends.isdisjoint(ids):
            raise UsageError(
                f"The name {shown(name)} contains the end token {min(ends.intersection(ids))}, "
                "or its prefix or suffix does."
            )
