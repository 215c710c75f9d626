"""The prompts that are cut from Python's reference."""

from functools import partial

import pytest
import tokenizers

from common.checks.real_prompts import real_prompts
from labkit.decode.grammar import Tokenizer
from labkit.errors import UsageError


@pytest.fixture(scope="module")
def cut(tmp_path_factory):
    """Prompts in a tokenizer of one token a character."""
    file = tmp_path_factory.mktemp("tokenizer") / "tokenizer.json"
    tokenizers.Tokenizer(tokenizers.models.BPE({chr(n): n for n in range(128)}, [])).save(str(file))
    return partial(real_prompts, Tokenizer(file))


def test_prompts_are_many_different_and_of_every_size(cut):
    prompts = cut(2048, 16)
    lengths = [len(prompt) for prompt in prompts]
    assert len(set(prompts)) == len(prompts) >= 100
    assert lengths[0] == 1 and lengths[-4:] == [128, 254, 508, 2032] and 5000 < sum(lengths) < 7000
    assert b" the " in bytes(prompts[-1])


def test_prompts_depend_on_the_seed_alone_and_fit_a_small_context(cut):
    assert cut(64) == cut(64) != cut(64, seed=1)
    assert max(map(len, cut(64))) == 48
    with pytest.raises(UsageError):
        cut(16, 16)
