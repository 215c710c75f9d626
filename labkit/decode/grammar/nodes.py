"""Terms as a nondeterministic automaton over bytes.

Every method takes the nodes that come after what it builds, and returns the nodes that it starts at.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import groupby

from labkit.decode.grammar import lexemes
from labkit.decode.grammar.lexemes import Lexeme
from labkit.decode.schema.reading import TooLarge
from labkit.decode.schema.terms import Array, Either, Literal, Number, Object, Term, Text, spelled
from labkit.errors import UsageError

#: Sorted, so that equal sets are equal.
Nodes = tuple[int, ...]
#: In place of a limit: the node lies within a character, so the count stays as it is.
WITHIN = 2**32 - 1
MAX_STRING = 2**31


@lru_cache(maxsize=4096)
def classes_of(choices: bytes) -> bytes:
    classes = bytearray(256)
    for kind, byte in enumerate(choices, 1):
        classes[byte] = kind
    return bytes(classes)


_ONE_BYTE = [classes_of(bytes([byte])) for byte in range(256)]


def union(*sets: Nodes) -> Nodes:
    return tuple(sorted(set().union(*sets)))


class Builder:
    """A string's length is counted, not spelled out in nodes. Entering a node that has a limit adds one to
    the count, and on reaching that limit the node gives way to others. Entering one without clears the count.
    """

    def __init__(self) -> None:
        self.classes: list[bytes] = []
        self.targets: list[list[Nodes]] = []
        self.limits: dict[int, tuple[int, Nodes]] = {}
        self._built: dict[tuple[Term | bytes, Nodes], Nodes] = {}
        self._room, self._limit = 2**63, ""

    def allow(self, nodes: int, limit: str) -> None:
        self._room, self._limit = len(self.classes) + nodes, limit

    def _check_room(self, nodes: int) -> None:
        if len(self.classes) + nodes > self._room:
            raise TooLarge(self._limit)

    def node(self, classes: bytes, targets: list[Nodes]) -> Nodes:
        self._check_room(1)
        self.classes.append(classes)
        self.targets.append(targets)
        return (len(self.classes) - 1,)

    def literal(self, text: bytes, after: Nodes) -> Nodes:
        """Made once, like a value, so that tools which end alike share their last nodes."""
        if text and (text, after) not in self._built:
            self._check_room(len(text))
            first = self.node(_ONE_BYTE[text[-1]], [after])[0]
            self.classes += map(_ONE_BYTE.__getitem__, text[-2::-1])
            self.targets += [[(node,)] for node in range(first, first + len(text) - 1)]
            self._built[text, after] = (first + len(text) - 1,)
        return self._built[text, after] if text else after

    def one_of(self, texts: Mapping[bytes, Nodes]) -> Nodes:
        """As a trie, so that thousands of names cost no more than their bytes."""
        start: list[Nodes] = [()]
        waiting = [(sorted(texts), 0, start, 0)]
        while waiting:
            group, depth, slots, slot = waiting.pop()
            if len(group) == 1:
                slots[slot] = self.literal(group[0][depth:], texts[group[0]])
                continue
            ended = texts[group.pop(0)] if len(group[0]) == depth else ()
            branches = {byte: list(rest) for byte, rest in groupby(group, lambda text: text[depth])}  # noqa: B023
            targets: list[Nodes] = [()] * len(branches)
            slots[slot] = union(ended, self.node(classes_of(bytes(branches)), targets))
            waiting += [(rest, depth + 1, targets, n) for n, rest in enumerate(branches.values())]
        return start[0]

    def lexeme(self, steps: Lexeme, after: Nodes) -> Nodes:
        made = [self.node(step.classes, []) if step.targets else () for step in steps]
        entered = [
            union(node, after) if step.may_end else node for node, step in zip(made, steps, strict=True)
        ]
        for node, step in zip(made, steps, strict=True):
            if node:
                self.targets[node[0]] = [entered[target] for target in step.targets]
        return entered[0]

    def several(self, after: Nodes, separator: bytes) -> tuple[Nodes, list[Nodes]]:
        """What follows one of a list's members, and the slot to put the start of a member in."""
        last = self.node(classes_of(separator[-1:]), [()])
        return union(after, self.literal(separator[:-1], last)), self.targets[last[0]]

    def value(self, term: Term, after: Nodes) -> Nodes:
        if (term, after) not in self._built:
            self._built[term, after] = self._value(term, after)
        return self._built[term, after]

    def _value(self, term: Term, after: Nodes) -> Nodes:
        match term:
            case Literal():
                return self.literal(term.spelling, after)
            case Number():
                return union(
                    *(self.literal(sign, self.lexeme(rest, after)) for sign, rest in lexemes.numbers(term))
                )
            case Text():
                return self.literal(b'"', self._string(term, after))
            case Array():
                return self.literal(b"[", self._items(term, self.literal(b"]", after)))
            case Object():
                return self.literal(b"{", self._members(term, self.literal(b"}", after)))
            case Either():
                return self._options(term.options, after)

    def _options(self, options: Iterable[Term], after: Nodes) -> Nodes:
        texts = {option.spelling: after for option in options if isinstance(option, Literal)}
        others = [self.value(option, after) for option in options if not isinstance(option, Literal)]
        return union(self.one_of(texts) if texts else (), *others)

    def _string(self, term: Text, after: Nodes) -> Nodes:
        def counted(steps: Lexeme, characters: int, then: Nodes) -> Nodes:
            first, start = len(self.classes), self.lexeme(steps, after)
            self.limits |= dict.fromkeys(range(first, len(self.classes)), (WITHIN, ()))
            self.limits[start[0]] = characters + 1, then  # the opening quote counts too
            return start

        if term.fewest > MAX_STRING:
            raise UsageError(f"minLength is past the limit of {MAX_STRING:,}.")
        if term.most is None or term.most > MAX_STRING:  # no context is that long
            start = self.lexeme(lexemes.string(), after)
        else:
            start = self.literal(b'"', after)
            if term.most > term.fewest:
                start = counted(lexemes.string(), term.most, start)
        return counted(lexemes.string(may_close=False), term.fewest, start) if term.fewest else start

    def _items(self, term: Array, close: Nodes) -> Nodes:
        """Built from the last item back. Without a maximum, that one loops."""
        count = max(term.fewest, len(term.first) + 1) if term.most is None else term.most
        start: Nodes = ()
        for at in reversed(range(count)):
            item = term.first[at] if at < len(term.first) else term.rest
            assert item
            if term.most is None and at == count - 1:
                after, again = self.several(close, b", ")
                start = again[0] = self.value(item, after)
            else:
                more = self.literal(b", ", start) if start else ()
                start = self.value(item, union(more, close if at + 1 >= term.fewest else ()))
        return union(start, () if term.fewest else close)

    def _members(self, term: Object, close: Nodes) -> Nodes:
        """Built from the last key back. `keys` are those that may come next."""
        keys: Nodes = ()
        if term.other:
            after, again = self.several(close, b", ")
            value = self.literal(b": ", self.value(term.other, after))
            keys = again[0] = self.literal(b'"', self.lexeme(lexemes.string_but(term.taken), value))
        for key, inner, required in reversed(term.listed):
            after = union(close, self.literal(b", ", keys) if keys else ())
            this = self.literal(spelled(key) + b": ", self.value(inner, after))
            keys, close = (this, ()) if required else (union(this, keys), close)
            self._room -= len(keys) // 16  # many optional keys take quadratic time
        return union(keys, close)
