"""The calls in the text of a reply that the automaton has accepted."""

import ast
import json
import math
import re
from collections.abc import Iterator
from typing import Any

from labkit.decode.grammar.keys import BARE_WORD
from labkit.decode.grammar.styles import END_THINK, THINK, Style
from labkit.decode.inputs.quoting import shown
from labkit.errors import UsageError

_PYTHON_TOKEN = re.compile(
    rf"""(?P<string>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|(?P<word>{BARE_WORD.pattern})\s*(?P<role>[(=])?"""
    r"|(?P<last_comma>,)(?=\s*[)\]}])|\)"
)
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}


def after_thinking(text: str, is_thinking: bool) -> str:
    if is_thinking or text.lstrip(" \t\n\r").startswith(THINK):
        return text.partition(END_THINK)[2]
    return text


def calls_in(text: str, style: Style) -> list[dict[str, Any]]:
    """`text` has no thinking, and holds at least one call."""
    if style.python:
        text = _PYTHON_TOKEN.sub(_as_json, text[text.index("[") :])
    values = list(_values(text, style))
    calls = [call for value in values for call in value] if style.listed else values
    return [{"name": call["name"], "arguments": call[style.arguments]} for call in calls]


def _values(text: str, style: Style) -> Iterator[Any]:
    decoder = json.JSONDecoder(object_pairs_hook=_object, parse_float=_finite)
    marker = style.opening.strip()
    bracket = "[" if style.listed else "{"
    at = text.find(marker)
    while at >= 0:
        try:
            value, end = decoder.raw_decode(text, text.index(bracket, at))
        except ValueError as error:
            raise UsageError(f"The call holds a number that Python will not read: {error}") from None
        yield value
        at = text.find(marker, end) if marker else -1


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The automaton remembers only the keys that a schema lists."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise UsageError(f"The call has the key {shown(key)} twice in one object.")
        found[key] = value
    return found


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise UsageError(f"The call holds the number {shown(text)}, which is too large for a float.")
    return number


def _as_json(token: re.Match[str]) -> str:
    """Python's own parser would refuse a name such as `get-issue`, or a key such as `from`."""
    if token["string"]:
        return json.dumps(ast.literal_eval(token["string"]))  # whose reader joins a surrogate pair
    if token["role"] == "(":
        return f'{{"name": {json.dumps(token["word"])}, "arguments": {{'
    if token["role"] == "=":
        return f"{json.dumps(token['word'])}:"
    if token["word"]:
        return _PYTHON_WORDS.get(token["word"], token["word"])
    return "" if token["last_comma"] else "}}"
