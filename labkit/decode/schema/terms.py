"""Sets of JSON values, in the few forms that an automaton is built from. None stands for the empty set."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any, TypeAlias

Term: TypeAlias = "Literal | Text | Number | Array | Object | Either"


@dataclass(frozen=True)
class Literal:
    spelling: bytes


@dataclass(frozen=True)
class Text:
    fewest: int = 0  # characters
    most: int | None = None


@dataclass(frozen=True)
class Number:
    whole: bool
    low: Decimal | None = None  # both are included
    high: Decimal | None = None


# These three compare by identity, since hashing a whole tree at each of its levels is quadratic.
@dataclass(frozen=True, eq=False)
class Array:
    first: tuple[Term, ...]
    rest: "Term | None"
    fewest: int = 0
    most: int | None = None


@dataclass(frozen=True, eq=False)
class Object:
    listed: tuple[tuple[str, Term, bool], ...]  # the key, its value, and whether it is required
    other: "Term | None" = None  # the value of any further key
    taken: frozenset[str] = frozenset()  # what such a key may not be


@dataclass(frozen=True, eq=False)
class Either:
    options: tuple[Term, ...]


def spelled(value: Any) -> bytes:
    """A lone surrogate has no UTF-8, so it keeps its escape."""
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")


def options_of(term: "Term | None") -> tuple[Term, ...]:
    return term.options if isinstance(term, Either) else (term,) if term else ()


def either(terms: Iterable["Term | None"]) -> "Term | None":
    options = tuple(dict.fromkeys(option for term in terms for option in options_of(term)))
    return Either(options) if len(options) > 1 else options[0] if options else None


@cache
def anything(depth: int) -> Term:
    """Any value with at most `depth` levels of arrays and objects."""
    scalars = Literal(b"null"), Literal(b"true"), Literal(b"false"), Number(whole=False), Text()
    containers = (Array((), anything(depth - 1)), Object((), anything(depth - 1))) if depth else ()
    return Either((*scalars, *containers))


@lru_cache(maxsize=4096)
def size(term: "Term | None") -> int:
    """Roughly its states."""
    match term:
        case Array(first, rest, fewest, most):
            return sum(map(size, first)) + (max(fewest, 1) if most is None else most) * (size(rest) + 2)
        case Object(listed, other):
            return sum(len(key) + 6 + size(inner) for key, inner, _ in listed) + (
                size(other) + 24 if other else 2
            )
        case Either(options):
            return sum(map(size, options))
        case Literal(spelling):
            return len(spelling)
    return 20 if term else 0
