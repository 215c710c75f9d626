"""Sets of JSON values, in the few forms that an automaton is built from. None stands for the empty set."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple, TypeAlias

from labkit.decode.schema.lexeme import ANY_TEXT, Lexeme
from labkit.decode.schema.numbers import numbers

Term: TypeAlias = "Constant | Text | Number | Array | Object | Either"


@dataclass(frozen=True)
class Constant:
    value: str | int | float | bool | None
    is_boolean: bool = False  # since Python calls True equal to 1


@dataclass(frozen=True)
class Text:
    lexeme: Lexeme = ANY_TEXT
    fewest: int = 0  # characters; only where the lexeme is ANY_TEXT
    most: int | None = None

    def holds(self, text: str) -> bool:
        short_enough = self.most is None or len(text) <= self.most
        return short_enough and self.fewest <= len(text) and self.lexeme.matches(text)


@dataclass(frozen=True)
class Number:
    lexeme: Lexeme


class Property(NamedTuple):
    key: str
    value: "Term | None"  # None where the key may not be written
    required: bool


# These three compare by identity, since hashing a whole tree at each of its levels is quadratic.
@dataclass(frozen=True, eq=False)
class Array:
    first: tuple[Term, ...]
    rest: "Term | None"
    fewest: int = 0
    most: int | None = None


@dataclass(frozen=True, eq=False)
class Object:
    listed: tuple[Property, ...]
    other: "Term | None" = None  # the value of any further key
    fewest_optional: int = 0  # keys beside the required ones
    most_optional: int | None = None


@dataclass(frozen=True, eq=False)
class Either:
    options: tuple[Term, ...]


# Equal parts give the same term, so that one automaton serves every place where it stands.
array_of = lru_cache(maxsize=2**14)(Array)
object_of = lru_cache(maxsize=2**14)(Object)
_one_of = lru_cache(maxsize=2**14)(Either)

NULL = Constant(None)
TRUE = Constant(True, is_boolean=True)
FALSE = Constant(False, is_boolean=True)


def options_of(term: "Term | None") -> tuple[Term, ...]:
    if isinstance(term, Either):
        return term.options
    return (term,) if term else ()


def either(terms: Iterable["Term | None"]) -> "Term | None":
    options = tuple(dict.fromkeys(option for term in terms for option in options_of(term)))
    if len(options) > 1:
        return _one_of(options)
    return options[0] if options else None


@cache
def anything(depth: int) -> Term:
    """Any value with at most `depth` levels of arrays and objects."""
    scalars = NULL, TRUE, FALSE, Number(numbers(None, None, 0)), Text()
    containers = (Array((), anything(depth - 1)), Object((), anything(depth - 1))) if depth else ()
    return Either((*scalars, *containers))
