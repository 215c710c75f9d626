"""The prompt pass, against NumPy. It gives no logits, so later tokens read what it cached."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from ml_dtypes import bfloat16

from labkit.decode import Checkpoint, Decoder
from labkit.decode.engine import Chain, chain_engine
from labkit.decode.model import SHAPES, llama, seeded
from labkit.decode.request import capture_pass
from labkit.decode.weights import Tiler
from labkit.measure import Subject, Within, check_contracts
from labkit.measure.contracts.guarded import GuardedGpu
from llama.in_transformers import InTransformers
from tests.conftest import CHECKOUT
from tests.decode.engine.test_chain_on_card import BOUNDS, edited_kernels, error
from tests.decode.llama_models import FAMILY, ids, small
from tests.decode.on_host import looped, on_host

slow = pytest.mark.long_kernel
HOPPER = {"wgmma": True, "bulk": True, "multicast": True}
#: Where a chunk starts, and its tokens: across pages, steps of keys, jobs and slabs, and with split keys.
SPANS = [(0, 32), (0, 257), (31, 97), (33, 600), (513, 45), (640, 33)]


def after_chunk(decoder, tokens, start, count, scored=3):
    """The logits of the tokens that follow a chunk of `count` tokens from `start`."""
    chain = decoder._usual.mailbox
    chain.cache.make_room(chain.context)
    layers = len(chain.cache.pages)
    for layer in range(layers):  # or a missing write would find the last one's
        chain.cache.pages[layer][: chain.plan.cache_bytes(chain.context) // layers].fill_bytes(0xFF)
    decoder.forget()
    if start:
        decoder.logits(tokens[:start], start - 1)
    return decoder.logits(tokens[: start + count + scored], start + count)


def worst_error(decoder, model, spans):
    tokens = ids(model, max(map(sum, spans)) + 3)
    expected = llama.logits(model, tokens)
    errors = [after_chunk(decoder, tokens, *span) - expected[sum(span) :][:3] for span in spans]
    return np.abs(errors).max() / expected.std()


def as_card(monkeypatch, shared_kib, multiprocessors=4, **features):
    """With few multiprocessors a small model gets the wide jobs of a large one, and a block gets many."""

    def best_for(sm, _, shared_bytes):
        if (sm < 90 and features) or (sm != 90 and "wgmma" in features) or shared_bytes < 1024 * shared_kib:
            pytest.skip("this card cannot stand in for that one")
        return Tiler(multiprocessors, 1024 * shared_kib, **features)

    monkeypatch.setattr(Tiler, "best_for", best_for)
    if not features:
        monkeypatch.setattr(
            "labkit.decode.engine.prompt.capture_pass", partial(capture_pass, programmatic=False)
        )


@slow
@pytest.mark.parametrize(("name", "dtype"), [*((name, "bfloat16") for name in FAMILY), ("qwen3", "float16")])
def test_a_chunk_of_any_length_at_any_start_matches_and_nothing_else_is_written(gpu, bands, name, dtype):
    model = small(name, dtype, layers=2)
    with GuardedGpu(gpu, 0xFF) as guarded:  # NaN wherever a kernel reads what it never wrote
        assert worst_error(looped(guarded, model), model, SPANS) < BOUNDS[dtype]
        assert not guarded.trampled()


@slow
@pytest.mark.parametrize("name", ["llama", "qwen3"])
def test_heads_of_96_and_products_that_split_their_columns(gpu, bands, name):
    model = small(name, hidden=520, intermediate=1100, heads=6, group=2, rotary=96, vocabulary=333)
    with GuardedGpu(gpu, 0xFF) as guarded:
        assert worst_error(looped(guarded, model), model, SPANS[2:5]) < BOUNDS["bfloat16"]
        assert not guarded.trampled()


@slow
@pytest.mark.parametrize(
    ("name", "shared_kib", "features"),
    [
        ("qwen2", 228, HOPPER),
        ("qwen3", 228, HOPPER),
        ("llama 3", 164, {}),
        ("qwen3", 100, {}),
        ("qwen3", 100, {"bulk": True}),
    ],
    ids=["sm_90", "sm_90 with normed heads", "sm_80", "sm_89", "sm_120"],
)
def test_each_cards_path_matches_in_wide_jobs_and_several_chunks(
    gpu, bands, monkeypatch, name, shared_kib, features
):
    as_card(monkeypatch, shared_kib, **features)
    monkeypatch.setattr("labkit.decode.engine.chunks.CHUNK_TOKENS", 512)
    model = small(name, hidden=512, intermediate=640)
    with GuardedGpu(gpu, 0xFF) as guarded:
        decoder = looped(guarded, model, lambda chain: on_host(chain, programmatic=False))
        assert worst_error(decoder, model, SPANS) < BOUNDS["bfloat16"]
        assert not guarded.trampled()


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("filename", "old", "new"),
    [
        ("prompt_attention.cuh", "key > last_seen", "key > last_seen + 4"),
        ("prompt.cu", "if (i % 32 >= end % 32)", "if (false)"),
    ],
    ids=["sees later keys", "leaves NaN in a page"],
)
def test_that_check_catches_a_planted_fault(gpu, tmp_path, filename, old, new):
    model = small("llama 3", "float16")
    with GuardedGpu(gpu, 0xFF) as guarded:
        decoder = looped(guarded, model, kernels=edited_kernels(tmp_path, filename, old, new))
        assert not worst_error(decoder, model, [(0, 35)]) < BOUNDS["float16"]


@pytest.mark.parametrize(
    ("name", "shared_kib", "features"), [("qwen3", 228, HOPPER), ("llama 3", 100, {})], ids=["sm_90", "sm_80"]
)
def test_chunks_short_enough_for_racecheck(gpu, monkeypatch, name, shared_kib, features):
    as_card(monkeypatch, shared_kib, multiprocessors=2, **features)
    model = small(name, heads=2, vocabulary=333)
    decoder, tokens = looped(gpu, model), ids(model, 291)
    decoder.logits(tokens[:257], 256)
    assert error(decoder.logits(tokens, 290), model, tokens, 290) < BOUNDS["bfloat16"]


@slow
def test_a_chunk_holds_the_contracts(gpu, bands):
    model = small("llama 3", vocabulary=64)

    def with_embedding(embedding):
        weights = model.weights | {"embed_tokens.weight": embedding.astype(bfloat16)}
        return Checkpoint("", model.config, weights)

    def reference(embedding, count):
        logits = llama.logits(with_embedding(embedding), np.arange(count + 2) % 64, count, np.float64)
        return {"logits": Within(logits, BOUNDS["bfloat16"] * max(logits.std(), 1e-6))}

    def run(gpu, embedding, count):
        def engine(chain):
            outputs["logits"] = chain.forward.logits[:2]
            return on_host(chain)

        outputs = {}
        decoder = looped(gpu, with_embedding(embedding.get()), engine, context=count + 2)
        decoder.logits(np.arange(count + 2) % 64, count)
        return outputs

    def inputs(values, count):
        return {"embedding": values((64, 96)), "count": count}

    waived = {
        "precision": "activations are bfloat16",
        "nonfinite": "NaN ends a request, as another test shows",
    }
    table = check_contracts(gpu, Subject("prompt pass", inputs, reference, run, [256, 45], waived))
    assert table.query("outcome == 'broken'").empty, table.to_string()


@pytest.mark.unsanitized
def test_the_same_requests_in_the_same_order_give_the_same_bits(gpu):
    model = small("llama 3", positions=5000)
    tokens = ids(model, 4500)

    def history():
        decoder = Decoder(gpu, model)
        return np.vstack([decoder.logits(tokens[:length], length - 2) for length in (300, 370, 4500, 4500)])

    found = history()
    assert np.array_equal(found, history()) and np.array_equal(found[-4:-2], found[-2:])
    assert error(found[-2:], model, tokens, 4498) < BOUNDS["bfloat16"]


@pytest.mark.unsanitized
def test_only_exact_reuse_gives_a_reused_prefix_the_bits_of_a_fresh_one(gpu):
    model = small("llama 3")
    tokens = ids(model, 300)

    def difference(**options):
        decoder = Decoder(gpu, model, **options)
        fresh = decoder.logits(tokens, 299)
        decoder.forget()
        decoder.logits(tokens[:200])  # by ordinary passes
        return np.abs(decoder.logits(tokens, 299) - fresh).max() / fresh.std()

    assert difference(exact_reuse=True) == 0 < difference() < BOUNDS["bfloat16"]


@pytest.mark.unsanitized
def test_a_token_that_gives_nan_in_a_chunk_spoils_only_those_after_it(gpu):
    model = small("llama 3")
    (table := model.weights["embed_tokens.weight"].copy())[7] = np.nan
    decoder = Decoder(gpu, Checkpoint("", model.config, model.weights | {"embed_tokens.weight": table}))
    tools = list(range(10, 60))
    assert decoder.generate([*tools, 7, 9, 9], 3).reason == "dead end"
    assert np.isnan(decoder.logits([*tools, 7, 9, 9], 52)).all()
    assert error(decoder.logits([*tools, 8], 50), model, [*tools, 8], 50) < BOUNDS["bfloat16"]


@pytest.mark.unsanitized
def test_a_cancel_is_heard_within_a_chunk_and_the_cache_keeps_what_was_read(gpu):
    model = seeded(replace(SHAPES["135m"], positions=32768, vocabulary=333))
    chain = Chain(gpu, model, 32768)
    decoder, tokens = Decoder(gpu, model, engine=chain_engine(chain)), ids(model, 32000)
    whole = decoder.logits(tokens, 31999)
    decoder.forget()
    stream = decoder.stream(ids(model, 32000, seed=1), 1)  # another text, which overwrites the cache
    stream.wait()
    stream = decoder.stream(tokens, 1)
    decoder.cancel()
    assert stream.wait().reason == "cancelled" and 0 < chain.cache.length < 16000
    assert np.abs(decoder.logits(tokens, 31999) - whole).max() < 0.3 * whole.std()


def no_worse_than_bfloat16(gpu, model, tokens):
    """Gives our typical error after chunks, and that of transformers in bfloat16, at the same positions."""
    spans = [(0, 47), (0, 1001), (333, 129), (1111, 77), (70, 2100)]
    decoder = Decoder(gpu, model, context=len(tokens))
    ours = np.vstack([after_chunk(decoder, tokens, *span, scored=32) for span in spans])
    positions = np.hstack([sum(span) + np.arange(32) for span in spans])
    truth, rounded = (
        InTransformers(model, "cuda", dtype)(tokens)[positions] for dtype in ("float32", "bfloat16")
    )
    errors = [
        np.sqrt(np.square((each - truth) / truth.std(1, keepdims=True)).mean()) for each in (ours, rounded)
    ]
    print(model.name, errors)
    return errors[0] <= errors[1]


@pytest.mark.unsanitized
@pytest.mark.parametrize("shape", ["0.5b", "0.6b", "1b", "8b"])
def test_our_error_on_a_seeded_shape_is_no_worse_than_that_of_transformers(gpu, transformers, shape):
    model = seeded(replace(SHAPES[shape], layers=3, vocabulary=4000), name=shape)
    assert no_worse_than_bfloat16(gpu, model, ids(model, 2202))


@pytest.mark.unsanitized
def test_our_error_on_the_whole_real_smollm2_is_no_worse_than_that_of_transformers(
    gpu, transformers, smollm2
):
    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm2.folder)
    text = (CHECKOUT / "LICENSE").read_text() + (CHECKOUT / "docs/grammar.md").read_text()
    assert no_worse_than_bfloat16(gpu, smollm2, tokenizer.encode(text)[:2202])
