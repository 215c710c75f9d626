"""A tool list as people have it, read into distinct names. docs/tool-lists.md gives the shapes."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from labkit.decode.inputs.quoting import shown
from labkit.decode.inputs.text_file import read_text
from labkit.decode.toollist.json_shapes import Found, json_entries
from labkit.decode.toollist.json_text import unwrapped
from labkit.decode.toollist.table_shapes import table_entries, trimmed
from labkit.errors import UsageError

MAX_ENTRIES = 1_000_000
MAX_NAME_LENGTH = 1024  # in characters, or in ids
MAX_TOTAL_LENGTH = 16_000_000
_UNDECODED = re.compile("[\udc80-\udcff]")
_DAMAGED = re.compile("[\ud800-\udfff\ufffd]")

Names = tuple[str, ...] | tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class ToolList:
    names: Names  # distinct, in the file's order
    warnings: tuple[str, ...]


def read_tool_list(path: str | os.PathLike[str], found: Found | None = None) -> ToolList:
    """Reads the names in a file. Where it would have to guess, a UsageError gives the cause and the place.

    `found` gets the whole definition of each tool that has one.
    """
    path = Path(os.path.expanduser(path))
    try:
        return tool_list(unwrapped(read_text(path)), path.suffix.lower(), found)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def tool_list(text: str, suffix: str, found: Found | None) -> ToolList:
    """Reads the names in `text`, which came from a file with that suffix."""
    warnings: list[str] = []
    places = _distinct(_entries(text, suffix, warnings, found))
    if not places:
        empty = 'the list is empty: it has no names. A request or a reply needs a "tools" list.'
        raise UsageError(" ".join([empty, *warnings]))
    if isinstance(next(iter(places)), str):
        places = _composed(places, warnings)
        warnings += _doubts(places)
    return ToolList(tuple(places), tuple(warnings))


def _entries(text: str, suffix: str, warnings: list[str], found: Found | None) -> Iterator[tuple[str, Any]]:
    """Yields each entry after its place, reading `text` as JSON or else as a table."""
    json_lines = suffix in (".jsonl", ".ndjson")
    if json_lines or suffix == ".json" or re.match(r"\s*[\[{]", text):
        return json_entries(text, warnings, found, json_lines=json_lines)
    return table_entries(text, warnings, spreadsheet=suffix in (".csv", ".tsv"))


def _distinct(entries: Iterable[tuple[str, Any]]) -> dict[Any, str]:
    """Maps each name to the place where it first appears."""
    places: dict[Any, str] = {}
    kind, total = None, 0
    for count, (place, entry) in enumerate(entries, 1):
        if count > MAX_ENTRIES:
            raise UsageError(f"{place}: the list is longer than the limit of {MAX_ENTRIES:,} entries.")
        kind = kind or type(entry)
        if type(entry) is not kind:
            raise UsageError(f"{place}: the list mixes names with lists of token ids.")
        name = _checked(entry, place)
        if name not in places:
            places[name] = place
            total += len(name)
            if total > MAX_TOTAL_LENGTH:
                raise UsageError(
                    f"{place}: the names' total length is past the limit of {MAX_TOTAL_LENGTH:,}."
                )
    return places


def _checked(entry: str | list[Any], place: str) -> str | tuple[int, ...]:
    """Checks that `entry` is a usable name or list of token ids, and gives it in a hashable form."""
    if len(entry) > MAX_NAME_LENGTH:
        raise UsageError(f"{place}: the name is {len(entry):,} long, past the limit of {MAX_NAME_LENGTH:,}.")
    if not (trimmed(entry) if isinstance(entry, str) else entry):
        raise UsageError(f"{place}: the name is empty.")
    if isinstance(entry, str):
        if _UNDECODED.search(entry):
            raise UsageError(
                f"{place}: the name {shown(_UNDECODED.sub('?', entry))} is not UTF-8, and the file does not "
                'say which code page it is in. Save the file as UTF-8 ("CSV UTF-8" in Excel).'
            )
        if _DAMAGED.search(entry):
            raise UsageError(f"{place}: {shown(entry)} has a character lost in an earlier conversion.")
        return entry
    for index, token in enumerate(entry):
        # pandas writes 7 as 7.0. True is an int to isinstance.
        if not (type(token) is int or (type(token) is float and token.is_integer())) or token < 0:
            raise UsageError(f"{place}[{index}]: {shown(token)} is not a token id, a whole number from 0 up.")
    return tuple(map(int, entry))


def _composed(places: dict[str, str], warnings: list[str]) -> dict[str, str]:
    """Composes accents, as models write them and macOS does not. A list with both spellings keeps both."""
    result, changed, twins = {}, [], []
    for name, place in places.items():
        whole = unicodedata.normalize("NFC", name)
        if whole != name and unicodedata.is_normalized("NFD", name):
            if whole in places:
                twins.append(f"{name!a} ({place}) and {whole!a} ({places[whole]})")
            else:
                changed.append(f"{shown(whole)} ({place})")
                name = whole
        result[name] = place
    if changed:
        warnings.append(f"Composed the accents (NFD to NFC) of {len(changed):,} name(s), first {changed[0]}.")
    if twins:
        warnings.append(f"Kept both of two names that look the same: {twins[0]}.")
    return result


def _doubts(places: dict[str, str]) -> Iterator[str]:
    """Warns of names that are kept as written, but that few tools really have."""
    if odd := [name for name in places if " " in name or not name.isprintable()]:
        yield (
            f"{len(odd):,} name(s) have a space or an invisible character and are kept as written, "
            f"first {shown(odd[0])} ({places[odd[0]]})."
        )
