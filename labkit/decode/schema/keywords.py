"""One schema's own keywords, checked, with the dialects of tool lists brought to one form."""

import re
import sys
from typing import Any

from labkit.decode.inputs.quoting import shown
from labkit.errors import UsageError

Schema = dict[str, Any]

TYPES = frozenset({"null", "boolean", "integer", "number", "string", "array", "object"})
# A number may be an integer. The last four are BFCL's.
_TYPE_NAMES = {name: {name} for name in TYPES} | {"number": {"number", "integer"}}
_TYPE_NAMES |= {"dict": {"object"}, "float": {"number", "integer"}, "tuple": {"array"}, "any": set(TYPES)}
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_KINDS: dict[str, Any] = {
    **dict.fromkeys(("enum", "required", "allOf", "anyOf", "oneOf", "prefixItems"), list),
    **dict.fromkeys(("items", "additionalProperties"), dict | bool),
    **{"properties": dict, "$ref": str, "type": str | list},
}
_NOT_ENFORCED = {
    *("pattern", "format", "multipleOf", "not", "if", "contains", "uniqueItems", "unevaluatedItems"),
    *("patternProperties", "propertyNames", "minProperties", "maxProperties", "unevaluatedProperties"),
    *("dependencies", "dependentRequired", "dependentSchemas", "$dynamicRef", "$recursiveRef"),
}
_ENFORCED = {*_COUNTS, *_BOUNDS, *_KINDS, "const"}
KEYWORDS = _ENFORCED | _NOT_ENFORCED
# As Gemini's Python library writes them.
_SPELLED = {re.sub("(?=[A-Z])", "_", key).lower(): key for key in KEYWORDS}


def normal(schema: Any, unenforced: set[str]) -> Schema:
    """Only the keywords that are enforced, with `type` as a set. The others are added to `unenforced`."""
    if isinstance(schema, bool):
        return {} if schema else {"type": set()}
    if not isinstance(schema, dict):
        raise UsageError(f"a schema is an object, not {shown(schema)}.")
    # Exporters write null for a keyword that was not set.
    given: Schema = {
        _SPELLED.get(key) or key: value
        for key, value in schema.items()
        if value is not None or key == "const"
    }
    if given.get("uniqueItems") is False:
        del given["uniqueItems"]
    unenforced |= _NOT_ENFORCED & given.keys()
    _from_early_drafts(given, unenforced)
    kept = {key: _checked(key, value) for key, value in given.items() if key in _ENFORCED}
    if "patternProperties" in given:  # without it, nobody can tell which keys are additional
        kept.pop("additionalProperties", None)
    if "type" in kept:
        names = [kept["type"]] if isinstance(kept["type"], str) else kept["type"]
        kinds = [_TYPE_NAMES.get("null" if name is None else str(name).lower()) for name in names]
        unenforced |= {"type"} if None in kinds else set()
        kept["type"] = set().union(*(kind or TYPES for kind in kinds))
        if given.get("nullable") is True:
            kept["type"].add("null")
        if kept["type"] == TYPES:
            del kept["type"]
    return kept


def _from_early_drafts(given: Schema, unenforced: set[str]) -> None:
    if isinstance(given.get("items"), list):
        given["prefixItems"], given["items"] = given["items"], given.get("additionalItems", True)
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(given.get(exclusive), bool) and given.pop(exclusive) and bound in given:
            given[exclusive] = given.pop(bound)
    if isinstance(given.get("required"), bool) and given.pop("required"):
        unenforced.add("required")


def _checked(key: str, value: Any) -> Any:
    if key in _COUNTS and isinstance(value, str) and value.isdecimal() and len(value) < 20:
        value = int(value)  # as Gemini writes them
    if key in _COUNTS or key in _BOUNDS:
        finite = type(value) in (int, float) and abs(value) <= sys.float_info.max
        if not finite or (key in _COUNTS and (value < 0 or value % 1)):
            raise UsageError(f"{key} is {'a count' if key in _COUNTS else 'a number'}, not {shown(value)}.")
        return int(value) if key in _COUNTS else value
    if not isinstance(value, _KINDS.get(key, object)):
        raise UsageError(f"{key} cannot be {shown(value)}.")
    if key == "required" and not all(isinstance(name, str) for name in value):
        raise UsageError(f"required lists the names of properties, not {shown(value)}.")
    return value
