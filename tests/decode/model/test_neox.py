"""The NumPy forward pass against transformers."""

import functools
import gc
import weakref
from pydoc_data.topics import topics

import numpy as np
import pytest

from labkit.decode.grammar.tokenizer import Tokenizer
from labkit.decode.model import angles, neox
from labkit.decode.model.checkpoint import load_checkpoint
from labkit.errors import UsageError
from tests.decode.neox_models import save, tiny

TINY_BOUND = 1e-4
# Pythia's last layer has attention scores near 1e5, where float32 steps by 0.008. Two correct
# implementations differ by far more than on the tiny models, which are therefore the sharper check.
PYTHIA_BOUND, PYTHIA_MEDIAN_BOUND = 0.1, 0.005


@functools.cache
def load_theirs(transformers, folder, dtype="float32"):
    return transformers.GPTNeoXForCausalLM.from_pretrained(folder, dtype=dtype)


def their_logits(model, tokens):
    import torch

    with torch.no_grad():
        return model.eval()(torch.tensor([list(tokens)]), use_cache=False).logits[0].numpy()


def errors(ours, theirs):
    """The largest difference at each position."""
    assert ours.shape == theirs.shape
    return np.array([np.abs(a - b).max() for a, b in zip(ours, theirs, strict=True)])


def random_tokens(length, seed=0):
    return np.random.default_rng(seed).integers(tiny().config.vocabulary, size=length).tolist()


@pytest.mark.parametrize(("topic", "length"), [("if", 1), ("assert", 16), ("for", 129), ("types", 2048)])
def test_pythia_agrees_at_every_position(transformers, pythia, topic, length):
    [tokens] = Tokenizer(pythia.folder).encode([topics[topic] + topics["class"]])
    tokens = tokens[:length]
    assert len(tokens) == length
    found = errors(
        neox.logits(pythia, tokens), their_logits(load_theirs(transformers, pythia.folder), tokens)
    )
    assert found.max() < PYTHIA_BOUND
    assert np.median(found) < PYTHIA_MEDIAN_BOUND


def test_pythia_agrees_closely_in_float64(transformers, pythia):
    """So the difference in float32 is rounding."""
    [tokens] = Tokenizer(pythia.folder).encode([topics["class"][:600]])
    theirs = their_logits(load_theirs(transformers, pythia.folder, "float64"), tokens)
    assert errors(neox.logits(pythia, tokens, dtype=np.float64), theirs).max() < 5e-4


def test_the_pythia_bound_catches_half_precision_keys(transformers, pythia, monkeypatch):
    [tokens] = Tokenizer(pythia.folder).encode([topics["class"][:600]])
    attend = neox.attend
    monkeypatch.setattr(neox, "attend", lambda q, k, v: attend(q, k.astype(np.float16).astype(k.dtype), v))
    theirs = their_logits(load_theirs(transformers, pythia.folder), tokens)
    assert errors(neox.logits(pythia, tokens), theirs).max() > PYTHIA_BOUND


@pytest.mark.parametrize(
    ("head_size", "heads", "share", "options"),
    [
        (8, 4, 0.25, {}),
        (8, 3, 1.0, {"layer_norm_eps": 0.1}),
        (64, 2, 1.0, {"tie_word_embeddings": True}),
        (64, 1, 0.0, {}),
        (80, 2, 0.25, {"attention_bias": False}),
    ],
)
def test_models_saved_by_transformers_agree(transformers, tmp_path, head_size, heads, share, options):
    import torch

    hidden = head_size * heads
    config = transformers.GPTNeoXConfig(
        hidden_size=hidden,
        num_attention_heads=heads,
        num_hidden_layers=2,
        intermediate_size=100,
        vocab_size=320,
        max_position_embeddings=300,
        rope_parameters={"rope_type": "default", "rope_theta": 500.0, "partial_rotary_factor": share},
        **options,
    )
    model, random = transformers.GPTNeoXForCausalLM(config), torch.Generator().manual_seed(0)
    for values in model.parameters():  # its own start has zero biases and flat attention
        scale = 1.5 / values.shape[1] ** 0.5 if values.ndim == 2 else 0.7
        values.data.copy_((scale * torch.randn(values.shape, generator=random)).half())
    model.save_pretrained(tmp_path, max_shard_size="200KB")  # the larger ones are split
    tokens = random_tokens(300)
    found = errors(neox.logits(load_checkpoint(tmp_path), tokens), their_logits(model, tokens))
    assert found.max() < TINY_BOUND


@pytest.fixture(scope="module")
def tiny_case(transformers, tmp_path_factory):
    checkpoint, tokens = tiny(), random_tokens(200)
    model = load_theirs(transformers, save(checkpoint, tmp_path_factory.mktemp("tiny")))
    return checkpoint, tokens, their_logits(model, tokens)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_model_saved_here_agrees(tiny_case, dtype):
    checkpoint, tokens, theirs = tiny_case
    ours = neox.logits(checkpoint, tokens, dtype=dtype)
    assert ours.dtype == dtype
    assert errors(ours, theirs).max() < TINY_BOUND


@pytest.mark.parametrize(
    ("name", "mistake"),
    [
        ("neox.rotate", lambda x, angles: x),
        ("neox.attend", lambda q, k, v: v),
        ("reference._FUTURE", np.zeros((128, 128), np.float32)),
        ("neox._gelu", lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))),
    ],
    ids=["no rotation", "blind to the prompt", "sees the future", "approximate gelu"],
)
def test_the_tiny_bound_catches_a_mistake(tiny_case, monkeypatch, name, mistake):
    checkpoint, tokens, theirs = tiny_case
    monkeypatch.setattr(f"labkit.decode.model.{name}", mistake)
    assert errors(neox.logits(checkpoint, tokens), theirs).max() > 2 * TINY_BOUND


def test_the_angles_are_those_of_transformers(transformers, pythia):
    frequencies = load_theirs(transformers, pythia.folder).gpt_neox.rotary_emb.inv_freq.numpy()
    theirs = np.arange(2048, dtype=np.float32)[:, None] * frequencies
    np.testing.assert_allclose(angles(pythia.config, pythia.config.positions), theirs, rtol=3e-7, strict=True)


@pytest.mark.parametrize("first", [1, 129, 199, 200])
def test_first_selects_rows(first):
    checkpoint, tokens = tiny(), random_tokens(200)
    rows = neox.logits(checkpoint, tokens, first)
    np.testing.assert_allclose(rows, neox.logits(checkpoint, tokens)[first:], atol=1e-5, strict=True)


def test_a_tiny_model_follows_its_prompt():
    checkpoint = tiny()
    prompts = [[*random_tokens(15, seed), 5] for seed in range(20)]
    assert len({neox.logits(checkpoint, prompt, 15).argmax() for prompt in prompts}) >= 10


def test_widened_weights_are_shared_by_calls_and_die_with_their_checkpoint():
    checkpoint, dtype = tiny(), np.dtype(np.float32)
    neox.logits(checkpoint, [1])
    widened = weakref.ref(neox._weights(checkpoint, dtype)["embed_in.weight"])
    assert widened() is not None
    del checkpoint
    gc.collect()
    assert widened() is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([],), "1 to 256 tokens"),
        (([1] * 257,), "1 to 256 tokens"),
        (([-1],), "from 0 to 319"),
        (([320],), "from 0 to 319"),
        (([1.5],), "whole numbers"),
        (([1, 2], -1), "first is -1"),
        (([1, 2], 3), "first is 3"),
        (([1], 0, np.float16), "not in float16"),
    ],
)
def test_refused_calls(arguments, message):
    with pytest.raises(UsageError, match=message):
        neox.logits(tiny(), *arguments)
