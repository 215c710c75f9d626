"""A cache that takes its memory as the text grows, against one that takes it at once, and against NumPy."""

from dataclasses import replace

import numpy as np
import pytest

from labkit.decode import Decoder, load_grammar
from labkit.decode.engine import Chain
from labkit.gpu import CudaError, Gpu, cu, refusal
from labkit.gpu.growing import GrowingRows
from tests.decode.engine.test_chain_on_card import BOUNDS, error
from tests.decode.grammar.toys import TOOLS
from tests.decode.llama_models import ids, small
from tests.decode.on_host import on_host

MiB = 2**20
#: A layer's page has 48 KiB, which does not divide a granule. One of 2 MiB holds 1,344 positions.
MODEL = small(heads=3, group=1, rotary=128, positions=2**22)


def decoder_and_cache(gpu, context, **options):
    chain = Chain(gpu, MODEL, context, **options)
    return Decoder(gpu, MODEL, engine=on_host(chain)), chain.cache


def has_memory(address):
    return not refusal(lambda: cu.cuMemRelease(cu.cuMemRetainAllocationHandle(address)))


def full_after(monkeypatch, granted):
    """Makes the card seem full once that many more blocks have been created."""
    create, left = cu.cuMemCreate, iter(range(granted))

    def creating(*arguments):
        if next(left, None) is None:
            raise CudaError("cuMemCreate", "CUDA_ERROR_OUT_OF_MEMORY")
        return create(*arguments)

    monkeypatch.setattr(cu, "cuMemCreate", creating)


@pytest.mark.long_kernel
def test_a_text_that_grows_across_granules_gets_the_bits_of_a_whole_cache(gpu):
    growing, cache = decoder_and_cache(gpu, 3000)
    whole, whole_cache = decoder_and_cache(gpu, 3000, cache_at_once=True)
    first, tokens = cache.room, ids(MODEL, 2900)
    assert first < 1500 and whole_cache.room >= 3000
    for length in (first - 40, first, first + 1, 2900):
        found = growing.logits(tokens[:length], length - 3)
        assert np.array_equal(found, whole.logits(tokens[:length], length - 3))
        assert (cache.room == first) == (length <= first)
    assert error(found, MODEL, tokens, 2897) < BOUNDS["bfloat16"]


@pytest.mark.long_kernel
@pytest.mark.parametrize("beyond", [0, 1, 20])
def test_a_reply_may_end_on_a_granules_last_position_or_run_past_it(gpu, beyond):
    growing, cache = decoder_and_cache(gpu, 3000)
    whole, _ = decoder_and_cache(gpu, 3000, cache_at_once=True)
    first = cache.room
    request = ids(MODEL, first - 7), 8 + beyond
    assert growing.generate(*request, end_tokens=()) == whole.generate(*request, end_tokens=())
    assert cache.length == first + beyond <= cache.room and (cache.room > first) == bool(beyond)


@pytest.mark.long_kernel
@pytest.mark.parametrize("cap", [3, 25])
def test_guesses_stop_at_the_last_position_that_has_memory(gpu, toy_tokenizer, cap):
    """A granule holds just 32 of this model's pages, so one position more would crash."""
    model = small(heads=4, group=1, rotary=128, vocabulary=1500, positions=4096, layers=1)
    grammar, chain = load_grammar(TOOLS, toy_tokenizer, tool_choice="required"), Chain(gpu, model, 4096)
    decoder = Decoder(gpu, model, engine=on_host(chain))
    prompt = ids(model, 1025 - cap)
    plain = decoder.generate(prompt, cap, grammar=grammar, draft=False)
    again = decoder.generate(prompt, cap, grammar=grammar)
    assert again == plain and chain.cache.room == 1024
    assert not has_memory(chain.cache.pages.pointer + 2 * MiB)


@pytest.mark.unsanitized
def test_a_context_beyond_the_cards_memory_costs_nothing_until_a_request_needs_it():
    model = replace(MODEL, config=replace(MODEL.config, positions=2**26))  # whose cache would have 192 GiB
    with Gpu() as gpu:
        decoder = Decoder(gpu, model, context=2**26)
        reply = decoder.generate(ids(model, 50), 8, end_tokens=())
        assert gpu.peak_bytes < 2**30 and len(reply.tokens) == 8


def test_a_request_that_finds_the_card_full_leaves_the_decoder_as_it_was(gpu, monkeypatch):
    decoder, cache = decoder_and_cache(gpu, 3000)
    prompt, room = ids(MODEL, 20), cache.room
    reply = decoder.generate(prompt, 4, end_tokens=())
    with (
        monkeypatch.context() as patch,
        pytest.raises(CudaError, match=r"(?s)Needed \d+ MiB on top.*lower max_tokens"),
    ):
        full_after(patch, 1)
        decoder.generate(ids(MODEL, 30, seed=1), 2000)
    assert cache.room == room and not has_memory(cache.pages.pointer + 2 * MiB)
    again = decoder.generate(prompt, 4, end_tokens=())
    assert again == reply and again.reused == 19
    cache.make_room(2030)
    assert has_memory(cache.pages.pointer + 2 * MiB)


def test_rows_keep_their_contents_as_they_grow_and_are_unmapped_with_their_scope(gpu):
    values = np.random.default_rng(0).integers(256, size=(3, 7 * MiB), dtype=np.uint8)
    with gpu.scope() as scope:
        rows = GrowingRows(scope, 3, most=7, item_bytes=MiB)
        for length in range(1, 8):
            rows.grow(length)
            assert length <= rows.length <= length + 1
            for row in range(3):
                rows.array[row][(length - 1) * MiB : length * MiB].set(
                    values[row, (length - 1) * MiB :][:MiB]
                )
        rows.grow(99)
        assert rows.length == 7 and all(has_memory(rows.array[row].pointer) for row in range(3))
        assert np.array_equal([rows.array[row][: 7 * MiB].get() for row in range(3)], values)
    assert not any(has_memory(rows.array[row].pointer) for row in range(3))


def test_a_card_that_cannot_map_gives_all_the_memory_at_once(gpu, monkeypatch):
    monkeypatch.setattr("labkit.gpu.growing.attribute", lambda _: 0)
    rows = GrowingRows(gpu, 3, most=7, item_bytes=MiB)
    rows.grow(7)
    rows.array.fill_bytes(5)
    assert rows.length == rows.stride == 7 and (rows.array.get() == 5).all()
