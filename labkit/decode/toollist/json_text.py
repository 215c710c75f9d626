"""Text to JSON values, within limits, with the place and the likely cause of a fault."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from labkit.decode.inputs.quoting import shown
from labkit.decode.inputs.text_file import line_at
from labkit.errors import UsageError

MAX_DEPTH = 100
MAX_CONTAINERS = 4_000_000
_BETWEEN = re.compile(r"[\s\ufeff\x1e]*")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}\n'))
_FENCE = re.compile(r"\A(\s*)```\w*(\n.*)```\s*\Z", re.DOTALL)
_EVENT_STREAM = re.compile(r"\s*(?:(?:(?:event|id|retry)?:.*|data:? *)\n+)*+data: ?[\[{]")
_EVENT_FIELDS = re.compile(r"^(?:(?:event|id|retry)?:.*|data(?::|$))", re.MULTILINE)


def unwrapped(text: str) -> str:
    """Without a Markdown fence, or the event stream that MCP over HTTP replies in. Lines keep their place."""
    if fenced := _FENCE.match(text):
        return fenced[1] + fenced[2]
    return _EVENT_FIELDS.sub("", text) if _EVENT_STREAM.match(text) else text


def documents(
    text: str, make_object: Callable[[list[tuple[str, Any]]], Any]
) -> Iterator[tuple[int, Any, bool]]:
    """Each value with its line, and whether it is the file's only one."""

    def skip(offset: int) -> int:
        return gap.end() if (gap := _BETWEEN.match(text, offset)) else offset

    _check_nesting(text)
    decoder = json.JSONDecoder(object_pairs_hook=make_object)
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
