"""Where the names are in JSON: tool objects, the requests and replies around them, and plain lists."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from labkit.decode.inputs.quoting import shown
from labkit.decode.inputs.text_file import line_at
from labkit.errors import UsageError

MAX_DEPTH = 100
MAX_CONTAINERS = 4_000_000
_LISTS = ("tools", "functions", "functionDeclarations", "function_declarations", "names")
_WRAPPERS = ("result", "body", "request", "response", "params", "toolConfig", "data", "value")
_DEFINITIONS = ("function", "custom", "toolSpec")
_NAMES = ("name", "Name")
_MESSAGES = ("jsonrpc", "messages", "model", "choices")
_CURSORS = ("nextCursor", "next_cursor")
_READ = frozenset((*_LISTS, *_WRAPPERS, *_DEFINITIONS, *_NAMES, *_MESSAGES, *_CURSORS))
_READ |= {"type", "error", "message"}
_TWICE = object()
_BETWEEN = re.compile(r"[\s\ufeff\x1e]*")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}\n'))
_FENCE = re.compile(r"\A(\s*)```\w*(\n.*)```\s*\Z", re.DOTALL)
_EVENT_STREAM = re.compile(r"\s*(?:(?:event|id|retry)?:.*\n+)*+data: ?[\[{]")
_EVENT_FIELDS = re.compile(r"^(?:(?:event|id|retry)?:.*|data:)", re.MULTILINE)


def unwrapped(text: str) -> str:
    """Without a Markdown fence, or the event stream that MCP over HTTP replies in. Lines keep their place."""
    if fenced := _FENCE.match(text):
        return fenced[1] + fenced[2]
    return _EVENT_FIELDS.sub("", text) if _EVENT_STREAM.match(text) else text


def json_entries(text: str, warnings: list[str], *, json_lines: bool) -> Iterator[tuple[str, Any]]:
    """Each name or list of ids with its place, from one JSON value or several in a row."""
    _check_nesting(text)
    walk = _Walk()
    for line, value, alone in _documents(text):
        place = "$" if alone else f"line {line}, $"
        if isinstance(value, list) and not _is_ids(value) and (value or alone):
            yield from walk.items(value, place)
        elif isinstance(value, list) and alone and not json_lines:
            raise UsageError("a flat list of numbers. Give each name its own list of ids: [[1, 2], [3]].")
        else:
            yield from walk.entry(value, place)
    if walk.nameless:
        warnings.append(f"Left out built-in tools that have no name: {shown(list(walk.nameless), 200)}.")
    if walk.cursor:
        warnings.append(
            f"This MCP reply has a further page (nextCursor is {shown(walk.cursor)}), so the list is "
            "incomplete. Append the other pages' replies to the file."
        )


def _check_nesting(text: str) -> None:
    """Before parsing, which would overflow the stack or fill memory first."""
    data = text.encode("utf-8", "replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = data.translate(None, _NOT_STRUCTURE)
    depth = containers = quoted = 0
    for start in range(0, len(marks), 2**20):
        chunk = np.frombuffer(marks[start : start + 2**20], np.uint8)
        inside = (quoted + np.cumsum(chunk == ord('"'))) & 1
        opens, closes = (np.isin(chunk, list(pair)) & (inside == 0) for pair in (b"[{", b"]}"))
        depths = depth + np.cumsum(opens.astype(np.int8) - closes)
        if depths.max() > MAX_DEPTH:
            line = marks.count(b"\n", 0, start + int(np.argmax(depths > MAX_DEPTH))) + 1
            raise UsageError(f"line {line}: the JSON is nested deeper than the limit of {MAX_DEPTH} levels.")
        depth, quoted, containers = int(depths[-1]), int(inside[-1]), containers + int(opens.sum())
        if containers > MAX_CONTAINERS:
            raise UsageError(f"the JSON has more than the limit of {MAX_CONTAINERS:,} lists and objects.")


def _pruned(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Schemas are most of a tool list: dropping them while parsing keeps memory near the file's size."""
    kept: dict[str, Any] = {}
    for key, value in pairs:
        if key in _READ:
            kept[key] = _TWICE if key in kept and kept[key] != value else value
    return kept


def _documents(text: str) -> Iterator[tuple[int, Any, bool]]:
    """Each value with its line, and whether it is the file's only one."""

    def skip(offset: int) -> int:
        return gap.end() if (gap := _BETWEEN.match(text, offset)) else offset

    decoder = json.JSONDecoder(object_pairs_hook=_pruned)
    first = start = skip(0)
    line = line_at(text, start)
    while start < len(text):
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            near = text[error.pos : error.pos + 20].partition("\n")[0]
            raise UsageError(
                f"line {error.lineno}, column {error.colno}: not valid JSON: {error.msg.removesuffix(' at')}"
                f"{_likely_cause(text, error.pos)}" + (f", at {shown(near)}." if near else ".")
            ) from None
        except ValueError:
            raise UsageError(
                f"line {line}: the JSON that starts here has a number too long to read."
            ) from None
        except RecursionError:
            raise UsageError(f"line {line}: the JSON is nested deeper than {MAX_DEPTH} levels.") from None
        end = skip(end)
        yield line, value, start == first and end == len(text)
        line, start = line + text.count("\n", start, end), end


def _likely_cause(text: str, offset: int) -> str:
    rest = text[offset:].lstrip()
    if not rest:
        return " (the file is cut short)"
    if rest.startswith(("//", "/*", "#")):
        return " (JSON has no comments)"
    if rest[0] in "'\u2018\u2019\u201c\u201d":
        return " (JSON needs straight double quotes)"
    if rest[0] in "]}" and text[:offset].rstrip().endswith(","):
        return " (remove the comma before it)"
    return ""


def _is_ids(value: list[Any]) -> bool:
    return bool(value) and isinstance(value[0], int | float)


def _holds_tools(value: Any) -> bool:
    """The "name" in the parameters of a `tools/call` request must not count as a definition."""
    return isinstance(value, dict) and (
        any(key in value for key in _LISTS) or any(_holds_tools(value.get(key)) for key in _WRAPPERS)
    )


class _Walk:
    """Follows known keys only: a search for "name" would also find parameters, authors and past calls."""

    def __init__(self) -> None:
        self.nameless: dict[str, None] = {}
        self.cursor: object = None

    def items(self, values: list[Any], place: str) -> Iterator[tuple[str, Any]]:
        for index, value in enumerate(values):
            yield from self.entry(value, f"{place}[{index}]")

    def entry(self, value: Any, place: str) -> Iterator[tuple[str, Any]]:
        if isinstance(value, dict):
            yield from self._object(value, place)
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            yield from self.items(value, place)  # pages, as `jq --slurp` joins them
        elif isinstance(value, str) and value.startswith(("@{", '{"', "[{", '["', "System.Collections.")):
            raise UsageError(
                f"{place}: {shown(value)} is an object written as a string. Encode the JSON once only, "
                "and in PowerShell use ConvertTo-Json -Depth 100."
            )
        elif isinstance(value, str | list):
            yield place, value
        else:
            raise UsageError(f"{place}: {json.dumps(value)[:60]} is not a tool, a name or a list of ids.")

    def _object(self, value: dict[str, Any], place: str) -> Iterator[tuple[str, Any]]:
        for key in value:
            if value[key] is _TWICE:
                raise UsageError(f'{place}: the key "{key}" is given twice, with different values.')
        if lists := [key for key in _LISTS if isinstance(value.get(key), list | dict)]:
            self.cursor = value.get("nextCursor") or value.get("next_cursor")  # the last page decides
            for key in lists:
                inner = value[key]  # PowerShell writes a list of one as the bare object
                yield from (self.items if isinstance(inner, list) else self.entry)(inner, f"{place}.{key}")
        elif key := next((key for key in _DEFINITIONS if isinstance(value.get(key), dict)), ""):
            yield from self._object(value[key], f"{place}.{key}")
        elif key := next((key for key in _NAMES if key in value), ""):
            if not isinstance(value[key], str):
                raise UsageError(f"{place}.{key}: the name is not a string.")
            yield f"{place}.{key}", value[key]
        elif error := value.get("error"):
            message = error.get("message") if isinstance(error, dict) else error
            raise UsageError(f"{place}: this is an error reply, not a tool list: {shown(message, 200)}.")
        elif key := next((key for key in _WRAPPERS if _holds_tools(value.get(key))), ""):
            yield from self._object(value[key], f"{place}.{key}")
        elif key := next((key for key in ("result", "data", "value") if type(value.get(key)) is list), ""):
            yield from self.items(value[key], f"{place}.{key}")
        elif any(key in value for key in _MESSAGES):
            return  # a log also holds messages that list no tools
        elif isinstance(kind := value.get("type"), str) and kind not in _DEFINITIONS and place != "$":
            self.nameless[kind] = None
        else:
            raise UsageError(f'{place}: this object has neither a "name" nor a "tools" list.')
