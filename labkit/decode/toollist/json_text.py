"""Text to JSON values, with the place of a fault."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from labkit.decode.inputs.quoting import shown
from labkit.decode.inputs.text_file import line_at
from labkit.errors import UsageError

MAX_BRACKETS = 4_000_000
TOO_DEEP = "the JSON is nested too deeply to read."
_BETWEEN = re.compile(r"[\s\ufeff\x1e]*")
_FENCE = re.compile(r"\A(\s*)```\w*(\n.*)```\s*\Z", re.DOTALL)
_EVENT_STREAM = re.compile(r"\s*(?:(?:(?:event|id|retry)?:.*|data:? *)\n+)*+data: ?[\[{]")
_EVENT_FIELDS = re.compile(r"^(?:(?:event|id|retry)?:.*|data(?::|$))", re.MULTILINE)


def unwrapped(text: str) -> str:
    """Strips a Markdown fence, or the event stream that MCP over HTTP replies in. Lines keep their place."""
    if fenced := _FENCE.match(text):
        return fenced[1] + fenced[2]
    return _EVENT_FIELDS.sub("", text) if _EVENT_STREAM.match(text) else text


def documents(
    text: str, make_object: Callable[[list[tuple[str, Any]]], Any]
) -> Iterator[tuple[int, Any, bool]]:
    """Yields each JSON value in `text`, after its line and before whether it is the only one."""

    def skip(offset: int) -> int:
        gap = _BETWEEN.match(text, offset)
        return gap.end() if gap else offset

    if text.count("[") + text.count("{") > MAX_BRACKETS:  # each would take some 80 bytes
        raise UsageError(f"the JSON has more than the limit of {MAX_BRACKETS:,} opening brackets.")
    decoder = json.JSONDecoder(object_pairs_hook=make_object)
    first = start = skip(0)
    line = line_at(text, start)
    while start < len(text):
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise UsageError(_described(error)) from None
        except ValueError:
            raise UsageError(f"line {line}: the JSON from here on has a number too long to read.") from None
        except RecursionError:
            raise UsageError(f"line {line}: {TOO_DEEP}") from None
        end = skip(end)
        yield line, value, start == first and end == len(text)
        line += text.count("\n", start, end)
        start = end


def _described(error: json.JSONDecodeError) -> str:
    """Words a syntax error with its place, and the text that stands there."""
    rest = error.doc[error.pos : error.pos + 20]
    near = shown(rest.splitlines()[0]) if rest else "the end of the file"
    fault = error.msg.removesuffix(" at")
    return f"line {error.lineno}, column {error.colno}: not valid JSON: {fault}, at {near}."
