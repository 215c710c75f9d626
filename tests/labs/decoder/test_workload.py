"""The parts of the decoder lab's workload that need no card."""

import numpy as np
import pytest

from decoder.workload import Workload, write_blind_kernels
from labkit.decode import Trie
from labkit.decode.tiny import KERNELS
from labkit.errors import WrongResult
from tests.decode.neox_models import tiny

PROMPT = (5, 81, 13)


@pytest.fixture
def work():
    work = Workload("", "", prompt_tokens=3, new_tokens=4, bound=1e-4, seed=0)
    work.checkpoint = tiny(1, layers=1)
    return work


def test_the_blind_kernels_differ_from_the_engines_in_one_line(tmp_path):
    write_blind_kernels(tmp_path)
    blind, honest = ((folder / "attention.cuh").read_text().splitlines() for folder in (tmp_path, KERNELS))
    assert sum(one != other for one, other in zip(blind, honest, strict=True)) == 1


def test_names_are_strung_together_to_the_length_of_a_free_reply(work):
    work.names = [(1, 2, 3), (4,)]
    for strung in [(1, 2, 3, 4), (4, 1, 2, 3)]:
        node = 0
        for token in strung:
            node = work.long_trie.advance(node, token)
        assert tuple(work.long_trie.allowed(node)) == work.checkpoint.config.end_tokens


def test_a_timed_reply_must_be_the_best_of_what_is_allowed(work):
    config = work.checkpoint.config
    ranked = [int(token) for token in np.argsort(-work.reference(PROMPT, 2)[0])]
    best, second, third = [token for token in ranked if token not in config.end_tokens][:3]
    trie = Trie.build([[second], [third]], config.end_tokens, config.vocabulary)
    work.check(PROMPT, (ranked[0],), 1)
    work.check(PROMPT, (second,), 1, trie)
    for reply, constraint in [((third,), None), ((third,), trie), ((best,), trie)]:
        with pytest.raises(WrongResult):
            work.check(PROMPT, reply, 1, constraint)
