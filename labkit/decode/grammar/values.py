"""The machine for a value of any kind, which its first character hands to strings, arrays or objects."""

from collections.abc import Callable, Iterable
from typing import Any

from labkit.decode.grammar.arrays import Arrays
from labkit.decode.grammar.builder import MAX_HINTS, Builder, edges
from labkit.decode.grammar.machine import Machine, Outcome, Owned
from labkit.decode.grammar.nodes import STACK_WORDS, Read
from labkit.decode.grammar.objects import Objects
from labkit.decode.grammar.scalars import strings, unquoted
from labkit.decode.grammar.styles import Style
from labkit.decode.schema.lexeme import NOWHERE
from labkit.decode.schema.reading import TooLarge
from labkit.decode.schema.terms import Array, Constant, Object, Term, Text, options_of


class Values:
    def __init__(self, builder: Builder, style: Style) -> None:
        self._builder, self._style = builder, style

    def machine(self, terms: tuple[Term, ...]) -> Machine:
        return self._builder.once(("value", terms), lambda: self._machine(terms))

    def one_of(self, texts: Iterable[str], closer: str) -> Machine:
        """Builds a JSON string that is one of `texts`, where it is known what follows."""
        options = tuple((Constant(text), (place,)) for place, text in enumerate(texts))
        inside = strings(self._builder, (closer,), options)
        return inside._replace(start=self._builder.add(Read(edges({ord('"'): inside.start}))))

    def keyword_arguments(self, term: Term) -> Machine:
        """Builds what follows the opening parenthesis of a Python call."""
        options = tuple((option, (0,)) for option in options_of(term) if isinstance(option, Object))

        def make() -> Machine:
            return _fitting(Objects(self._builder, self._style, self.machine, options, bare=True).machine())

        return self._builder.once(("keywords", term), make)

    def _machine(self, terms: tuple[Term, ...]) -> Machine:
        owners: dict[Term, list[int]] = {}
        for place, term in enumerate(terms):
            for option in options_of(term):
                owners.setdefault(option, []).append(place)
        self._builder.spend(len(owners) // 4)
        by_first: dict[str, list[tuple[Term, Outcome]]] = {}
        for option, places in owners.items():
            by_first.setdefault(_first_character(option), []).append((option, tuple(places)))
        kinds = {first: self._of_one_kind(first, tuple(options)) for first, options in by_first.items()}

        targets = {ord(first): kind.start for first, kind in kinds.items() if first}
        if '"' in kinds:
            targets |= dict.fromkeys(map(ord, self._style.quotes), kinds['"'].start)
        start = self._builder.add(Read(edges(targets), otherwise=kinds[""].start if "" in kinds else NOWHERE))
        outcomes = {outcome: None for kind in kinds.values() for outcome in kind.outcomes}
        openings = [text for kind in kinds.values() for text in kind.openings]
        if len(openings) >= MAX_HINTS:
            openings = list(dict.fromkeys(text[:1] for text in openings))
        return _fitting(
            Machine(start, tuple(outcomes), tuple(openings), max(kind.stack for kind in kinds.values()))
        )

    def _of_one_kind(self, first: str, options: Owned[Any]) -> Machine:
        builder = self._builder
        style = self._style
        makers: dict[str, Callable[[], Machine]] = {
            '"': lambda: strings(builder, style.closers, options),
            "[": lambda: Arrays(builder, style, self.machine, options).machine(),
            "{": lambda: Objects(builder, style, self.machine, options).machine(),
            "": lambda: unquoted(builder, style, options),
        }
        return builder.once(("kind", options), makers[first])


def _first_character(term: Term) -> str:
    """Gives nothing for a number or a word, whose machine reads its first character itself."""
    if isinstance(term, Text) or (isinstance(term, Constant) and isinstance(term.value, str)):
        return '"'
    if isinstance(term, Array):
        return "["
    if isinstance(term, Object):
        return "{"
    return ""


def _fitting(machine: Machine) -> Machine:
    if 1 + machine.stack > STACK_WORDS:
        raise TooLarge("nesting")
    return machine
