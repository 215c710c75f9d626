"""Where the tools are in JSON.

One rule finds them: a tool list is the value of a key such as "tools", at any depth outside schemas and
the bodies of messages. Each entry of such a list gives a name, a warning or a refusal.
"""

import json
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from labkit.decode.inputs.quoting import shown
from labkit.decode.toollist.json_text import TOO_DEEP, documents
from labkit.errors import UsageError

Entries = Iterator[tuple[str, Any]]
Object = dict[str, Any]
#: Tools' names, each with the object that defines it, and its place.
Found = list[tuple[str, Object, str]]

_GEMINI_LISTS = ("functionDeclarations", "function_declarations")
# An object with one of these is a group of tools, even if it has a name.
_OWN_LISTS = ("tools", "functions", *_GEMINI_LISTS, "names")
_LIST_KEY = re.compile(
    r"(allowed|available)?(tools|functions?)|(tool|function)(declarations|definitions|names)"
)
# Here "tools" is a parameter, an argument, a capability or a choice among the tools.
_NOT_SEARCHED = {"properties", "$defs", "arguments", "content", "parts", "capabilities", "tool_choice"}
_NOT_SEARCHED |= {"structuredContent", "functionCallingConfig"}
_WRAPPERS = ("result", "body", "request", "response", "params", "toolConfig", "data", "value")
_ROWS = ("result", "data", "value")
_DEFINITIONS = ("function", "custom", "toolSpec")
_SCHEMAS = ("parameters", "input_schema", "inputSchema")
_NAMES = ("name", "Name")
_MESSAGES = ("jsonrpc", "messages", "model", "choices")
_READ = {*_OWN_LISTS, *_WRAPPERS, *_DEFINITIONS, *_NAMES, *_MESSAGES, "type", "error", "message"}
_READ |= {"nextCursor", "next_cursor", "server_label", "openapi", "swagger"}
_ENCODED = re.compile(r"""\s*(\{\s*["']|\[\s*[\]{"'])""")
_TWICE = object()
_UNREAD: Object = {}

OPENAPI = "this is an OpenAPI description, not a tool list. List its operationId values, one a line."


def json_entries(text: str, warnings: list[str], found: Found | None, *, json_lines: bool) -> Entries:
    """Yields each name or list of ids after its place, from one JSON value or several in a row."""
    walk = _Walk(found)
    for line, value, alone in documents(text, walk.make_object):
        place = "$" if alone else f"line {line}, $"
        if isinstance(value, list) and _is_ids(value) and alone and not json_lines:
            raise UsageError("a flat list of numbers. Give each name its own list of ids: [[1, 2], [3]].")
        try:
            if isinstance(value, list) and not _is_ids(value) and (value or alone):
                yield from walk.items(value, place, None)
            else:
                yield from walk.entry(value, place, None)
        except RecursionError:
            raise UsageError(f"{place}: {TOO_DEEP}") from None
    warnings += walk.warnings()


@lru_cache(maxsize=1024)
def _lists_tools(key: str) -> bool:
    return bool(_LIST_KEY.fullmatch(re.sub("[_ -]", "", key).lower()))


@lru_cache(maxsize=1024)
def _may_list_tools(key: str) -> bool:
    """Tells whether `key` may list tools, as "disabled_tools" does, which is mentioned but not used."""
    return key.lower().endswith(("tools", "functions")) or _lists_tools(key)


def _leads_to_tools(value: Any) -> bool:
    if isinstance(value, dict):
        return any(_may_list_tools(key) or _leads_to_tools(inner) for key, inner in value.items())
    return isinstance(value, list) and any(map(_leads_to_tools, value))


def _pruned(pairs: list[tuple[str, Any]]) -> Object:
    """Builds an object without its schemas. They are most of a list, so memory stays near the file's size."""
    kept: Object = {}
    for key, value in pairs:
        if key in _NOT_SEARCHED:
            continue
        if key in _READ or _may_list_tools(key) or _leads_to_tools(value):
            kept[key] = _TWICE if key in kept and kept[key] != value else value
        elif isinstance(value, dict):
            kept.setdefault(key, _UNREAD)  # the key alone may be a built-in tool
    return kept


class _Restorable(Object):
    """Pruned for the search, with what it takes to be whole again."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(_pruned(pairs))
        self.pairs = pairs


def _restored(value: Any) -> Any:
    if isinstance(value, _Restorable):
        return {key: _restored(inner) for key, inner in value.pairs}
    return list(map(_restored, value)) if isinstance(value, list) else value


def _is_ids(value: list[Any]) -> bool:
    return bool(value) and isinstance(value[0], int | float)


def _first(value: Object, keys: tuple[str, ...], kind: Any = object) -> str:
    return next((key for key in keys if key in value and isinstance(value[key], kind)), "")


def _is_tool(value: Any) -> bool:
    return isinstance(value, dict) and bool(_first(value, _NAMES) or _first(value, _DEFINITIONS, dict))


def _is_list(key: str, value: Any) -> bool:
    if isinstance(value, dict):  # PowerShell writes a list of one as the bare object
        return key in _OWN_LISTS and (_is_tool(value) or bool(_first(value, _OWN_LISTS, list)))
    return isinstance(value, list) or (isinstance(value, str) and bool(_ENCODED.match(value)))


def _built_in_keys(value: Object) -> list[str]:
    """Lists the keys that stand for built-in tools, as in Gemini's and Bedrock's {"googleSearch": {}}."""
    return [key for key in value if value[key] is _UNREAD and key not in _SCHEMAS]


def _check_keys(value: Object, place: str) -> None:
    for key in value:
        if value[key] is _TWICE:
            raise UsageError(
                f"{place}: the key {json.dumps(key[:60])} is given twice, with different values."
            )


def _step(place: str, key: str) -> str:
    return f"{place}.{key}" if key.isidentifier() and len(key) < 60 else f"{place}[{shown(key)}]"


class _Walk:
    """`group` is the name of what holds the list being read: "" if it has none, None outside any list."""

    def __init__(self, found: Found | None) -> None:
        self.found = found
        self.make_object: Callable[[list[tuple[str, Any]]], Object] = (
            _pruned if found is None else _Restorable
        )
        self.built_in: dict[str, None] = {}
        self.unused: list[str] = []
        self.groups: dict[str, str] = {}
        self.merged: dict[str, str] = {}
        self.cursor: object = None

    def warnings(self) -> Iterator[str]:
        if self.built_in:
            yield f"Left out built-in entries that have no name: {shown(list(self.built_in), 200)}."
        if self.unused:
            yield (
                f"Left out {len(self.unused):,} value(s) that may list tools, first {self.unused[0]}. "
                'To use one, give it as a list under "tools".'
            )
        if self.merged:
            name, other = next(iter(self.merged.items()))
            first, second = (shown(group) if group else "no group" for group in (self.groups[name], other))
            yield (
                f"Merged {len(self.merged):,} name(s) that different groups share, first {shown(name)} in "
                f"{first} and {second}. To keep them apart, list each as the model must write it."
            )
        if self.cursor:
            yield (
                f"This MCP reply has a further page (nextCursor is {shown(self.cursor)}), so the list is "
                "incomplete. Append the other pages' replies to the file."
            )

    def items(self, values: Any, place: str, group: str | None) -> Entries:
        if not isinstance(values, list):
            yield from self.entry(values, place, group)
            return
        for index, value in enumerate(values):
            yield from self.entry(value, f"{place}[{index}]", group)

    def entry(self, value: Any, place: str, group: str | None) -> Entries:
        if isinstance(value, dict):
            yield from self._object(value, place, group)
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            yield from self.items(value, place, group)  # pages, as `jq --slurp` joins them
        elif isinstance(value, list):
            yield place, value
        elif not isinstance(value, str):
            raise UsageError(f"{place}: {json.dumps(value)[:60]} is not a tool, a name or a list of ids.")
        elif value.startswith(("@{", "System.Collections.")):
            raise UsageError(
                f"{place}: {shown(value)} is an object that PowerShell cut short. "
                "Use ConvertTo-Json -Depth 100."
            )
        elif _ENCODED.match(value):  # data sets store tools as a string, since their schemas differ
            try:
                inner = [document for _, document, _ in documents(value, self.make_object)]
            except UsageError as error:
                raise UsageError(f"{place}: in the JSON written as a string here, {error}") from None
            for document in inner:
                yield from self.items(document, place, group)
        else:
            yield self._name(value, place, group)

    def _name(self, name: str, place: str, group: str | None) -> tuple[str, str]:
        if self.groups.setdefault(name, group or "") != (group or ""):
            self.merged.setdefault(name, group or "")
        return place, name

    def _object(self, value: Object, place: str, group: str | None) -> Entries:
        _check_keys(value, place)
        if _first(value, ("openapi", "swagger"), str) and group is None:
            raise UsageError(OPENAPI)
        is_group = any(_is_list(key, value[key]) for key in _OWN_LISTS if key in value)
        if not is_group and _is_tool(value):
            yield from self._tool(value, place, group)
            return
        if not is_group and (error := value.get("error")):
            message = error.get("message") if isinstance(error, dict) else error
            raise UsageError(f"{place}: this is an error reply, not a tool list: {shown(message, 200)}.")
        rows = "" if is_group else _first(value, _ROWS, list)
        lists = list(self._lists({key: value[key] for key in value if key != rows}, place, group or ""))
        for values, inner, label, holder in lists:
            yield from self.items(values, inner, label)
            self.cursor = holder.get("nextCursor") or holder.get("next_cursor")  # the last page decides
        kind = value.get("type")
        keys = _built_in_keys(value)
        alone = bool(keys) and len(keys) == len(value) and place.endswith("]")
        if alone or _first(value, _GEMINI_LISTS):
            self.built_in |= dict.fromkeys(keys)
        if lists or alone:
            return
        if rows:
            yield from self.items(value[rows], f"{place}.{rows}", group)
        elif group is None and (_first(value, _MESSAGES) or (not kind and any(map(_may_list_tools, value)))):
            return  # a log also holds messages that offer no tools
        elif isinstance(kind, str) and kind not in _DEFINITIONS and place != "$":
            self.built_in[kind] = None
        else:
            raise UsageError(f'{place}: this object has neither a "name" nor a "tools" list.')

    def _tool(self, value: Object, place: str, group: str | None) -> Entries:
        if key := _first(value, _DEFINITIONS, dict):
            yield from self._object(value[key], f"{place}.{key}", group or "")
            return
        key = _first(value, _NAMES)
        if not isinstance(value[key], str):
            raise UsageError(f"{place}.{key}: the name is not a string.")
        if _leads_to_tools(value):
            self.unused += [inner for _, inner, _, _ in list(self._lists(value, place, ""))]
        if self.found is not None:
            self.found.append((value[key], _restored(value), place))
        yield self._name(value[key], f"{place}.{key}", group)

    def _lists(
        self, value: Any, place: str, group: str, outer: bool = True
    ) -> Iterator[tuple[Any, str, str, Object]]:
        """Yields each tool list within `value`, with its place, its group and the object that holds it."""
        if isinstance(value, list):
            if any(_is_tool(item) and _first(item, _SCHEMAS, dict) for item in value):
                yield value, place, group, {}  # under a key that we do not know
                return
            for index, item in enumerate(value):
                yield from self._lists(item, f"{place}[{index}]", group, False)
        elif isinstance(value, dict):
            _check_keys(value, place)
            group = value.get(_first(value, ("server_label", *_NAMES), str), group)
            for key, inner in value.items():
                # Deeper down, "names" is as likely to list people or columns.
                if (_lists_tools(key) or (outer and key == "names")) and _is_list(key, inner):
                    yield inner, _step(place, key), group, value
                    continue
                found = list(self._lists(inner, _step(place, key), group, outer and key in _WRAPPERS))
                plural = _may_list_tools(key) and key.endswith("s")
                if plural and not found and inner and isinstance(inner, str | list | dict):
                    self.unused.append(_step(place, key))
                yield from found
