"""Where an automaton's nodes are gathered while it is built, under a limit on their number."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, TypeVar

from labkit.decode.grammar.nodes import Keys, Node, Read, Reads, Switch
from labkit.decode.schema.lexeme import NOWHERE, Characters, Edges, side_by_side
from labkit.decode.schema.reading import TooLarge

#: The most hints at one node. On the card each lane of a warp tries one, and the last tries a copy.
MAX_HINTS = 31
_UNBUILT = Read(Edges.of([]))
State = TypeVar("State", bound=Hashable)
Made = TypeVar("Made")


class Hint(NamedTuple):
    text: str
    key: Keys | None = None  # it holds only while this one may still come
    telling: int = 0  # a first token of fewer bytes would be allowed in the wrong place too


class Hints(NamedTuple):
    """What usually follows a node, the likeliest first, with the usual spacing and spelling."""

    listed: tuple[Hint, ...]
    complete: bool  # every usual way to go on begins like one of them
    before_copy: bool = True  # they are better guesses than a copy of earlier text

    @classmethod
    def of(cls, texts: Iterable[str], complete: bool, before_copy: bool = True) -> "Hints":
        return cls(tuple(map(Hint, texts)), complete, before_copy)


def closing_hints(closers: Iterable[str]) -> tuple[Hint, ...]:
    """A value's nodes serve many places, so each closer is a hint, and the stack rules out the wrong ones."""
    return tuple(Hint(text, telling=1 if text.startswith(",") else 2) for text in closers)


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = [_UNBUILT]  # the first is the start
        self.hints: dict[int, Hints] = {}
        #: Nodes, and other work that takes as long.
        self.spent = 0
        self.wants_hints = True
        self._made: dict[Hashable, Any] = {}
        self._room, self._limit = 0, ""

    @contextmanager
    def within(self, room: int, limit: str) -> Iterator[None]:
        """Raises TooLarge past `room`, and then takes back whatever was built meanwhile."""
        self._room = self.spent + room
        self._limit = limit
        nodes = len(self.nodes)
        hints = len(self.hints)
        made = len(self._made)
        spent = self.spent
        try:
            try:
                yield
            except RecursionError:
                raise TooLarge("nesting") from None
        except TooLarge:
            del self.nodes[nodes:]
            for table, size in ((self.hints, hints), (self._made, made)):
                while len(table) > size:
                    table.popitem()
            self.spent = spent
            raise

    @contextmanager
    def without_hints(self) -> Iterator[None]:
        """Saves compiling time in a part that models seldom reach. Hints only make a reply quicker."""
        self.wants_hints = False
        try:
            yield
        finally:
            self.wants_hints = True

    def spend(self, work: int) -> None:
        self.spent += work
        if self.spent > self._room:
            raise TooLarge(self._limit)

    def once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def number_of(self, outcome: tuple[int, ...]) -> int:
        """Gives an outcome the same number in every machine, so that they can share their nodes."""
        return self.once(("outcome", outcome), lambda: len(self._made))

    def reserve(self) -> int:
        """Numbers a node that `put` builds later, so that others can lead to it first."""
        self.spend(1)
        self.nodes.append(_UNBUILT)
        return len(self.nodes) - 1

    def put(self, number: int, node: Node, hints: Hints | None = None) -> int:
        self.nodes[number] = node
        if hints and len(hints.listed) > MAX_HINTS:
            hints = Hints(hints.listed[:MAX_HINTS], False, hints.before_copy)
        if hints and self.wants_hints:
            self.hints[number] = hints
        return number

    def add(self, node: Node, hints: Hints | None = None) -> int:
        hints = hints if self.wants_hints else None
        if (number := self._made.get((node, hints))) is None:
            number = self._made[node, hints] = self.put(self.reserve(), node, hints)
        return number

    def switch(self, targets: Mapping[int, int], otherwise: int = NOWHERE, outcomes: int = 0) -> int:
        """Goes on by the outcome. Any other below `outcomes` leads to `otherwise`."""
        distinct = {*targets.values(), otherwise} - {NOWHERE}
        if len(distinct) == 1:
            return distinct.pop()
        self.spend(len(targets) // 4)
        return self.add(Switch(edges(targets, ((0, outcomes),), otherwise)))


class States(Generic[State]):
    """Nodes that lead to each other. `build(state, number)` is called once for each numbered state."""

    def __init__(self, builder: Builder, build: Callable[[State, int], object]) -> None:
        self._builder, self._build = builder, build
        self._numbers: dict[State, int] = {}
        self._waiting: list[State] = []

    def number(self, state: State) -> int:
        if (number := self._numbers.get(state)) is None:
            number = self._numbers[state] = self._builder.reserve()
            self._waiting.append(state)
        return number

    def finish(self) -> None:
        while self._waiting:
            state = self._waiting.pop()
            self._build(state, self._numbers[state])
        del self._build  # its owner holds this object, and such a cycle would keep all their memory


def edges(targets: Mapping[int, int], others: Characters = (), default: int = NOWHERE) -> Edges:
    """Leads single symbols to `targets`, and the rest of `others` to `default`."""
    single = Edges.of([(symbol, symbol + 1, targets[symbol]) for symbol in sorted(targets)])
    if default == NOWHERE:
        return single
    both = side_by_side([single, Edges.of((*span, default) for span in others)])
    return Edges.of((first, stop, rest if own == NOWHERE else own) for first, stop, (own, rest) in both)


def gap(targets: Mapping[str, int], otherwise: int = NOWHERE) -> Read:
    """Makes a node that skips whitespace and then reads one of some characters."""
    return Read(
        edges({ord(character): target for character, target in targets.items()}), Reads.GAP, otherwise
    )


def by_next_character(texts: tuple[str, ...], at: int) -> dict[int, tuple[str, ...]]:
    """Groups the texts that are longer than `at` by their character there, as a trie's children."""
    groups: dict[int, list[str]] = {}
    for text in texts:
        if len(text) > at:
            groups.setdefault(ord(text[at]), []).append(text)
    return {symbol: tuple(group) for symbol, group in groups.items()}
