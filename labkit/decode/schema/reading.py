"""A tool's schema as a term. The term may leave out valid values, and holds no invalid one."""

import json
from collections.abc import Iterable, Iterator
from itertools import combinations, pairwise
from typing import Any
from urllib.parse import unquote

from labkit.decode.inputs.quoting import shown
from labkit.decode.schema.keywords import Schema, normal
from labkit.decode.schema.scalars import constant, counts, identity, kinds, scalars
from labkit.decode.schema.terms import Array, Literal, Object, Term, anything, either, options_of, size
from labkit.errors import UsageError

MAX_VISITS = 200_000
_MOST_UNROLLED = 40_000  # states that one maxItems may cost
_MOST_COMPARED = 32  # branches of a oneOf, which are compared in pairs
_OBJECT, _ARRAY = {"type": {"object"}}, {"type": {"array"}}

#: The targets of the references that led here, with a 0 for each step into an array or an object.
Trail = tuple[int, ...]


class TooLarge(UsageError):
    def __init__(self, limit: str) -> None:
        super().__init__(f"past the limit of {limit}. Lower its item counts, its branches or the depth.")


class Reading:
    """Each method takes a list of schemas that all hold at once, which is how allOf and $ref are read."""

    def __init__(self, root: Any, depth: int) -> None:
        self.unenforced: set[str] = set()
        #: The keys whose own schema nothing satisfies.
        self.impossible: dict[str, None] = {}
        self._root, self._depth, self._visits, self._cuts = root, depth, 0, 0
        # While branches are compared, a term must hold every valid value, and may hold more.
        self._comparing = False

    def arguments(self) -> Term:
        try:
            term = self._term([self._root], (), [_OBJECT], top=True)
        except RecursionError:
            raise TooLarge("nesting") from None
        if not term:
            cause = f", with recursion to a depth of {self._depth}" if self._cuts else ""
            cause += "".join(f"; no value suits {shown(key)}" for key in list(self.impossible)[:3])
            raise UsageError(f"no object satisfies its schema{cause}.")
        return term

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
            return None
        trail += tuple(targets)
        for at, schema in enumerate(schemas):
            if key := next((key for key in ("anyOf", "oneOf") if key in schema), ""):
                schemas[at] = {other: value for other, value in schema.items() if other != key}
                return self._branches(schema[key], key == "oneOf", trail, schemas, top)
        if any("enum" in schema or "const" in schema for schema in schemas):
            return either(self._constants(schemas, trail))
        if not schemas:
            return anything(self._depth)
        array = self._array(schemas, trail) if "array" in kinds(schemas) else None
        record = self._object(schemas, trail, top) if "object" in kinds(schemas) else None
        return either([*scalars(schemas), array, record])

    def _visit(self, count: int) -> None:
        self._visits += count
        if self._visits > MAX_VISITS:
            raise TooLarge(f"{MAX_VISITS:,} schemas, with its references and branches written out")

    def _parts(self, raw: Any, targets: dict[int, None]) -> Iterator[Schema]:
        self._visit(1)
        schema = normal(raw, self.unenforced)
        if isinstance(raw, dict) and "$id" in raw and raw is not self._root:
            self.unenforced.add("$id")  # it changes what the references below it mean
        reference, parts = schema.pop("$ref", None), schema.pop("allOf", ())
        yield schema
        if reference is not None and id(target := self._resolved(reference)) not in targets:
            targets[id(target)] = None
            yield from self._parts(target, targets)
        for part in parts:
            yield from self._parts(part, targets)

    def _resolved(self, reference: str) -> Any:
        if reference != "#" and not reference.startswith("#/"):
            self.unenforced.add("$ref")
            return True
        target = self._root
        for step in unquote(reference).split("/")[1:]:
            try:
                target = target[
                    int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")
                ]
            except (LookupError, TypeError, ValueError):
                raise UsageError(f"$ref {shown(reference)} points to nothing in its schema.") from None
        return target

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
        values = [identity(json.loads(option.spelling)) for option in options if isinstance(option, Literal)]
        if len(values) == len(options):
            return len(set(values)) == len(values)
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
                yield constant(value, rest)

    def _array(self, schemas: list[Schema], trail: Trail) -> Array | None:
        def item(at: int) -> "Term | None":
            raw = [[*s.get("prefixItems", ())[at : at + 1], s.get("items", True)][0] for s in schemas]
            return self._term(raw, (*trail, 0))

        fewest, most = counts(schemas, "Items")
        first: list[Term] = []
        listed = max(len(schema.get("prefixItems", ())) for schema in schemas)
        while (rest := item(len(first))) and len(first) < listed:
            first.append(rest)
        if not rest:
            most = len(first) if most is None else min(most, len(first))
        elif most is not None and fewest <= most and most * size(rest) > _MOST_UNROLLED:
            most = None
            self.unenforced.add("maxItems")
        return Array(tuple(first), rest, fewest, most) if most is None or fewest <= most else None

    def _object(self, schemas: list[Schema], trail: Trail, top: bool) -> Object | None:
        def value(key: str | None) -> "Term | None":
            raw = [s.get("properties", {}).get(key, s.get("additionalProperties", True)) for s in schemas]
            cuts, term = self._cuts, self._term(raw, (*trail, 0))
            # Branches often rule a key out on purpose, as does a schema of false.
            if (
                not term
                and key is not None
                and cuts == self._cuts
                and False not in raw
                and raw.count(True) == len(raw) - 1
            ):
                self.impossible[key] = None
            return term

        required = dict.fromkeys(key for schema in schemas for key in schema.get("required", ()))
        named = dict.fromkeys(key for schema in schemas for key in schema.get("properties", ()))
        values = {key: value(key) for key in named | required}
        if not all(values[key] for key in required):
            return None
        # JSON Schema allows further keys unless it is told not to. A tool means none unless it says so.
        closed = bool(named) or (top and any("properties" in schema for schema in schemas))
        is_open = not closed or any("additionalProperties" in schema for schema in schemas)
        listed = tuple((key, term, key in required) for key, term in values.items() if term)
        return Object(listed, value(None) if is_open else None, frozenset(values))


def _recursions(trail: Trail, target: int) -> int:
    """How deep it is. Definitions that refer to each other share one depth, or each would have all of it."""
    if target not in trail:
        return 0
    first = next(n for n, each in enumerate(trail) if each and (each == target or trail.count(each) > 1))
    return max(trail.count(target), sum(bool(each and not then) for each, then in pairwise(trail[first:])))
