"""A trie over token ids, in eight bytes a node. gpu/kernels/trie.cuh reads the same layout."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from labkit.errors import UsageError

#: In place of a node: an end token was chosen, or nothing could be.
FINISHED, DEAD_END = -1, -2
CONSTANT_BYTES = 65536
MAX_END_TOKENS = 16
MAX_CONSTANT_NODES = (CONSTANT_BYTES - 4 * MAX_END_TOKENS) // 8 - 1
_UNUSED = 0xFFFFFFFF


@dataclass(frozen=True, eq=False)
class Trie:
    """Nodes are numbered breadth first from the root, 0, and siblings by token.

    So a node's children are the nodes from its `first_child` up to the next node's, and no edge is stored.
    """

    token: NDArray[np.uint32]  # the one that leads to each node
    first_child: NDArray[np.uint32]  # one entry more than there are nodes
    accepting: NDArray[np.bool_]  # a name ends here, so the end tokens are allowed
    end_tokens: tuple[int, ...]
    vocabulary: int

    @classmethod
    def build(cls, names: Iterable[Sequence[int]], end_tokens: Iterable[int], vocabulary: int) -> "Trie":
        """From each name's token ids. Duplicates collapse, and a prefix of another name stays reachable."""
        ends = checked_ends(end_tokens, vocabulary, fewest=1)
        ordered = sorted(set(_checked(names, ends, vocabulary)))
        if not ordered:
            raise UsageError("A trie needs at least one name.")
        lengths = np.fromiter(map(len, ordered), np.int64, len(ordered))
        ids = np.fromiter(chain.from_iterable(ordered), np.uint32, int(lengths.sum()))
        # For each name that goes deeper: where its next id is, where it stops, and the node it has reached.
        stop = np.cumsum(lengths)
        at = stop - lengths
        node = np.zeros(len(ordered), np.int64)
        tokens = [np.zeros(1, np.uint32)]
        accepting = [np.zeros(1, np.bool_)]
        parents = []
        nodes = 1
        # In sorted order, each level's nodes appear in breadth-first order.
        while len(at):
            token = ids[at]
            last = at + 1 == stop
            new = np.append(True, (node[1:] != node[:-1]) | (token[1:] != token[:-1]))
            tokens.append(token[new])
            accepting.append(last[new])  # a prefix sorts before what extends it
            parents.append(node[new])
            node = nodes - 1 + np.cumsum(new)
            nodes = nodes + len(parents[-1])
            at = at[~last] + 1
            stop = stop[~last]
            node = node[~last]
        child_counts = np.bincount(np.concatenate(parents), minlength=nodes)
        first_child = np.cumsum(np.append(1, child_counts), dtype=np.uint32)
        return cls(np.concatenate(tokens), first_child, np.concatenate(accepting), ends, vocabulary)

    @property
    def nodes(self) -> int:
        return len(self.token)

    @property
    def max_children(self) -> int:
        return int(np.diff(self.first_child).max())

    @property
    def nbytes(self) -> int:
        return 4 * MAX_END_TOKENS + 8 * (self.nodes + 1)

    @property
    def fits_constant_memory(self) -> bool:
        return self.nbytes <= CONSTANT_BYTES

    def words(self) -> NDArray[np.uint32]:
        """The device layout: 16 end-token slots, then (token, first child << 1 | accepting) for each node."""
        ends = [*self.end_tokens, *[_UNUSED] * (MAX_END_TOKENS - len(self.end_tokens))]
        links = self.first_child << 1 | np.append(self.accepting, False)
        return np.concatenate([ends, np.column_stack([np.append(self.token, 0), links]).ravel()]).astype(
            np.uint32
        )

    def allowed(self, node: int) -> NDArray[np.uint32]:
        """The tokens that may follow at `node`, in rising order."""
        if node in (FINISHED, DEAD_END):
            return self.token[:0]
        ends = np.array(self.end_tokens if self.accepting[self._valid(node)] else (), np.uint32)
        return np.sort(
            np.concatenate([self.token[self.first_child[node] : self.first_child[node + 1]], ends])
        )

    def advance(self, node: int, token: int) -> int:
        """The node after `token`: FINISHED after an allowed end token, DEAD_END after a forbidden token."""
        if node in (FINISHED, DEAD_END):
            return node
        if token in self.end_tokens:
            return FINISHED if self.accepting[self._valid(node)] else DEAD_END
        first, last = map(int, self.first_child[self._valid(node) : node + 2])
        child = first + int(np.searchsorted(self.token[first:last], token))
        return child if child < last and self.token[child] == token else DEAD_END

    def bitmask(self, node: int, width: int | None = None) -> NDArray[np.int32]:
        """For `width` logits, as in XGrammar and llguidance: bit t % 32 of word t // 32 allows token t."""
        width = self.vocabulary if width is None else width
        if width < self.vocabulary:
            raise UsageError(f"{width} logits are fewer than the vocabulary's {self.vocabulary} tokens.")
        words = np.zeros(-(-width // 32), np.uint32)
        allowed = self.allowed(node)
        np.bitwise_or.at(words, allowed // 32, np.uint32(1) << allowed % 32)
        return words.view(np.int32)

    def _valid(self, node: int) -> int:
        if not 0 <= node < self.nodes:
            raise UsageError(f"There is no node {node} in a trie of {self.nodes}.")
        return node


def checked_ends(end_tokens: Iterable[int], vocabulary: int, *, fewest: int) -> tuple[int, ...]:
    """Distinct and in order. Refuses a vocabulary or end tokens that the kernels have no room for."""
    ends = tuple(sorted(set(map(operator.index, end_tokens))))
    if not 0 < vocabulary < 2**31:
        raise UsageError(f"A vocabulary has 1 to {2**31 - 1:,} tokens, not {vocabulary}.")
    if not fewest <= len(ends) <= MAX_END_TOKENS:
        raise UsageError(f"There can be {fewest} to {MAX_END_TOKENS} end tokens, not {len(ends)}.")
    if not all(0 <= end < vocabulary for end in ends):
        raise UsageError(f"The end tokens {list(ends)} are not all within 0 to {vocabulary - 1}.")
    return ends


def _checked(
    names: Iterable[Sequence[int]], ends: tuple[int, ...], vocabulary: int
) -> Iterable[tuple[int, ...]]:
    end_set = set(ends)
    for number, ids in enumerate(names, 1):
        try:
            name = tuple(map(operator.index, ids))
        except TypeError:
            raise UsageError(f"Name {number} is not a sequence of token ids.") from None
        if not name:
            raise UsageError(f"Name {number} is empty.")
        if not 0 <= (worst := min(name) if min(name) < 0 else max(name)) < vocabulary:
            raise UsageError(f"Name {number} has the id {worst}, outside 0 to {vocabulary - 1}.")
        if not end_set.isdisjoint(name):
            raise UsageError(f"Name {number} contains the end token {min(end_set.intersection(name))}.")
        yield name
