"""A tool's schema as a term. It holds no value that is invalid, apart from the keywords in `unenforced`."""

from collections.abc import Iterable, Iterator
from itertools import combinations, pairwise
from typing import Any

from labkit.decode.inputs.quoting import shown
from labkit.decode.schema.keywords import Schema
from labkit.decode.schema.lexeme import ANY_TEXT, complement
from labkit.decode.schema.patterns import matches_every_line, matching
from labkit.decode.schema.scalars import constant, counts, identity, kinds, scalars
from labkit.decode.schema.standard import Standard
from labkit.decode.schema.terms import (
    Array,
    Constant,
    Object,
    Property,
    Term,
    anything,
    array_of,
    either,
    object_of,
    options_of,
)
from labkit.errors import UsageError

MAX_VISITS = 200_000
#: The largest maxItems, and count of properties, that is enforced. Each item or key takes a few states.
MOST_COUNTED = 2048
_MOST_COMPARED = 32  # branches of a oneOf, which are compared in pairs
_OBJECT = {"type": ["object"]}
_ARRAY = {"type": ["array"]}
_NOTHING = {"type": ()}
_LEFT_TO_PARSE = {
    *("not", "if", "contains", "uniqueItems", "unevaluatedItems"),
    *("propertyNames", "unevaluatedProperties", "dependentRequired", "dependentSchemas"),
}
#: An object with one of these may have keys that its `properties` do not list.
_NAME_FURTHER_KEYS = {
    *("additionalProperties", "patternProperties", "propertyNames"),
    *("then", "else", "dependentRequired", "dependentSchemas"),
}

#: The targets of the references that led here, with a 0 for each step into an array or an object.
Trail = tuple[int, ...]


class TooLarge(UsageError):
    def __init__(self, limit: str) -> None:
        super().__init__(f"past the limit of {limit}. Lower its item counts, its branches or the depth.")


class Reading:
    """Each method takes a list of schemas that all hold at once, which is how allOf and $ref are read."""

    def __init__(self, standard: Standard, depth: int) -> None:
        self.unenforced = set(standard.unenforced)
        #: The keys whose own schema nothing satisfies.
        self.impossible: dict[str, None] = {}
        #: Whether the depth leaves out some valid value.
        self.is_cut = False
        self._standard, self._depth = standard, depth
        self._visits = self._cuts = 0
        self._read: dict[tuple[object, ...], tuple[Term | None, int, object]] = {}
        # While branches are compared, a term must hold every valid value, and may hold more.
        self._comparing = False

    def arguments(self) -> Term:
        term = self._term([self._standard.schema], (), [_OBJECT], top=True)
        if not term:
            cause = f", with recursion to a depth of {self._depth}" if self._cuts else ""
            cause += "".join(f"; no value suits {shown(key)}" for key in list(self.impossible)[:3])
            raise UsageError(f"no object satisfies its schema{cause}.")
        return term

    def _inner(self, raw: list[Any], trail: Trail) -> "Term | None":
        """Reads an item or a property once for all the ways that lead to it."""
        key = tuple(map(id, raw)), trail, self._comparing
        if key in self._read:
            self._cuts += self._read[key][1]
        else:
            cuts = self._cuts
            term = self._term(raw, (*trail, 0))
            self._read[key] = (
                term,
                min(self._cuts - cuts, 1),
                raw,
            )  # `raw` is kept so that its ids stay its own
        return self._read[key][0]

    def _term(
        self, raw: Iterable[Any], trail: Trail, known: Iterable[Schema] = (), top: bool = False
    ) -> "Term | None":
        targets: dict[int, None] = {}
        schemas = [*known, *(part for schema in raw for part in self._parts(schema, targets) if part)]
        self._visit(1 + len(schemas))
        if not kinds(schemas):
            return None
        if self._comparing and any(target in trail for target in targets):
            return anything(self._depth)
        if any(_recursions(trail, target) >= self._depth for target in targets):
            self._cuts += 1
            self.is_cut = True
            return None
        trail += tuple(targets)
        for at, schema in enumerate(schemas):
            if key := next((key for key in ("anyOf", "oneOf") if key in schema), ""):
                schemas[at] = {other: value for other, value in schema.items() if other != key}
                return self._branches(schema[key], key == "oneOf", trail, schemas, top)
        if any("enum" in schema or "const" in schema for schema in schemas):
            return either(self._constants(schemas, trail))
        if not schemas:
            self.is_cut |= not self._comparing
            return anything(self._depth)
        array = self._array(schemas, trail) if "array" in kinds(schemas) else None
        record = self._object(schemas, trail, top) if "object" in kinds(schemas) else None
        return either([*scalars(schemas, self.unenforced), array, record])

    def _visit(self, count: int) -> None:
        self._visits += count
        if self._visits > MAX_VISITS:
            raise TooLarge(f"{MAX_VISITS:,} schemas, with its references and branches written out")

    def _parts(self, raw: Schema | bool, targets: dict[int, None]) -> Iterator[Schema]:
        self._visit(1)
        if isinstance(raw, bool):
            yield {} if raw else _NOTHING
            return
        self.unenforced |= _LEFT_TO_PARSE & raw.keys()
        yield {key: value for key, value in raw.items() if key not in ("$ref", "$defs", "allOf")}
        if "$ref" in raw and (target := self._standard.target(raw["$ref"])) is None:
            self.unenforced.add("$ref")
        elif "$ref" in raw and id(target) not in targets:
            if isinstance(target, dict):  # true and false cannot recur
                targets[id(target)] = None
            yield from self._parts(target, targets)
        for part in raw.get("allOf", ()):
            yield from self._parts(part, targets)

    def _branches(
        self, raw: list[Any], only_one: bool, trail: Trail, known: list[Schema], top: bool
    ) -> "Term | None":
        if only_one and not self._comparing:
            self._comparing = True
            if not self._disjoint(raw, trail, known):
                self.unenforced.add("oneOf")
            self._comparing = False
        return either(self._term([branch], trail, known, top) for branch in raw)

    def _disjoint(self, raw: list[Any], trail: Trail, known: list[Schema]) -> bool:
        options = [option for branch in raw for option in options_of(self._term([branch], trail, known))]
        if all(isinstance(option, Constant) for option in options):
            return len(set(options)) == len(options)
        pairs = combinations(raw, 2)
        return len(raw) <= _MOST_COMPARED and not any(self._term(pair, trail, known) for pair in pairs)

    def _constants(self, schemas: list[Schema], trail: Trail) -> Iterator["Term | None"]:
        """An array or an object becomes a schema of its own, to be met together with the others."""
        lists = [s["enum"] for s in schemas if "enum" in s] + [[s["const"]] for s in schemas if "const" in s]
        self._visit(sum(map(len, lists)))
        others = [set(map(identity, values)) for values in lists[1:]]
        rest = [{key: value for key, value in s.items() if key not in ("enum", "const")} for s in schemas]
        for value in lists[0]:
            if not all(identity(value) in other for other in others):
                continue
            if isinstance(value, list):
                exact = {"prefixItems": [{"const": item} for item in value], "minItems": len(value)}
                yield self._term([], trail, [_ARRAY | exact | {"items": False}, *rest])
            elif isinstance(value, dict):
                exact = {"properties": {key: {"const": value[key]} for key in value}, "required": [*value]}
                yield self._term([], trail, [_OBJECT | exact | {"additionalProperties": False}, *rest])
            else:
                yield constant(value, rest, self.unenforced)

    def _array(self, schemas: list[Schema], trail: Trail) -> Array | None:
        def item(at: int) -> "Term | None":
            raw = [[*s.get("prefixItems", ())[at : at + 1], s.get("items", True)][0] for s in schemas]
            return self._inner(raw, trail)

        fewest, most = counts(schemas, "Items")
        first: list[Term] = []
        listed = max(len(schema.get("prefixItems", ())) for schema in schemas)
        while (rest := item(len(first))) and len(first) < listed:
            first.append(rest)
        if not rest:
            most = len(first) if most is None else min(most, len(first))
        elif most is not None and most >= fewest and most > MOST_COUNTED:
            most = None
            self.unenforced.add("maxItems")
        return array_of(tuple(first), rest, fewest, most) if most is None or fewest <= most else None

    def _object(self, schemas: list[Schema], trail: Trail, top: bool) -> Object | None:
        required = dict.fromkeys(key for schema in schemas for key in schema.get("required", ()))
        named = dict.fromkeys(key for schema in schemas for key in schema.get("properties", ()))
        listed = [
            Property(key, self._value(schemas, key, trail), key in required) for key in named | required
        ]
        if any(each.required and not each.value for each in listed):
            return None
        fewest, most = counts(schemas, "Properties")
        fewest = max(fewest - len(required), 0)
        most = None if most is None else most - len(required)
        if most is not None and most < fewest:
            return None
        optional = sum(bool(each.value) for each in listed) - len(required)

        # JSON Schema allows further keys unless it is told not to. A tool means none unless it says so.
        closed = bool(named) or (top and any("properties" in schema for schema in schemas))
        says_so = fewest > optional or any(_NAME_FURTHER_KEYS & schema.keys() for schema in schemas)
        other = None
        if says_so or not closed:
            other = self._inner([part for schema in schemas for part in self._for_other_keys(schema)], trail)
        if not other and fewest > optional:
            return None
        if most is not None and not other and most >= optional:
            most = None
        elif most is not None and most > MOST_COUNTED:
            most = None
            self.unenforced.add("maxProperties")
        return object_of(tuple(listed), other, fewest, most)

    def _value(self, schemas: list[Schema], key: str, trail: Trail) -> "Term | None":
        raw = [part for schema in schemas for part in self._for_key(schema, key)]
        cuts = self._cuts
        term = self._inner(raw, trail) if ANY_TEXT.matches(key) else None
        # Branches often rule a key out on purpose, as does a schema of false.
        has_one_schema = False not in raw and raw.count(True) == len(raw) - 1
        if not term and cuts == self._cuts and has_one_schema:
            self.impossible[key] = None
        return term

    def _for_key(self, schema: Schema, key: str) -> list[Any]:
        found = [schema["properties"][key]] if key in schema.get("properties", ()) else []
        for pattern, inner in schema.get("patternProperties", {}).items():
            self._visit(1)
            lexeme, exact = matching(pattern)
            if not exact:
                self.unenforced.add("patternProperties")
            if lexeme.matches(key):
                found.append(inner if exact else True)
        return found or [schema.get("additionalProperties", True)]

    def _for_other_keys(self, schema: Schema) -> list[Any]:
        """All further keys get one kind of value, so only a pattern that takes them all can be held."""
        by_pattern = schema.get("patternProperties", {})
        otherwise = schema.get("additionalProperties", True)
        if not by_pattern:
            return [otherwise]
        catching_all = [pattern for pattern in by_pattern if matches_every_line(pattern)]
        lets_line_ends_by = all(complement(matching(pattern).lexeme) for pattern in catching_all)
        if len(catching_all) < len(by_pattern) or (lets_line_ends_by and otherwise is not True):
            self.unenforced.add("patternProperties")
        return [by_pattern[pattern] for pattern in catching_all] or [
            {"anyOf": [*by_pattern.values(), otherwise]}
        ]


def _recursions(trail: Trail, target: int) -> int:
    """How deep it is. Definitions that refer to each other share one depth, or each would have all of it."""
    if target not in trail:
        return 0
    first = next(n for n, each in enumerate(trail) if each and (each == target or trail.count(each) > 1))
    return max(trail.count(target), sum(bool(each and not then) for each, then in pairwise(trail[first:])))
