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
from labkit.decode.toollist.json_shapes import OPENAPI, Found, json_entries
from labkit.decode.toollist.json_text import unwrapped
from labkit.decode.toollist.table_shapes import table_entries, trimmed
from labkit.errors import UsageError

MAX_ENTRIES = 1_000_000
#: In characters, or in ids.
MAX_NAME_LENGTH, MAX_TOTAL_LENGTH = 1024, 16_000_000
_UNDECODED = re.compile("[\udc80-\udcff]")
_DAMAGED = re.compile("[\ud800-\udfff\ufffd]")
# `jq .name` prints JSON strings. Only an escape sets them apart from quoted CSV cells.
_ESCAPED_STRINGS = re.compile(r'(?=[^\\]*+\\)(?:\s*+"(?:[^"\\\n]|\\.)*+")++\s*\Z')

Names = tuple[str, ...] | tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class ToolList:
    names: Names  # distinct, in the file's order
    warnings: tuple[str, ...]


def read_tool_list(path: str | os.PathLike[str], found: Found | None = None) -> ToolList:
    """Raises UsageError, with the cause and the place, for whatever it would have to guess silently.

    `found` gets the whole definition of each tool that has one.
    """
    path = Path(os.path.expanduser(path))
    try:
        return tool_list(unwrapped(read_text(path)), path.suffix.lower(), found)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def tool_list(text: str, suffix: str, found: Found | None) -> ToolList:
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
    json_lines, spreadsheet = suffix in (".jsonl", ".ndjson"), suffix in (".csv", ".tsv")
    if json_lines or suffix == ".json" or re.match(r"\s*[\[{]", text):
        return json_entries(text, warnings, found, json_lines=json_lines)
    if not spreadsheet and _ESCAPED_STRINGS.match(text):
        return json_entries(text, warnings, found, json_lines=True)
    if re.search(r"""^(openapi|swagger): *["']?\d""", text, re.MULTILINE):
        raise UsageError(OPENAPI)
    return table_entries(text, warnings, spreadsheet=spreadsheet)


def _distinct(entries: Iterable[tuple[str, Any]]) -> dict[Any, str]:
    """Each name, with the place where it first appears."""
    places: dict[Any, str] = {}
    kind, total = None, 0
    for count, (place, entry) in enumerate(entries, 1):
        if count > MAX_ENTRIES:
            raise UsageError(f"{place}: the list is longer than the limit of {MAX_ENTRIES:,} entries.")
        if type(entry) is not (kind := kind or type(entry)):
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
    """macOS decomposes accents, and models write them composed. A list with both spellings keeps both."""
    result, changed, twins = {}, [], []
    for name, place in places.items():
        if unicodedata.is_normalized("NFD", name) and (whole := unicodedata.normalize("NFC", name)) != name:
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
    """Names that are kept as written, but that few tools really have."""
    if odd := [name for name in places if " " in name or not name.isprintable()]:
        yield (
            f"{len(odd):,} name(s) have a space or an invisible character and are kept as written, "
            f"first {shown(odd[0])} ({places[odd[0]]})."
        )
    for name in (name for name in places if not name.isascii()):
        try:
            meant = name.encode("cp1252").decode("utf-8")
        except UnicodeError:
            continue
        yield f"{shown(name)} ({places[name]}) is kept as written, but looks like {shown(meant)} misread."
        break
