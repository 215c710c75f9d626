"""The PyTorch baselines, on the CPU: everything but the CUDA graph."""

from importlib.util import find_spec

import numpy as np
import pytest

from decoder import torch_peers
from labkit.decode.grammar.trie import Trie
from labkit.decode.model import neox
from labkit.errors import UsageError
from tests.decode.neox_models import save, tiny

needs_peers = pytest.mark.skipif(
    not (find_spec("torch") and find_spec("transformers")), reason="needs torch and transformers"
)
MODEL, SLOTS = tiny(1, layers=1), 32
PROMPT = (5, 81, 200, 13, 7, 99)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save(MODEL, tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def step(folder):
    return torch_peers.CompiledStep(folder, "cpu", SLOTS, backend="aot_eager")


@needs_peers
def test_the_compiled_step_matches_plain_generate_and_never_recompiles(folder, step):
    import torch

    plain = torch_peers._load(folder, "cpu", torch.float16, "sdpa")
    for prompt in (PROMPT * 3, PROMPT[:1], PROMPT[:2], PROMPT):
        ids = torch.tensor([prompt])
        expected = plain.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=12, do_sample=False, eos_token_id=None
        )
        with torch.compiler.set_stance("fail_on_recompile"):
            step.prefill(prompt)
            step.run(5)
            step.run(7)
        assert step.tokens() == tuple(expected[0, len(prompt) :].tolist())


@needs_peers
def test_what_a_graph_would_hold_keeps_its_address(step):
    def addresses():
        cached = [
            t for layer in step._cache.layers for t in (layer.keys, layer.values, layer.cumulative_length)
        ]
        return [tensor.data_ptr() for tensor in (*cached, step._token, step._position, step._output)]

    before = addresses()
    step.prefill(PROMPT)
    step.run(2)
    assert addresses() == before


@needs_peers
def test_the_cache_can_be_filled_but_not_overrun(step):
    step.prefill(PROMPT)
    step.run(SLOTS - len(PROMPT) + 1)
    with pytest.raises(UsageError, match="room for 0 more"):
        step.run(1)
    for prompt in ((), (1,) * (SLOTS + 1), (MODEL.config.vocabulary,)):
        with pytest.raises(UsageError):
            step.prefill(prompt)


@needs_peers
def test_generate_takes_the_best_allowed_token_and_stops_at_an_end(folder):
    generate = torch_peers.Generate(folder, "cpu")
    for names in ([(4, 5, 6), (4, 5), (9, 10), (30, 31, 32)], [(50, 51), (60, 61, 62)]):
        trie, expected, node = Trie.build(names, [0, 2], MODEL.config.vocabulary), (), 0
        while len(allowed := trie.allowed(node)):
            expected += (int(allowed[neox.logits(MODEL, PROMPT + expected)[-1, allowed].argmax()]),)
            node = trie.advance(node, expected[-1])
        assert generate(PROMPT, trie, 8) == expected
        assert generate(PROMPT, trie, 1) == expected[:1]


@needs_peers
def test_float32_matches_numpy_and_prints_nothing(folder, capfd, monkeypatch):
    monkeypatch.setattr(torch_peers, "_HEAD_ROWS", 4)
    found = torch_peers.Float32(folder, "cpu")(PROMPT * 2, 3)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, neox.logits(MODEL, PROMPT * 2, 3), atol=1e-4)
    assert capfd.readouterr() == ("", "")
