"""A tool list with its schemas, where `reader` alone gives only its names."""

import json
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from labkit.decode.inputs.quoting import shown
from labkit.decode.schema.keywords import KEYWORDS, is_geminis_reference
from labkit.decode.toollist.json_shapes import Found
from labkit.decode.toollist.reader import read_tool_list, tool_list
from labkit.errors import UsageError

_SCHEMA_KEYS = ("parameters", "inputschema", "parametersjsonschema")
_ABOUT_A_FUNCTION = {"name", "description", "type", "strict", "title", "annotations"}
_FUNCTION_PLACE = re.compile(r"\.function(s|_?[dD]eclarations)?(\[\d+\])?$")
_NO_ARGUMENTS = {"type": "object", "additionalProperties": False}


@dataclass(frozen=True)
class Definitions:
    schemas: dict[str, list[Any]]  # each name's distinct ones, which may be none
    functions: list[dict[str, Any]]  # as chat templates take them
    warnings: tuple[str, ...]


def read_definitions(source: Any, spellings: Sequence[bytes]) -> Definitions:
    """Reads tools from a file or a JSON value. `spellings` turn a list of token ids into a name."""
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
    schemas = [_schema_in(name, definition) for name, definition, _ in found]
    has_schemas = any(schema is not None for schema in schemas)
    take_nothing = []
    for (name, definition, place), schema in zip(found, schemas, strict=True):
        name = name if name in variants else unicodedata.normalize("NFC", name)
        if not variants[name] and isinstance(definition.get("description"), str):
            functions[name]["description"] = definition["description"]
        if schema is not None:
            variants[name].setdefault(json.dumps(schema), schema)
            functions[name].setdefault("parameters", schema)
        elif _omits_parameters(definition, place, has_schemas):
            take_nothing.append(name)
    for name in take_nothing:
        variants[name] = variants[name] or {"": _NO_ARGUMENTS}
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


def _omits_parameters(definition: Mapping[str, Any], place: str, has_schemas: bool) -> bool:
    """Tells whether a missing schema means no arguments. For a bare name it means nothing."""
    given = {key for key, value in definition.items() if value is not None}
    is_function = definition.get("type") == "function" or _FUNCTION_PLACE.search(place)
    is_definition = is_function or "description" in given or has_schemas
    return bool(is_definition) and given <= _ABOUT_A_FUNCTION and definition.get("type") in ("function", None)


def _is_flat(schema: dict[str, Any]) -> bool:
    """Tells whether the arguments stand straight under "parameters". One may be named like a keyword."""
    has_properties = schema.keys() & {"properties", "additionalProperties", "patternProperties"}
    if not schema or has_properties or is_geminis_reference(schema):
        return False
    return not KEYWORDS & schema.keys() or all(isinstance(value, dict) for value in schema.values())


def _spelled(ids: Sequence[int], spellings: Sequence[bytes]) -> str:
    try:
        if all(spellings[id] for id in ids):
            return b"".join(spellings[id] for id in ids).decode()
    except (IndexError, UnicodeDecodeError):
        pass
    raise UsageError(f"The ids {shown(list(ids))} spell no name with this tokenizer.")
