"""The chain engine on the Llama family, against the NumPy forward pass."""

import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from ml_dtypes import bfloat16

from labkit.decode import Checkpoint, Decoder, Trie
from labkit.decode.engine import KERNELS, chain_engine
from labkit.decode.model import llama
from labkit.decode.model.shapes import SHAPES, seeded
from labkit.decode.verify.coherence import check_coherence
from labkit.decode.weights import slot_bytes
from labkit.errors import Unsupported, UsageError
from labkit.measure import Subject, Within, check_contracts
from labkit.measure.contracts.guarded import GuardedGpu
from tests.decode.llama_models import FAMILY, ids, small
from tests.decode.on_host import looped, on_host

BOUNDS = {"bfloat16": 0.12, "float16": 0.015}  # in standard deviations of the logits
MODEL = small()
slow = pytest.mark.long_kernel


def error(found, model, tokens, first=0):
    expected = llama.logits(model, tokens, first)
    return np.abs(found - expected).max() / expected.std()


def edited_kernels(folder, filename, old, new):
    path = shutil.copytree(KERNELS, folder / "kernels") / filename
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return path.parent


@slow
@pytest.mark.parametrize(("name", "dtype"), [*((name, "bfloat16") for name in FAMILY), ("qwen3", "float16")])
def test_logits_match_at_every_position_and_nothing_else_is_written(gpu, bands, name, dtype):
    model = small(name, dtype)
    tokens = ids(model, 555)  # past where blocks start to share a head's keys
    with GuardedGpu(gpu, 0xFF) as guarded:  # NaN wherever a kernel reads what it never wrote
        found = looped(guarded, model, context=555).logits(tokens)
        assert not guarded.trampled()
    bound = 0.15 if name in ("llama", "smollm3") else BOUNDS[dtype]  # transformers is off by 0.17 on "llama"
    assert error(found, model, tokens) < bound < error(found[1:], model, [0, *tokens[1:]], 1)


@slow
def test_a_pass_holds_the_contracts(gpu, bands):
    model = small("llama 3", vocabulary=64, layers=1)

    def with_embedding(embedding):
        return Checkpoint(
            "", model.config, model.weights | {"embed_tokens.weight": embedding.astype(bfloat16)}
        )

    def reference(embedding, count):
        logits = llama.logits(with_embedding(embedding), range(count), dtype=np.float64)
        return {"logits": Within(logits, BOUNDS["bfloat16"] * max(logits.std(), 1e-6))}

    def run(gpu, embedding, count):
        def engine(chain):
            outputs["logits"] = chain.forward.logits[:count]
            return on_host(chain)

        outputs = {}
        looped(gpu, with_embedding(embedding.get()), engine, context=16).logits(range(count))
        return outputs

    def inputs(values, count):
        return {"embedding": values((64, 96)), "count": count}

    waived = {
        "precision": "activations are bfloat16",
        "nonfinite": "NaN ends a request, as another test shows",
    }
    table = check_contracts(gpu, Subject("chain", inputs, reference, run, [1, 11, 16], waived))
    assert table.query("outcome == 'broken'").empty, table.to_string()


@pytest.mark.parametrize("name", ["llama", "qwen3"])
def test_a_request_short_enough_for_racecheck(gpu, name):
    model = small(name, layers=1, vocabulary=333)
    decoder, tokens = looped(gpu, model), ids(model, 19)
    assert error(decoder.logits(tokens), model, tokens) < BOUNDS["bfloat16"]
    reply = decoder.generate(tokens, 1, temperature=1, top_k=3, top_p=0.9, seed=0)
    assert reply.tokens[0] in np.argsort(decoder.logits(tokens, 18)[0])[-3:]


@pytest.mark.unsanitized
@pytest.mark.parametrize("name", ["llama", "qwen2", "qwen3"])
def test_a_token_gets_the_same_bits_in_a_pass_of_any_width(gpu, name):
    def logits(width):
        def engine(chain):
            chain.width = width
            return chain_engine(chain)

        return looped(gpu, model, engine).logits(ids(model, 600))

    model = small(name)
    assert np.array_equal(logits(16), singly := logits(1)) and np.array_equal(logits(7), singly)


@pytest.mark.device_loop
def test_a_shared_prefix_is_read_once_and_changes_nothing(gpu):
    decoder, fresh = (Decoder(gpu, MODEL, exact_reuse=True) for _ in range(2))
    tools = ids(MODEL, 70)

    def reused(prompt):
        fresh.forget()
        ours, theirs = (each.generate(prompt, 5, end_tokens=()) for each in (decoder, fresh))
        assert ours.tokens == theirs.tokens and theirs.reused == 0
        replies.append(ours.tokens)
        return ours.reused

    replies = []
    assert reused([*tools, 1, 2]) == 0
    assert reused([*tools, 3, 4, 5]) == 70
    assert reused([*tools, 3, 4, 5, *replies[-1], 6]) == 77  # the reply's last token was never read
    assert reused(tools[:33]) == 32  # its last token is read again, for the logits
    assert reused(tools) >= 33
    assert reused([0, *tools[1:]]) == 0
    assert len(set(replies)) > 3


@pytest.mark.unsanitized
def test_a_token_that_gives_nan_spoils_only_those_after_it(gpu):
    model = small("llama 3")
    (table := model.weights["embed_tokens.weight"].copy())[7] = np.nan
    decoder = Decoder(gpu, Checkpoint("", model.config, model.weights | {"embed_tokens.weight": table}))
    before = decoder.logits(tools := list(range(10, 30)))
    found = decoder.logits([*tools, 7, 9])
    assert np.array_equal(found[:20], before) and np.isnan(found[20:]).all()
    assert decoder.generate([*tools, 7, 9], 3).reason == "dead end"
    assert decoder.generate(tools, 1).tokens == (before[-1].argmax(),)


@pytest.mark.unsanitized
def test_a_value_that_overflows_float16_ends_the_request(gpu):
    model = small("llama 3", "float16", layers=1)
    weights = {name: each.copy() for name, each in model.weights.items()}
    weights["embed_tokens.weight"][:, 0] = 0
    weights["embed_tokens.weight"][7] = np.eye(model.config.hidden)[0]
    weights["layers.0.self_attn.v_proj.weight"][:, 0] = 60000  # which the norm makes ten times as much
    decoder = Decoder(gpu, Checkpoint("", model.config, weights))
    assert np.isfinite(decoder.logits(tools := list(range(10, 30)))).all()
    assert decoder.generate([*tools, 7, 9], 3).reason == "dead end"


@pytest.mark.unsanitized
def test_a_context_of_16384_and_a_cancel_in_its_prompt(gpu):
    model = small(positions=32768, layers=1, heads=2, group=2)
    decoder, tokens = Decoder(gpu, model, exact_reuse=True), ids(model, 16384)
    stream = decoder.stream(tokens[:-1], 1)
    decoder.cancel()
    assert stream.wait().reason == "cancelled"
    found = decoder.logits(tokens, 16360)  # which goes on from wherever that stopped
    assert error(found, model, tokens, 16360) < BOUNDS["bfloat16"]
    decoder.forget()
    assert np.array_equal(found, decoder.logits(tokens, 16360))
    with pytest.raises(UsageError, match=r"context of 16,384 \(context= takes up to 32,768\)"):
        decoder.generate(tokens, 1)


@pytest.mark.parametrize("pieces", [2, 3], ids=["100 KiB of shared memory", "164 KiB"])
@slow
def test_the_path_for_cards_before_sm_90_gives_the_same_bits(gpu, tmp_path, monkeypatch, pieces):
    model = small(hidden=1056, intermediate=2400, layers=1)
    tokens = ids(model, 21)
    usual = looped(gpu, model).logits(tokens)
    monkeypatch.setattr("labkit.decode.engine.plan.slot_bytes", lambda *_: 1024 * pieces)
    kernels = edited_kernels(
        tmp_path, "forward.cu", '#include "attention', '#define BULK 0\n#include "attention'
    )
    found = looped(gpu, model, partial(on_host, programmatic=False), kernels=kernels).logits(tokens)
    assert np.array_equal(found, usual) and error(found, model, tokens) < BOUNDS["bfloat16"]


@pytest.mark.parametrize("name", ["llama 3", "qwen3"])
def test_attention_gives_the_same_bits_with_room_for_fewer_pages(gpu, tmp_path, name):
    model = small(name, layers=1, vocabulary=64)
    tokens = ids(model, 420)
    usual = looped(gpu, model).logits(tokens, 400)
    assert error(usual, model, tokens, 400) < BOUNDS["bfloat16"]
    for steps in (1, 2):
        kernels = edited_kernels(tmp_path / str(steps), "attention.cuh", "= steps_held();", f"= {steps};")
        assert np.array_equal(looped(gpu, model, kernels=kernels).logits(tokens, 400), usual)


@slow
def test_the_ring_of_sm_120_gives_the_same_bits_with_bulk_copies(gpu, monkeypatch):
    model = small(hidden=1056, intermediate=2400, layers=1)
    tokens = ids(model, 21)
    usual = looped(gpu, model).logits(tokens)
    monkeypatch.setattr("labkit.decode.engine.plan.slot_bytes", lambda *_: slot_bytes(100 * 1024))
    found = looped(gpu, model).logits(tokens)
    assert np.array_equal(found, usual) and error(found, model, tokens) < BOUNDS["bfloat16"]


@pytest.mark.unsanitized
def test_the_coherence_check_passes_the_chain_and_catches_a_blind_one(gpu, tmp_path):
    model, names = small("llama 3", "float16"), [(5, 6), (5, 7, 8), (9,)]
    sees_all = "unsigned slot) const { return true; }"
    blind = edited_kernels(tmp_path, "page_attention.cuh", sees_all, sees_all.replace("true", "false"))
    decoders = {"honest": Decoder(gpu, model), "blind": Decoder(gpu, model, kernels=blind)}
    prompts, trie = (
        [ids(model, n, n) for n in (1, 2, 5, 16, 17, 31, 32, 33, 64, 100)],
        Trie.build(names, [0], 333),
    )
    table = check_coherence(decoders, partial(llama.logits, model), prompts, trie, names, 0.02, 8)
    failures = table.groupby("decoder")["failures"].sum()
    assert failures["honest"] == 0 < failures["blind"], table.to_string()


@pytest.mark.unsanitized
def test_a_model_too_large_for_the_card_is_refused_with_both_sizes(gpu):
    model = seeded(replace(SHAPES["8b"], layers=1024), name="big")
    with pytest.raises(Unsupported, match=r"big has 418\.0 GiB of weights, and this card has \d"):
        Decoder(gpu, model)
    with pytest.raises(UsageError, match="for GPT-NeoX, not llama"):
        Decoder(gpu, MODEL, engine="staged")
