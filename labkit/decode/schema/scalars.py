"""The numbers, strings and constants that satisfy several schemas at once."""

import math
from collections.abc import Hashable, Iterator
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache, reduce
from typing import Any

from labkit.decode.schema.formats import FORMATS, LONGEST
from labkit.decode.schema.keywords import TYPES, Schema
from labkit.decode.schema.lexeme import ANY_TEXT, Lexeme, TooComplex, at_least, intersection
from labkit.decode.schema.numbers import numbers
from labkit.decode.schema.patterns import matching
from labkit.decode.schema.terms import FALSE, NULL, TRUE, Constant, Number, Term, Text
from labkit.errors import UsageError

MAX_STRING = 2**31
_MAX_STEP = 10**9
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_TYPE_OF = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string"}


def kinds(schemas: list[Schema]) -> frozenset[str]:
    return TYPES.intersection(*(schema["type"] for schema in schemas if "type" in schema))


def counts(schemas: list[Schema], what: str) -> tuple[int, int | None]:
    """Gives the range that minLength and maxLength leave, or those of Items or Properties."""
    most = min((schema[f"max{what}"] for schema in schemas if f"max{what}" in schema), default=None)
    return max((schema.get(f"min{what}", 0) for schema in schemas), default=0), most


def scalars(schemas: list[Schema], unenforced: set[str]) -> Iterator["Term | None"]:
    allowed = kinds(schemas)
    if "null" in allowed:
        yield NULL
    if "boolean" in allowed:
        yield from (TRUE, FALSE)
    if "integer" in allowed:
        yield _number(schemas, "number" not in allowed, unenforced)
    if "string" in allowed:
        yield _text(schemas, unenforced)


def constant(value: Any, schemas: list[Schema], unenforced: set[str]) -> Constant | None:
    """Gives one scalar of an enum, if the other keywords allow it."""
    if type(value) is float and not math.isfinite(value):
        return None
    kind = "integer" if type(value) is float and value.is_integer() else _TYPE_OF[type(value)]
    fits = kind in kinds(schemas)
    if kind == "string":
        text = _text(schemas, unenforced)
        fits &= text is not None and text.holds(value)
    for s in schemas if kind in ("integer", "number") else ():
        fits &= s.get("minimum", value) <= value <= s.get("maximum", value)
        fits &= s.get("exclusiveMinimum", -math.inf) < value < s.get("exclusiveMaximum", math.inf)
        fits &= "multipleOf" not in s or is_multiple(value, s["multipleOf"])
    return Constant(value, kind == "boolean") if fits else None


def identity(value: Any) -> Hashable:
    """Equal for values that JSON calls equal: 1 is 1.0, and is not true."""
    if isinstance(value, dict):
        return frozenset((key, identity(inner)) for key, inner in value.items())
    return ("list", *map(identity, value)) if isinstance(value, list) else (type(value) is bool, value)


def is_multiple(value: float, step: float) -> bool:
    """Divides them as they are written, since in binary 0.07 is no multiple of 0.01."""
    return Fraction(repr(value)) % Fraction(repr(step)) == 0


def _text(schemas: list[Schema], unenforced: set[str]) -> Text | None:
    fewest, most = counts(schemas, "Length")
    if fewest > MAX_STRING:
        raise UsageError(f"minLength is past the limit of {MAX_STRING:,}.")
    patterns = {schema["pattern"]: "pattern" for schema in schemas if "pattern" in schema}
    for name in (schema["format"] for schema in schemas if "format" in schema):
        if name in FORMATS:
            patterns[FORMATS[name]] = "format"
        elif name != "enum":  # Gemini's mark on an enum
            unenforced.add("format")
        if name in LONGEST and (most is None or LONGEST[name] < most):
            most = LONGEST[name]
    if most is not None and most > MAX_STRING:  # no context is that long
        most = None
    unenforced.update(keyword for pattern, keyword in patterns.items() if not matching(pattern).exact)
    lexeme = _all_of(tuple(patterns), fewest)
    if lexeme is None:
        unenforced.update(patterns.values())
        lexeme = ANY_TEXT
    if not lexeme or (most is not None and most < max(fewest, lexeme.distances[0])):
        return None
    return Text(lexeme, fewest if lexeme is ANY_TEXT else 0, most)


@lru_cache(maxsize=1024)
def _all_of(patterns: tuple[str, ...], fewest: int) -> Lexeme | None:
    """Gives None where it would be too large. With no pattern, the least length is left to a counter."""
    lexemes = [matching(pattern).lexeme for pattern in patterns]
    try:
        lexeme = reduce(intersection, lexemes) if lexemes else ANY_TEXT
        if lexeme is not ANY_TEXT and lexeme and lexeme.distances[0] < fewest:
            return intersection(lexeme, at_least(fewest))
    except TooComplex:
        return None
    return lexeme


def _number(schemas: list[Schema], whole: bool, unenforced: set[str]) -> Number | None:
    steps = [Fraction(repr(schema["multipleOf"])) for schema in schemas if "multipleOf" in schema]
    whole |= any(step.denominator == 1 for step in steps)
    # A whole number is a multiple of p/q just if it is one of p.
    step = math.lcm(*(step.numerator for step in steps)) if whole else 0
    low = _edge(schemas, "minimum", whole, 1)
    high = _edge(schemas, "maximum", whole, -1)
    if low is not None and high is not None and low > high:
        return None
    if step > _MAX_STEP or (steps and not whole):
        unenforced.add("multipleOf")
        step = int(whole)
    for held in ((low, high, step), (low, high, int(whole)), (None, None, int(whole))):
        with suppress(TooComplex):
            lexeme = numbers(*held)
            break
    if held[2] != step:
        unenforced.add("multipleOf")
    if held[:2] != (low, high):
        unenforced.update(key for schema in schemas for key in _BOUNDS if key in schema)
    return Number(lexeme) if lexeme else None


def _edge(schemas: list[Schema], keyword: str, whole: bool, inwards: int) -> Decimal | None:
    """Gives the outermost number that is still within bounds once it has been parsed."""
    edges = []
    for key, strict in ((keyword, False), (f"exclusive{keyword.title()}", True)):
        for bound in (inwards * schema[key] for schema in schemas if key in schema):
            edges.append(_at_least(bound, strict, whole))
    if not edges:
        return None
    return max(edges) if inwards > 0 else max(edges).copy_negate()


def _at_least(bound: float, strict: bool, whole: bool) -> Decimal:
    if whole:
        return Decimal(math.floor(bound) + 1 if strict else math.ceil(bound))
    nearest = float(bound)
    if nearest < bound or (strict and nearest == bound):
        nearest = math.nextafter(nearest, math.inf)
    if math.isinf(nearest):
        return Decimal(int(bound) + 1)
    # A large float's shortest spelling can lie below it, and without a point it is parsed exactly.
    return Decimal(int(nearest) if nearest.is_integer() else repr(nearest))
