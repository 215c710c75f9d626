"""The numbers, strings and constants that satisfy several schemas at once."""

import math
from collections.abc import Hashable, Iterator
from decimal import Decimal
from typing import Any

from labkit.decode.schema.keywords import TYPES, Schema
from labkit.decode.schema.terms import Literal, Number, Term, Text, spelled

#: What stands for "above 0". The smallest float would cost 324 states.
NEAREST_TO_ZERO = 1e-30
_TYPE_OF = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string"}


def kinds(schemas: list[Schema]) -> frozenset[str]:
    return TYPES.intersection(*(schema["type"] for schema in schemas if "type" in schema))


def counts(schemas: list[Schema], what: str) -> tuple[int, int | None]:
    """The range that minLength and maxLength leave, or minItems and maxItems."""
    most = min((schema[f"max{what}"] for schema in schemas if f"max{what}" in schema), default=None)
    return max((schema.get(f"min{what}", 0) for schema in schemas), default=0), most


def scalars(schemas: list[Schema]) -> Iterator[Term]:
    allowed = kinds(schemas)
    if "null" in allowed:
        yield Literal(b"null")
    if "boolean" in allowed:
        yield from (Literal(b"true"), Literal(b"false"))
    if "integer" in allowed:
        whole = "number" not in allowed
        low, high = _edge(schemas, "minimum", whole, 1), _edge(schemas, "maximum", whole, -1)
        if low is None or high is None or low <= high:
            yield Number(whole, low, high)
    if "string" in allowed:
        fewest, most = counts(schemas, "Length")
        if most is None or fewest <= most:
            yield Literal(b'""') if most == 0 else Text(fewest, most)


def constant(value: Any, schemas: list[Schema]) -> Literal | None:
    """One scalar of an enum, if the other keywords allow it."""
    if type(value) is float and not math.isfinite(value):
        return None
    kind = "integer" if type(value) is float and value.is_integer() else _TYPE_OF[type(value)]
    fits = kind in kinds(schemas)
    if kind == "string":
        fewest, most = counts(schemas, "Length")
        fits &= fewest <= len(value) and (most is None or len(value) <= most)
    for s in schemas if kind in ("integer", "number") else ():
        fits &= s.get("minimum", value) <= value <= s.get("maximum", value)
        fits &= s.get("exclusiveMinimum", -math.inf) < value < s.get("exclusiveMaximum", math.inf)
    return Literal(spelled(value)) if fits else None


def identity(value: Any) -> Hashable:
    """Equal for values that JSON calls equal: 1 is 1.0, and is not true."""
    if isinstance(value, dict):
        return frozenset((key, identity(inner)) for key, inner in value.items())
    return ("list", *map(identity, value)) if isinstance(value, list) else (type(value) is bool, value)


def _edge(schemas: list[Schema], keyword: str, whole: bool, inwards: int) -> Decimal | None:
    """The outermost number that is still within bounds once it has been parsed."""
    edges = []
    for key, strict in ((keyword, False), (f"exclusive{keyword.title()}", True)):
        for bound in (inwards * schema[key] for schema in schemas if key in schema):
            edges.append(_at_least(bound, strict, whole))
    return None if not edges else max(edges) if inwards > 0 else max(edges).copy_negate()


def _at_least(bound: float, strict: bool, whole: bool) -> Decimal:
    if whole:
        return Decimal(math.floor(bound) + 1 if strict else math.ceil(bound))
    nearest = float(bound)
    if nearest < bound or (strict and nearest == bound):
        nearest = math.nextafter(nearest, math.inf) if nearest else NEAREST_TO_ZERO
    if math.isinf(nearest):
        return Decimal(int(bound) + 1)
    # A large float's shortest spelling can lie below it, and without a point it is parsed exactly.
    return Decimal(int(nearest) if nearest.is_integer() else repr(nearest))
