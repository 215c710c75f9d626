"""A tool list with its schemas, where `reader` alone gives only its names."""

import json
import os
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from labkit.decode.inputs.quoting import shown
from labkit.decode.schema.keywords import KEYWORDS
from labkit.decode.toollist.json_shapes import Found
from labkit.decode.toollist.reader import read_tool_list, tool_list
from labkit.errors import UsageError

_SCHEMA_KEYS = ("parameters", "inputschema", "parametersjsonschema")


@dataclass(frozen=True)
class Definitions:
    schemas: dict[str, list[Any]]  # each name's distinct ones, which may be none
    functions: list[dict[str, Any]]  # as chat templates take them
    warnings: tuple[str, ...]


def read_definitions(source: Any, spellings: Sequence[bytes]) -> Definitions:
    """From a file or a JSON value. `spellings` turn a list of token ids into a name."""
    found: Found = []
    if isinstance(source, str | os.PathLike):
        listed = read_tool_list(source, found)
    else:
        try:
            text = json.dumps(source)
        except (TypeError, ValueError, RecursionError) as error:
            raise UsageError(
                f"The tools are a file's path, or lists and dicts as in JSON: {error}."
            ) from None
        listed = tool_list(text, ".json", found)
    names = [name if isinstance(name, str) else _spelled(name, spellings) for name in listed.names]
    variants: dict[str, dict[str, Any]] = {name: {} for name in names}
    functions = {name: {"name": name} for name in names}
    for name, definition in found:
        name = name if name in variants else unicodedata.normalize("NFC", name)
        if not variants[name] and isinstance(definition.get("description"), str):
            functions[name]["description"] = definition["description"]
        if (schema := _schema_in(name, definition)) is not None:
            variants[name].setdefault(json.dumps(schema), schema)
            functions[name].setdefault("parameters", schema)
    warnings = list(listed.warnings)
    if bare := [name for name in names if not variants[name]]:
        warnings.append(
            f"{len(bare):,} tool(s) have no JSON Schema here and take any object, first {shown(bare[0])}."
        )
    if several := [name for name in names if len(variants[name]) > 1]:
        warnings.append(
            f"{len(several):,} name(s) have different schemas, and a call may meet any one; "
            f"first {shown(several[0])}."
        )
    return Definitions(
        {name: [*variants[name].values()] for name in names}, [*functions.values()], tuple(warnings)
    )


def _schema_in(name: str, definition: Mapping[str, Any]) -> Any:
    keys = (key for key in definition if key.replace("_", "").lower() in _SCHEMA_KEYS)
    schema = next((definition[key] for key in keys if definition[key] is not None), None)
    if isinstance(schema, dict) and list(schema) == ["json"]:  # Bedrock
        schema = schema["json"]
    if isinstance(schema, str):  # data sets store it so
        try:
            schema = json.loads(schema)
        except (ValueError, RecursionError):
            raise UsageError(
                f"The tool {shown(name)}: its schema is text that is not JSON: {shown(schema)}."
            ) from None
    return None if isinstance(schema, dict) and _is_flat(schema) else schema


def _is_flat(schema: dict[str, Any]) -> bool:
    """Some lists put the arguments straight under "parameters", where one may be named like a keyword."""
    if not schema or schema.keys() & {"properties", "additionalProperties"}:
        return False
    return not KEYWORDS & schema.keys() or all(isinstance(value, dict) for value in schema.values())


def _spelled(ids: Sequence[int], spellings: Sequence[bytes]) -> str:
    try:
        if all(spellings[id] for id in ids):
            return b"".join(spellings[id] for id in ids).decode()
    except (IndexError, UnicodeDecodeError):
        pass
    raise UsageError(f"The ids {shown(list(ids))} spell no name with this tokenizer.")
