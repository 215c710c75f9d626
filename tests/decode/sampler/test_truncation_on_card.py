"""Temperature, top-k and top-p in `Sampler` and `Decoder`, against exact distributions."""

import numpy as np
import pytest
from scipy import stats

from labkit.decode import Decoder, Sampler, Trie
from labkit.decode.sampler.reference import gumbel, truncated
from tests.decode.llama_models import ids, small
from tests.decode.neox_models import tiny

LIMITS = [(12, 1.0), (None, 0.6), (40, 0.8)]


def draws(rows, allowed, top_k, top_p, noise):
    """The best noisy score among the tokens that are kept."""
    kept = [truncated(row, 0.8, top_k, top_p) > 0 for row in np.where(allowed, rows, -np.inf)]
    return np.where(kept, rows + 0.8 * noise, -np.inf).argmax(1).tolist()


def p_value(tokens, probabilities):
    counts, kept = np.bincount(tokens, minlength=len(probabilities)), probabilities > 0
    return (
        0 if counts[~kept].any() else stats.chisquare(counts[kept], len(tokens) * probabilities[kept]).pvalue
    )


@pytest.mark.parametrize("constraint", ["none", "mask", "trie"])
@pytest.mark.parametrize(("top_k", "top_p"), [(1, 1.0), (1500, 0.95), *LIMITS[1:]])
def test_the_sampler_draws_the_very_token_that_numpy_does(gpu, constraint, top_k, top_p):
    rows = np.random.default_rng(1).normal(0, 2, (4, 9001)).astype(np.float16)
    rows[1], rows[2, ::3], rows[3, 5:] = rows[1].round(), np.nan, -np.inf  # ties, holes, and fewer than k
    trie = Trie.build([[token] for token in range(0, 9000, 4)], [9000], 9001)
    options = {"trie": trie} if constraint == "trie" else {"vocabulary": 9001}
    sampler = Sampler(gpu, 4, temperature=0.8, top_k=top_k, top_p=top_p, seed=5, **options)
    mask = gpu.array(np.tile(trie.bitmask(0), (4, 1))) if constraint == "mask" else None
    allowed = constraint == "none" or np.isin(np.arange(9001), trie.allowed(0))
    expected = draws(rows.astype(float), allowed, top_k, top_p, gumbel(5, 4, 0, 9001))
    assert sampler(gpu.array(rows), mask).get().tolist() == expected


@pytest.mark.long_kernel
@pytest.mark.parametrize(("top_k", "top_p"), LIMITS)
def test_the_samplers_draws_follow_the_exact_distribution(gpu, top_k, top_p):
    row = np.random.default_rng(0).normal(0, 1.5, 2051).astype(np.float32)
    sampler = Sampler(gpu, 256, vocabulary=2051, temperature=0.8, top_k=top_k, top_p=top_p)
    logits = gpu.array(np.tile(row, (256, 1)))
    tokens = np.concatenate([sampler(logits).get() for _ in range(100)])
    assert p_value(tokens, truncated(row, 0.8, top_k, top_p)) > 1e-3
    assert p_value(tokens, truncated(row, 1, top_k, top_p)) < 1e-6


@pytest.mark.unsanitized
@pytest.mark.parametrize("model", [small(), tiny()], ids=["llama", "gpt_neox"])
def test_the_decoders_draws_follow_the_exact_distribution(gpu, model):
    decoder, prompt = Decoder(gpu, model, engine="chain"), ids(model, 5)
    row, trie = decoder.logits(prompt, 4)[0], Trie.build([[t, 1] for t in range(1, 300, 4)], [0], 320)
    for constraint, (top_k, top_p) in [
        *((None, each) for each in LIMITS),
        (trie, (None, 1)),
        (trie, (9, 0.9)),
    ]:
        how = {"trie": constraint, "temperature": 0.8, "top_k": top_k, "top_p": top_p}
        tokens = [decoder.generate(prompt, 1, seed=seed, **how).tokens[0] for seed in range(3000)]
        allowed = np.where(np.isin(np.arange(len(row)), trie.allowed(0)), row, -np.inf) if constraint else row
        assert p_value(tokens, truncated(allowed, 0.8, top_k, top_p)) > 1e-3
        assert p_value(tokens, truncated(allowed, 1.6, top_k, top_p)) < 1e-6


@pytest.mark.unsanitized
def test_a_seed_gives_numpys_reply_and_no_seed_a_fresh_one(gpu):
    model = small("qwen3")
    decoder, prompt, how = Decoder(gpu, model), ids(model, 20), {"end_tokens": (), "temperature": 0.8}
    noise = np.vstack([gumbel(7, 1, step, 5003) for step in range(30)])
    for top_k, top_p in [(None, 1.0), *LIMITS]:
        reply = decoder.generate(prompt, 30, top_k=top_k, top_p=top_p, seed=7, **how).tokens
        assert list(reply) == draws(decoder.logits([*prompt, *reply[:-1]], 19), True, top_k, top_p, noise)
    assert decoder.generate(prompt, 30, **how).tokens != decoder.generate(prompt, 30, **how).tokens
