"""The deterministic automaton that the card walks: kernels/grammar.cuh."""

from functools import lru_cache
from typing import NamedTuple

from labkit.decode.grammar.nodes import WITHIN, Builder, Nodes, union
from labkit.decode.grammar.trie import DEAD_END, FINISHED
from labkit.decode.schema.reading import TooLarge


class Place(NamedTuple):
    state: int  # or FINISHED or DEAD_END
    counted: int = 0  # characters of a string whose length matters


#: Its classes of bytes, the next state for each, its limit, and the state at that limit: as in `Builder`.
State = tuple[bytes, tuple[int, ...], int, int]
START = Place(0)


class Automaton:
    """The subset construction, a part at a time, so that an error can name the tool that is too large."""

    def __init__(self, builder: Builder) -> None:
        self.states: list[State] = [(bytes(256), (), 0, 0)]
        self._builder, self._numbers = builder, dict[Nodes, int]({(): FINISHED})
        self._waiting: list[Nodes] = []

    def walk(self, place: Place, text: bytes) -> Place:
        (state, count), states = place, self.states
        for byte in text:
            if state < 0 or not (kind := states[state][0][byte]):
                return Place(DEAD_END)
            if (state := states[state][1][kind - 1]) < 0 or not (limit := states[state][2]):
                count = 0
            elif limit != WITHIN and (count := count + 1) == limit:
                state = states[state][3]
        return Place(state, count) if text else Place(DEAD_END)

    def put_off(self, nodes: Nodes) -> None:
        """Leave what starts here to `finish`, since its nodes lead to some that are not built yet."""
        self._number(nodes)
        self._put_off = self._waiting.pop()

    def add(self, nodes: Nodes, most: int, limit: str) -> int:
        number, most = self._number(nodes), len(self.states) + most
        while self._waiting:
            nodes = self._waiting.pop()
            self.states[self._numbers[nodes]] = self._state(nodes)
            most -= len(nodes) // 16  # large sets take time
            if len(self.states) > most:
                raise TooLarge(limit)
        return number

    def finish(self, start: Nodes, most: int, limit: str) -> None:
        self._waiting.append(self._put_off)
        self.states[0] = self.states[self.add(start, most, limit)]
        self._numbers.clear()
        del self._builder

    def _number(self, nodes: Nodes) -> int:
        if (number := self._numbers.get(nodes)) is None:
            number = self._numbers[nodes] = len(self.states)
            self.states.append(self.states[0])
            self._waiting.append(nodes)
        return number

    def _state(self, nodes: Nodes) -> State:
        builder = self._builder
        if len(nodes) == 1 and (node := nodes[0]) not in builder.limits:  # as most are
            return builder.classes[node], tuple(map(self._number, builder.targets[node])), 0, 0
        alike: dict[bytes, list[list[Nodes]]] = {}
        for node in nodes:
            alike.setdefault(builder.classes[node], []).append(builder.targets[node])
        classes, members = _merged(tuple(alike))
        groups = list(alike.values())
        targets = [union(*(each[kind] for n, kind in member for each in groups[n])) for member in members]
        numbers = tuple(map(self._number, targets))
        # The strings of one state all began at the same quote, so they can share one count.
        if not (limits := {node: builder.limits[node] for node in nodes if node in builder.limits}):
            return classes, numbers, 0, 0
        if (limit := min(limits.values())[0]) == WITHIN:
            return classes, numbers, WITHIN, 0
        then = union(*(limits[n][1] if n in limits and limits[n][0] == limit else (n,) for n in nodes))
        return classes, numbers, limit, self._number(then)


@lru_cache(maxsize=4096)
def _merged(maps: tuple[bytes, ...]) -> tuple[bytes, list[list[tuple[int, int]]]]:
    """Classes that tell apart all that `maps` do; and for each, the maps that take it and their edges."""
    kinds = {(0,) * len(maps): 0}
    classes = bytes(kinds.setdefault(column, len(kinds)) for column in zip(*maps, strict=True))
    return classes, [[(n, kind - 1) for n, kind in enumerate(column) if kind] for column in list(kinds)[1:]]
