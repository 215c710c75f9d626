"""The nodes that read an object, for several terms at once.

Keys come in any order. The keys that may still come are bits on the stack, so their orders take no nodes.
"""

from collections.abc import Iterator
from functools import reduce
from itertools import dropwhile, islice
from operator import and_, or_
from typing import NamedTuple

from labkit.decode.grammar.builder import MAX_HINTS, Builder, Hint, Hints, States, closing_hints, gap
from labkit.decode.grammar.keys import OTHER, KeyTrie, check_bare, key_hint
from labkit.decode.grammar.machine import Machine, MachineFor, Outcome, Owned, before_value, joined, returning
from labkit.decode.grammar.nodes import STACK_WORDS, Call, IfLeft, Keys, Open, Strike
from labkit.decode.grammar.scalars import as_written
from labkit.decode.grammar.styles import Style
from labkit.decode.schema.lexeme import ANY_TEXT, NOWHERE
from labkit.decode.schema.reading import TooLarge
from labkit.decode.schema.terms import Object, Term

#: The options that the members so far have met, each with its count of optional keys where that matters.
_Alive = tuple[tuple[int, int], ...]
#: The same after one more key, each with the term that its value must meet.
_Takers = tuple[tuple[int, int, Term], ...]


class _Option(NamedTuple):
    """Its keys are numbers here, and its sets of keys are masks."""

    term: Object
    owners: Outcome
    values: dict[int, "Term | None"]
    allowed: int
    required: int

    def keys_after(self, optional: int) -> int:
        return self.required if optional == self.term.most_optional else self.allowed


class Objects:
    """With `bare`, the members are a Python call's keyword arguments."""

    def __init__(
        self,
        builder: Builder,
        style: Style,
        machine_for: MachineFor,
        options: Owned[Object],
        bare: bool = False,
    ) -> None:
        self._builder = builder
        self._style = style
        self._machine_for = machine_for
        self._bare = bare
        listed = [each for term, _ in options for each in term.listed if ANY_TEXT.matches(each.key)]
        builder.spend(len(listed) // 4)
        # A model most likely writes the required keys first, in the schema's order.
        self._keys = list(
            dict.fromkeys(each.key for each in sorted(listed, key=lambda each: not each.required))
        )
        self._words = len(self._keys) // 32 + 1
        if self._words >= STACK_WORDS:
            raise TooLarge(f"{32 * (STACK_WORDS - 1) - 1:,} keys in one object")
        for key in self._keys if bare else ():
            check_bare(key)
        self._all = 2 ** (len(self._keys) + 1) - 1
        numbers = {key: number for number, key in enumerate(self._keys, 1)}
        self._options = [self._option(term, owners, numbers) for term, owners in options]
        self._is_open = any(term.other for term, _ in options)
        self._trie = KeyTrie(builder, self._keys, self._is_open, bare).start
        self._states = States(builder, self._build)
        self._members: dict[_Takers, int] = {}
        self._outcomes: dict[Outcome, None] = {}
        self._stack = 1  # for reading a key

    def machine(self) -> Machine:
        """Builds what follows the opening bracket."""
        alive = tuple((option, 0) for option in range(len(self._options)))
        keys = self._keys_of(alive)
        close = self._closing(alive)
        first = self._before_key(alive, self._key(alive), close, "")
        start = self._builder.add(Open(self._words, self._striking_all_but(keys, first)))
        self._states.finish()
        initials = {"" if n == OTHER else as_written(self._keys[n - 1][:1]): None for n in _numbers(keys)}
        openings = ['{"' + initial for initial in initials]
        if any(not option.required for option in self._options):
            openings.append("{}")
        return Machine(start, tuple(self._outcomes), tuple(openings), self._words + self._stack)

    def _option(self, term: Object, owners: Outcome, numbers: dict[str, int]) -> _Option:
        listed = [each for each in term.listed if each.key in numbers]
        values = {numbers[each.key]: each.value for each in listed}
        forbidden = sum(1 << key for key, value in values.items() if not value)
        known = self._all if term.other else sum(1 << key for key in values)
        required = sum(1 << numbers[each.key] for each in listed if each.required)
        return _Option(term, owners, values, known & ~forbidden, required)

    def _build(self, alive: _Alive, number: int) -> None:
        """Builds what follows a member."""
        close = self._closing(alive)
        key = self._key(alive)
        if self._style.python:  # which allows a comma after the last member
            comma = self._before_key(alive, key, close, " ")
        elif key == NOWHERE:
            comma = NOWHERE
        else:
            comma = self._builder.add(
                IfLeft(Keys(self._keys_of(alive)), self._before_key(alive, key, NOWHERE, " "))
            )
        node = gap({",": comma, ")" if self._bare else "}": close})
        self._builder.put(number, node, Hints(closing_hints(self._style.closers), True))

    def _before_key(self, alive: _Alive, key: int, close: int, space: str) -> int:
        keys = self._keys_of(alive)
        bracket = ")" if self._bare else "}"
        if self._bare:
            node = gap({bracket: close}, key)
        else:
            node = gap(dict.fromkeys(self._style.quotes, key) | {bracket: close})
        before = space if self._bare else space + '"'
        listed = islice(_numbers(keys & ~(1 << OTHER)), MAX_HINTS + 1)
        hints = [key_hint(self._keys[n - 1], Keys(1 << n), self._bare, before) for n in listed]
        if keys & 1 << OTHER:
            hints.append(Hint(before, Keys(1 << OTHER)))
        if close != NOWHERE:
            hints += [Hint(closer) for closer in self._style.closers if closer.startswith(bracket)]
        return self._builder.add(node, Hints(tuple(hints), complete=True))

    def _key(self, alive: _Alive) -> int:
        """Builds the call that reads a key, and the member that each key leads to."""
        if not (keys := self._keys_of(alive)):
            return NOWHERE
        listing: dict[int, list[tuple[int, int]]] = {}
        for option, optional in alive:
            for key in self._options[option].values:
                listing.setdefault(key, []).append((option, optional))
        opened = [(option, optional) for option, optional in alive if self._options[option].term.other]
        self._builder.spend((sum(map(len, listing.values())) + len(listing) * len(opened)) // 8)
        targets = {
            key: self._member(key, sorted({*listing[key], *opened})) for key in listing if keys >> key & 1
        }
        other = self._member(OTHER, opened) if keys & 1 << OTHER else NOWHERE
        call = self._builder.add(Call(self._trie, self._builder.switch(targets, other, len(self._keys) + 1)))
        return self._builder.add(IfLeft(Keys(keys), call))

    def _member(self, key: int, candidates: list[tuple[int, int]]) -> int:
        found = []
        for number, optional in candidates:
            option = self._options[number]
            value = option.values.get(key, option.term.other)
            if value and option.keys_after(optional) >> key & 1:
                most_counted = max(option.term.fewest_optional, option.term.most_optional or 0)
                is_optional = not option.required >> key & 1
                found.append((number, min(optional + is_optional, most_counted), value))
        if (takers := tuple(found)) not in self._members:
            self._members[takers] = self._colon_and_value(takers)
        return self._members[takers]

    def _colon_and_value(self, takers: _Takers) -> int:
        by_term: dict[Term, list[tuple[int, int]]] = {}
        for option, optional, term in takers:
            by_term.setdefault(term, []).append((option, optional))
        groups = list(by_term.values())

        def after(met: Outcome) -> int:
            alive = tuple(sorted(each for term in met for each in groups[term]))
            self._builder.spend(len(alive) // 16)
            return self._striking_all_but(self._keys_of(alive), self._states.number(alive))

        machine = self._machine_for(tuple(by_term))
        self._stack = max(self._stack, 1 + machine.stack)
        colon, space = ("=", "") if self._bare else (":", " ")
        value = before_value(self._builder, machine, after, space)
        return self._builder.add(gap({colon: value}), Hints.of([colon + space], True))

    def _closing(self, alive: _Alive) -> int:
        """Builds the tests of which options have all their required keys."""
        # A key that has come was allowed by every option that is still alive.
        may_have_come = reduce(and_, (self._options[option].allowed for option, _ in alive))
        by_required: dict[int, Outcome] = {}
        for number, optional in alive:
            option = self._options[number]
            if optional >= option.term.fewest_optional and not option.required & ~may_have_come:
                by_required[option.required] = joined(by_required.get(option.required, ()), option.owners)
        return self._tested(tuple(by_required.items()), (), {})

    def _tested(self, tests: tuple[tuple[int, Outcome], ...], met: Outcome, made: dict[object, int]) -> int:
        """Each test is some required keys, and the terms that are met once those have all come."""
        tests = tuple(dropwhile(lambda test: set(test[1]) <= set(met), tests))
        if not tests:
            return self._returning(met)
        if (key := (len(tests), met)) not in made:
            self._builder.spend(1 + (len(met) + len(tests)) // 16)
            required, owners = tests[0]
            made[key] = self._tested(tests[1:], joined(met, owners), made)
            if required:
                lacking = self._tested(tests[1:], met, made)
                made[key] = self._builder.add(IfLeft(Keys(required), lacking, made[key]))
        return made[key]

    def _returning(self, outcome: Outcome) -> int:
        if not outcome:
            return NOWHERE
        self._outcomes[outcome] = None
        return returning(self._builder, outcome, self._words)

    def _keys_of(self, alive: _Alive) -> int:
        return reduce(or_, (self._options[option].keys_after(optional) for option, optional in alive))

    def _striking_all_but(self, keys: int, then: int) -> int:
        # With no open option, the trie never asks for the bit of other keys.
        others = self._all & ~keys if self._is_open else self._all & ~keys & ~(1 << OTHER)
        return self._builder.add(Strike(Keys(others), then)) if others else then


def _numbers(keys: int) -> Iterator[int]:
    while keys:
        yield (keys & -keys).bit_length() - 1
        keys &= keys - 1
