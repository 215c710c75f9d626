"""The trie against brute force over its list of names."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from labkit.decode.grammar.trie import DEAD_END, FINISHED, Trie
from labkit.errors import UsageError

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


@st.composite
def cases(draw, largest=200):
    """Names from a few ids, so that they repeat, share prefixes and extend each other."""
    vocabulary = draw(st.integers(2, largest))
    edges = [id for id in (0, 31, 32, 63, vocabulary - 1) if id < vocabulary]
    any_id = st.sampled_from(edges) | st.integers(0, vocabulary - 1)
    ids = draw(st.lists(any_id, min_size=2, max_size=8, unique=True))
    cut = draw(st.integers(1, min(3, len(ids) - 1)))
    name = st.lists(st.sampled_from(ids[cut:]), min_size=1, max_size=5).map(tuple)
    return draw(st.lists(name, min_size=1, max_size=15)), ids[:cut], vocabulary


def prefixes(names):
    return {name[:length] for name in names for length in range(len(name) + 1)}


def following(names, ends, prefix):
    longer = {name[len(prefix)] for name in names if name[: len(prefix)] == prefix and name != prefix}
    return longer | set(ends if prefix in names else ())


def walk(trie, tokens):
    node = 0
    for token in tokens:
        node = trie.advance(node, token)
    return node


def read_back(words):
    """The end tokens and every name, from the device layout alone."""
    ends, pairs = [word for word in words[:16] if word != 0xFFFFFFFF], words[16:]

    def names_below(node, path):
        first, accepting = divmod(pairs[2 * node + 1], 2)
        if accepting:
            yield path
        for child in range(first, pairs[2 * node + 3] // 2):
            yield from names_below(child, (*path, pairs[2 * child]))

    return ends, list(names_below(0, ()))


@seeded
@given(cases())
def test_each_step_is_what_the_names_allow(case):
    names, ends, vocabulary = case
    trie = Trie.build(*case)
    for prefix in prefixes(names):
        node, expected = walk(trie, prefix), following(names, ends, prefix)
        assert trie.allowed(node).tolist() == sorted(expected)
        for token in {-1, 0, vocabulary, *ends, *(id + step for n in names for id in n for step in (0, 1))}:
            after = trie.advance(node, token)
            if token not in expected:
                assert after == DEAD_END
            else:
                assert after == FINISHED if token in ends else after > node


@seeded
@given(cases())
def test_nodes_are_the_prefixes_breadth_first(case):
    names = case[0]
    trie, ordered = Trie.build(*case), sorted(prefixes(names), key=lambda prefix: (len(prefix), prefix))
    assert [walk(trie, prefix) for prefix in ordered] == list(range(trie.nodes))
    assert trie.max_children == max(len(following(names, (), prefix)) for prefix in ordered)


@seeded
@given(cases(largest=2**31 - 1))
def test_the_device_layout_holds_exactly_the_names(case):
    names, ends, _ = case
    trie = Trie.build(*case)
    words = trie.words()
    assert (words.dtype, words.nbytes) == (np.uint32, trie.nbytes)
    assert read_back(words.tolist()) == (sorted(ends), sorted(set(names)))


@seeded
@given(cases(), st.integers(0, 100))
def test_the_bitmask_forbids_everything_else_up_to_the_last_word(case, padding):
    names, ends, vocabulary = case
    trie, width = Trie.build(*case), vocabulary + padding
    for prefix in prefixes(names):
        mask = trie.bitmask(walk(trie, prefix), width)
        assert (mask.dtype, mask.shape) == (np.int32, ((width + 31) // 32,))
        words = mask.tolist()
        assert {t for t in range(32 * len(words)) if words[t // 32] >> t % 32 & 1} == following(
            names, ends, prefix
        )


def test_a_worked_example():
    trie = Trie.build([[31, 2], [31], [33]], [40], 41)
    assert trie.words().tolist() == [40, *[0xFFFFFFFF] * 15, 0, 2, 31, 7, 33, 9, 2, 9, 0, 8]
    assert trie.bitmask(0).tolist() == [-(2**31), 2]
    assert trie.bitmask(1, 70).tolist() == [4, 256, 0]


@pytest.mark.parametrize("status", [FINISHED, DEAD_END])
def test_a_status_allows_nothing_and_stays(status):
    trie = Trie.build([[0]], [1], 2)
    assert (trie.advance(status, 0), trie.bitmask(status).tolist()) == (status, [0])


@pytest.mark.parametrize(("names", "size", "fits"), [(8182, 65536, True), (8183, 65544, False)])
def test_the_edge_of_constant_memory(names, size, fits):
    trie = Trie.build([[id] for id in range(names)], [9000], 9001)
    assert (trie.words().nbytes, trie.fits_constant_memory) == (size, fits)


@pytest.mark.parametrize(
    ("names", "ends", "vocabulary", "message"),
    [
        ([], [9], 10, "at least one name"),
        ([[1], []], [9], 10, "Name 2 is empty"),
        ([[10]], [9], 10, "id 10"),
        ([[-1]], [9], 10, "id -1"),
        ([[1.5]], [9], 10, "not a sequence of token ids"),
        ([[1, 9]], [9], 10, "contains the end token 9"),
        ([[1]], [], 10, "1 to 16 end tokens"),
        ([[1]], range(2, 19), 20, "not 17"),
        ([[1]], [10], 10, "end tokens"),
        ([[1]], [0], 2**31, "vocabulary"),
    ],
)
def test_bad_input_is_refused(names, ends, vocabulary, message):
    with pytest.raises(UsageError, match=message):
        Trie.build(names, ends, vocabulary)


def test_a_narrow_mask_and_a_missing_node_are_refused():
    trie = Trie.build([[1]], [39], 40)
    with pytest.raises(UsageError, match="39 logits"):
        trie.bitmask(0, 39)
    with pytest.raises(UsageError, match="no node 2"):
        trie.allowed(2)
