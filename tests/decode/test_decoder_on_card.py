"""The decoder on small random models of awkward shapes, against the NumPy forward pass in float64."""

import re
import threading
import time
from functools import partial

import numpy as np
import pytest

from labkit.decode import Decoder, SecondEngine, Trie, load_grammar
from labkit.decode.engine import Chain, chain_engine
from labkit.decode.model import neox
from labkit.decode.tiny import Memory, staged
from labkit.errors import Unsupported, UsageError
from labkit.gpu import cu, graphs
from labkit.measure.contracts.guarded import GuardedGpu
from tests.decode.neox_models import tiny
from tests.decode.on_host import on_host

BOUND = 2e-4
MODEL = tiny()
SHAPES = {
    "plain": {},
    "one layer, heads of 8": {"layers": 1, "hidden": 32, "heads": 4, "intermediate": 37, "vocabulary": 101},
    "heads of 80, all rotary": {"hidden": 160, "heads": 2, "rotary": 80, "intermediate": 400, "layers": 1},
    "heads of 64, no rotary": {"hidden": 128, "rotary": 0, "layers": 3, "vocabulary": 5003, "positions": 301},
    "too large to be resident": {"hidden": 512, "heads": 2, "intermediate": 2048, "positions": 70},
}
# The engine of a card before sm_90.
PLAIN_EDGES = partial(staged, programmatic=False)
CHAIN_IN_WHILE = partial(chain_engine, loop="while")
loops = pytest.mark.device_loop
ENGINES = [
    pytest.param("resident", marks=pytest.mark.long_kernel),
    pytest.param("staged", marks=loops),
    pytest.param(PLAIN_EDGES, marks=loops, id="plain edges"),
    pytest.param("chain", marks=loops),
    pytest.param(partial(staged, loop="while"), marks=loops, id="staged in a WHILE node"),
    pytest.param(CHAIN_IN_WHILE, marks=loops, id="chain in a WHILE node"),
]
EACH_KERNEL = [*ENGINES[:2], pytest.param(on_host, marks=pytest.mark.long_kernel, id="chain")]


def build(gpu, model, engine, **options):
    try:
        if callable(engine):
            memory = Chain if engine in (on_host, CHAIN_IN_WHILE) else Memory
            return Decoder(gpu, model, engine=engine(memory(gpu, model, model.config.positions, **options)))
        return Decoder(gpu, model, engine=engine, **options)
    except Unsupported as reason:
        pytest.skip(str(reason))


@pytest.fixture(params=ENGINES)
def decoder(request, gpu):
    return build(gpu, MODEL, request.param)


def ids(length, seed=0, model=MODEL):
    return np.random.default_rng(seed).integers(1, model.config.vocabulary, length).tolist()


def greedy(prompt, count, names=None, ends=(), model=MODEL):
    """By brute force over the list of names, with no trie."""
    reply = ()
    while len(reply) < count and not (reply and reply[-1] in ends):
        row = neox.logits(model, [*prompt, *reply], len(prompt) + len(reply) - 1, np.float64)[0]
        allowed = range(len(row))
        if names:
            allowed = {n[len(reply)] for n in names if n[: len(reply)] == reply != n}
            allowed |= set(ends) if reply in names else set()
        reply += (max(sorted(allowed), key=row.__getitem__),)
    return reply


@pytest.mark.parametrize("engine", EACH_KERNEL)
@pytest.mark.parametrize("shape", SHAPES)
def test_logits_match_at_every_position_and_nothing_else_is_written(gpu, bands, shape, engine):
    model = tiny(1, **SHAPES[shape])
    tokens = ids(model.config.positions, model=model)
    with GuardedGpu(gpu, 0xFF) as guarded:  # NaN wherever a kernel reads what it never wrote
        decoder = build(guarded, model, engine)
        found = decoder.logits(tokens)
        assert decoder.generate(tokens[:5], 6, end_tokens=()).tokens == greedy(tokens[:5], 6, model=model)
        assert not guarded.trampled()
    assert np.abs(found - neox.logits(model, tokens, dtype=np.float64)).max() < BOUND
    assert np.abs(found - neox.logits(model, [0, *tokens[1:]], dtype=np.float64))[-1].max() > BOUND / 10


@pytest.mark.parametrize("engine", ["resident", ENGINES[1]])
def test_requests_short_enough_for_racecheck(gpu, engine):
    decoder, names = build(gpu, MODEL, engine), {(5, 6), (7, 8)}
    assert decoder.generate([3, 4], 2, end_tokens=()).tokens == greedy([3, 4], 2)
    assert decoder.generate([3], 4, trie=Trie.build(names, [0], 320)).tokens == greedy([3], 4, names, (0,))


@loops
@pytest.mark.filterwarnings("ignore::labkit.decode.SecondEngine")
@pytest.mark.parametrize("engine", ["auto", "staged", "chain"])
def test_no_conditional_node_is_made_unless_it_is_asked_for(gpu, monkeypatch, engine):
    made, grammar = [], load_grammar(["f"], tool_choice="required")
    monkeypatch.setattr(
        graphs, "add_loop", lambda *a, add=graphs.add_loop, **k: made.append(1) or add(*a, **k)
    )
    replies = {}
    for options in ({}, {"loop": "while"}):
        assert not made
        decoder = Decoder(gpu, MODEL, engine=engine, **options)
        requests = ({}, {"temperature": 1, "seed": 0}, {"grammar": grammar})
        replies[bool(options)] = [decoder.generate([3, 4], 20, **request) for request in requests]
    assert made and replies[False] == replies[True]
    with pytest.raises(UsageError, match="tail or while"):
        Decoder(gpu, MODEL, loop="for")


def test_a_request_stops_at_its_end_token_or_its_cap(decoder):
    prompt = ids(7)
    expected = greedy(prompt, 12)
    unseen = sorted(set(range(30)) - set(expected))
    for cap in (1, 2, 5, 12):
        reply = decoder.generate(prompt, cap, end_tokens=())
        assert (reply.tokens, reply.reason) == (expected[:cap], "cap")
    reply = decoder.generate(prompt, 12, end_tokens=[*unseen[:15], expected[5]])
    assert (reply.tokens, reply.reason) == (expected[: expected.index(expected[5]) + 1], "end")
    assert decoder.generate(prompt[:1], 3, end_tokens=()).tokens == greedy(prompt[:1], 3)


# The wide trie needs a new buffer, and in a WHILE body memcheck knows none that is younger than the graph.
@pytest.mark.parametrize(
    "engine",
    [ENGINES[0], *(pytest.param(e.values[0], id=e.id, marks=pytest.mark.unsanitized) for e in ENGINES[1:])],
)
@pytest.mark.parametrize("ends", [(0, 319), (319,)])
def test_a_new_trie_needs_no_rebuild(gpu, engine, ends):
    decoder, rng = build(gpu, MODEL, engine), np.random.default_rng(1)
    wide = {tuple(rng.integers(1, 319, rng.integers(1, 4)).tolist()) for _ in range(4000)}
    for names in ({(5, 6, 7)}, wide, {(9,), (9, 8), (9, 8, 7), (4, 4)}, wide):
        trie = Trie.build(names, ends, 320)
        for seed in range(3):
            reply = decoder.generate(ids(4, seed), 9, trie=trie)
            assert (reply.tokens, reply.reason) == (greedy(ids(4, seed), 9, names, ends), "end")
    for cap, reason in [(2, "cap"), (3, "cap"), (4, "end")]:
        reply = decoder.generate(ids(4), cap, trie=Trie.build([(5, 6, 7)], ends, 320))
        assert (len(reply.tokens), reply.reason) == (cap, reason)
    assert decoder.generate(ids(4), 3, end_tokens=()).tokens == greedy(ids(4), 3)


@pytest.mark.parametrize("engine", EACH_KERNEL)
def test_a_model_that_gives_nan_ends_in_a_dead_end_and_not_in_token_0(gpu, engine):
    model = tiny()
    model.weights["final_layer_norm.bias"][3] = np.nan
    decoder = build(gpu, model, engine)
    for trie in (None, Trie.build([(5, 6)], [0], 320)):
        reply = decoder.generate([1, 2], 5, trie=trie)
        assert (reply.tokens, reply.reason) == ((), "dead end")


@pytest.mark.unsanitized
@pytest.mark.parametrize("engine", ["resident", "staged", "chain"])
def test_tokens_stream_out_and_a_cancel_stops_them(gpu, engine):
    decoder = build(gpu, tiny(positions=8192), engine)
    whole = decoder.generate([3, 4], 8000, end_tokens=())
    stream, seen = decoder.stream([3, 4], 8000, end_tokens=()), []
    for token in stream:
        seen.append(token)
        if len(seen) == 10:
            decoder.cancel()
    assert 10 <= len(seen) < 4000 and tuple(seen) == whole.tokens[: len(seen)] == stream.wait().tokens
    assert stream.wait().reason == "cancelled"

    in_prompt = decoder.stream(ids(8000), 5)
    decoder.cancel()
    assert (list(in_prompt), in_prompt.wait().reason) == ([], "cancelled")

    timer = threading.Thread(target=lambda: (time.sleep(0.01), decoder.cancel()))
    timer.start()
    assert decoder.generate([3, 4], 8000, end_tokens=()).reason == "cancelled"
    timer.join()

    abandoned = decoder.stream([3, 4], 8000, end_tokens=())
    assert decoder.generate([3, 4], 50, end_tokens=()).tokens == whole.tokens[:50]
    assert abandoned.wait().reason == "cancelled"
    assert tuple(abandoned) == whole.tokens[: len(abandoned.wait().tokens)]


@pytest.mark.unsanitized
def test_bad_requests_are_refused_and_the_decoder_still_works(gpu):
    with gpu.scope() as scope:
        decoder = Decoder(scope, MODEL)
        for prompt, cap, options, cause in [
            (ids(250), 7, {}, "do not fit this model's 256 positions"),
            ([], 1, {}, "empty"),
            ("text", 1, {}, "tokenise"),
            ([[1, 2]], 1, {}, "flat"),
            ([1, 320], 1, {}, "id 320"),
            ([-1], 1, {}, "id -1"),
            ([1], 0, {}, "1 or more"),
            ([1], 2.5, {}, "whole number"),
            ([1], 1, {"end_tokens": range(17)}, "16 end tokens"),
            ([1], 1, {"trie": Trie.build([(400,)], [0], 500)}, "model's own tokenizer"),
            ([1], 1, {"trie": Trie.build([(4,)], [0], 320), "end_tokens": [1]}, "its own end tokens"),
        ]:
            with pytest.raises(UsageError, match=cause):
                decoder.generate(prompt, cap, **options)
        kept = decoder.stream(ids(250), 6, end_tokens=())
    assert tuple(kept) == greedy(ids(250), 6)
    with pytest.raises(UsageError, match="scope has ended"):
        decoder.generate([1], 1)


@pytest.mark.unsanitized
def test_auto_falls_back_and_resident_says_why(gpu):
    model = tiny(**SHAPES["too large to be resident"])
    assert Decoder(gpu, model).engine == "staged"
    with pytest.raises(Unsupported, match="resident engine needs"):
        Decoder(gpu, model, engine="resident")


@pytest.mark.unsanitized
def test_a_second_copy_of_the_weights_is_announced_once(gpu, recwarn):
    Decoder(gpu, MODEL, engine="chain").generate([1], 2, temperature=1)
    decoder = Decoder(gpu, MODEL)
    decoder.generate([1], 2)
    assert not recwarn
    with pytest.warns(SecondEngine, match='second copy of the weights.*engine="chain"') as warned:
        decoder.generate([1], 2, temperature=1)
    assert warned[0].filename == __file__
    decoder.generate([1], 2, temperature=1)
    assert not recwarn


@pytest.mark.parametrize("engine", EACH_KERNEL[:2])
def test_the_context_sizes_a_tiny_engines_cache(gpu, bands, engine):
    assert 8 * Memory(gpu, MODEL, 32).cache.nbytes == Memory(gpu, MODEL, 256).cache.nbytes
    with GuardedGpu(gpu, 0xFF) as guarded:
        decoder = build(guarded, MODEL, engine, context=13)
        assert decoder.generate(ids(7), 6, end_tokens=()).tokens == greedy(ids(7), 6)
        assert not guarded.trampled()


@pytest.mark.unsanitized
def test_the_window_gives_its_set_aside_back(gpu):
    limit = partial(cu.cuCtxGetLimit, cu.CUlimit.CU_LIMIT_PERSISTING_L2_CACHE_SIZE)
    before = limit()
    with gpu.scope() as scope:
        assert Decoder(scope, MODEL, l2_window=True).generate([1], 4, end_tokens=()).tokens == greedy([1], 4)
        assert 0 < limit() != before
    assert limit() == before


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("priority", [0, -1, "high"])
def test_every_kernel_gets_the_priority_and_the_reply_is_the_same(
    gpu, monkeypatch, tmp_path, engine, priority
):
    made, instantiate = [], gpu.instantiate
    monkeypatch.setattr(gpu, "instantiate", lambda *args: made.append(args) or instantiate(*args))
    assert build(gpu, MODEL, engine, priority=priority).generate(ids(5), 6, end_tokens=()).tokens == greedy(
        ids(5), 6
    )
    wanted = cu.cuCtxGetStreamPriorityRange()[1] if priority == "high" else priority
    by_node = int(cu.CUgraphInstantiate_flags.CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY)
    found, path = [], tmp_path / "graph.dot"
    for graph, flags in made:
        assert bool(int(flags) & by_node) == bool(wanted)
        cu.cuGraphDebugDotPrint(graph, bytes(path), cu.CUgraphDebugDot_flags.CU_GRAPH_DEBUG_DOT_FLAGS_VERBOSE)
        found += re.findall(r"priority \| (-?\d+)", path.read_text())
    assert len(found) >= 2 and set(found) == {str(wanted)}, path.read_text()[:1500]


@pytest.mark.parametrize("priority", [1, "low", None, -0.5])
def test_a_priority_that_would_do_nothing_is_refused(gpu, priority):
    with pytest.raises(UsageError, match="negative number"):
        Decoder(gpu, MODEL, priority=priority)
