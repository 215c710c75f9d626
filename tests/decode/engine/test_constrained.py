"""The chain's kernels for a grammar, run on the CPU around a made-up model, against a loop in NumPy."""

import ctypes
import zlib

import numpy as np
import pytest

from labkit.decode import load_grammar
from labkit.decode.engine import WIDTH, passes
from labkit.decode.engine.drafts import LONG_MATCH
from labkit.decode.engine.table import PassTable
from labkit.decode.grammar.styles import STYLES
from labkit.decode.request import STATUS_SHIFT
from labkit.decode.sampler.reference import gumbel, truncated, unpack
from tests.decode.engine.trees import tokens_up_to
from tests.decode.grammar.toys import CALLS_OF_EVERY_KIND, EVERY_KIND, TOOLS, encoded, record, tool
from tests.decode.on_cpu import compiled, needs_compiler

pytestmark = needs_compiler
VOCABULARY, POSITIONS = 1536, 1024
DRAWS = [{}, {"temperature": 0.9, "seed": 3}, {"temperature": 1.5, "seed": 4, "top_k": 20, "top_p": 0.9}]
HARNESS = f"""
#include "labkit/decode/engine/kernels/constrained.cu"
constexpr unsigned VOCABULARY = {VOCABULARY}, POSITIONS = {POSITIONS};
struct {{ Posted posted; unsigned text[POSITIONS]; }} from_host, mine;
PassTable next_pass;
GrammarState state;
float logits[WIDTH][VOCABULARY];
unsigned masks[WIDTH + 1][VOCABULARY / 32], outbox[POSITIONS], cancel, passes, cache_length;

extern "C" void post(const Grammar* grammar, const unsigned* prompt, unsigned length, unsigned cached,
                     unsigned cap, unsigned skip, unsigned draft,
                     unsigned seed, float temperature, unsigned k, float p) {{
    from_host.posted.request.progress.position = cached;
    from_host.posted.request.prompt_length = length;
    from_host.posted.request.last_position = length + cap - 2;
    from_host.posted.options = {{seed, temperature, p, k, WIDTH, grammar, skip, draft, true, true}};
    memcpy(from_host.text, prompt, 4 * length);
    memcpy(mine.text, prompt, 4 * cached);
    memset(outbox, 0, sizeof outbox);
    warps::launch({{1, 1}}, THREADS, [] {{
        begin(&from_host.posted, &mine.posted, &next_pass, &state, outbox, &passes);
    }});
}}

extern "C" void forward() {{
    warps::launch({{VOCABULARY / THREADS + 1, 1}}, THREADS, [] {{
        make_masks(&next_pass, &mine.posted, &state, *masks);
    }});
}}

extern "C" void finish() {{
    warps::launch({{2, 1}}, THREADS, [] {{
        choose(&next_pass, &mine.posted, *logits, VOCABULARY, &state, *masks, VOCABULARY / 32,
               &passes, outbox, &cancel, &cache_length, 0);
    }});
}}
"""


def wandering(text):
    """Logits that depend on every token so far."""
    return np.random.default_rng(zlib.crc32(np.uint32(text).tobytes())).normal(0, 2, VOCABULARY)


def scripted(whole):
    return lambda text: wandering(text) + 50 * np.isin(np.arange(VOCABULARY), whole[len(text) :][:1])


def expected_reply(model, grammar, prompt, cap, skip=False, temperature=0, seed=0, top_k=0, top_p=1):
    reply = []
    while len(reply) < cap and not set(reply[-1:]) & set(grammar.end_tokens):
        if skip and (forced := grammar.forced(reply)):
            reply.append(forced[0])
            continue
        row = np.float32(model([*prompt, *reply])).astype(float)
        row[~np.isin(np.arange(VOCABULARY), grammar.allowed(reply))] = -np.inf
        if temperature:
            kept = truncated(row, temperature, top_k or None, top_p) > 0
            row = np.where(kept, row + temperature * gumbel(seed, 1, len(reply), VOCABULARY)[0], -np.inf)
        reply.append(int(row.argmax()))
    return reply


def is_right_mask(mask, allowed, truncating):
    """A forced row has no mask. One where most tokens may follow has all ones, except for top-k and top-p."""
    return not mask.any() or (mask.all() and not truncating) or np.array_equal(np.flatnonzero(mask), allowed)


def decoded(kernels, model, grammar, prompt, cap, skip=False, draft=True, cached=0, **draw):
    """Gives the reply, and each pass's width and the tokens that it kept. Checks every mask on the way."""

    def shared(name, *shape, dtype=np.uint32):
        return np.frombuffer((ctypes.c_uint32 * int(np.prod(shape))).in_dll(kernels, name), dtype).reshape(
            shape
        )

    table, outbox = PassTable.in_dll(kernels, "next_pass"), shared("outbox", POSITIONS)
    masks = shared("masks", WIDTH + 1, VOCABULARY // 32)
    logits = shared("logits", WIDTH, VOCABULARY, dtype=np.float32)
    words, tokens = grammar.words().copy(), np.uint32(prompt)
    temperature, top_p = ctypes.c_float(draw.get("temperature", 0)), ctypes.c_float(draw.get("top_p", 1))
    drawing = draw.get("seed", 0), temperature, draw.get("top_k", 0), top_p
    kernels.post(words.ctypes, tokens.ctypes, len(prompt), cached, cap, skip, draft, *drawing)
    cache, kept = prompt[:cached], []
    while table.count:
        position, count, first = table.cached, table.count, table.first_scored
        masks[:] = 0
        kernels.forward()
        rows = PassTable.from_buffer_copy(table).rows[:count]
        allowed = unpack(masks.view(np.int32), VOCABULARY)
        for row in range(first, count):
            seen = cache[:position] + tokens_up_to(rows[row], rows, position)
            logits[row] = np.where(allowed[WIDTH], model(seen), np.inf)  # the head leaves the others out
            assert is_right_mask(allowed[row], grammar.allowed(seen[len(prompt) :]), "top_k" in draw)
        kernels.finish()
        length = int(shared("cache_length", 1)[0])
        cache = (cache[:position] + [row.token for row in rows if row.branches & 1])[:length]
        kept.append((count, length - position))
    assert np.count_nonzero(outbox >> STATUS_SHIFT) == 1
    return (outbox[outbox > 0] % 2**STATUS_SHIFT - 1).tolist(), kept


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    return compiled(HARNESS, tmp_path_factory.mktemp("constrained"))


@pytest.fixture(scope="module")
def grammar(toy_tokenizer):
    return load_grammar(TOOLS, toy_tokenizer, tool_choice="required")


def holds(kernels, model, grammar, prompt, cap, skip=False, draft=True, **draw):
    expected = expected_reply(model, grammar, prompt, cap, skip, **draw)
    kept = passes(grammar, prompt, expected, skip=skip, draft=draft, cap=cap)
    found = decoded(kernels, model, grammar, prompt, cap, skip, draft, len(prompt) - 1, **draw)
    return found == (expected, kept)


@pytest.mark.parametrize("draw", DRAWS, ids=["greedy", "temperature", "top-k and top-p"])
@pytest.mark.parametrize("skip", [True, False])
def test_replies_and_passes_are_the_references_whatever_is_drafted(kernels, grammar, skip, draw):
    for length in (1, 16, 17):
        prompt = list(range(5, 5 + length))
        assert holds(kernels, wandering, grammar, prompt, 30, skip, draft=False, **draw)
        earlier_call = expected_reply(wandering, grammar, prompt, 30, skip, **draw)
        assert holds(kernels, wandering, grammar, [*earlier_call, *prompt], 30, skip, **draw)


def check_valid_calls(kernels, tokenizer, style):
    grammar = load_grammar(EVERY_KIND, tokenizer, style)
    for call in CALLS_OF_EVERY_KIND:
        script = [*encoded(tokenizer, STYLES[style].written([call])), *grammar.end_tokens]
        for prompt in ([*script, 1], [*script[::-1], *script[::2]]):  # whose copies are right, and are not
            expected = script, passes(grammar, prompt, script, cap=len(script))
            model = scripted(prompt + script)
            assert decoded(kernels, model, grammar, prompt, len(script), cached=len(prompt) - 1) == expected


@pytest.mark.parametrize("style", ["json", "qwen", "pythonic"])
def test_a_valid_call_comes_through_unchanged(kernels, toy_tokenizer, style):
    check_valid_calls(kernels, toy_tokenizer, style)


def follows_a_forbidden_copy(kernels, grammar, tokenizer, draw):
    """The prompt holds a call that goes wrong after a long match, and the model would copy all of it."""
    wrong = encoded(
        tokenizer, '{"name": "get_weather", "arguments": {"city": "New York", "days": 3]] or so}}'
    )
    assert len(wrong) > LONG_MATCH + 8
    prompts = ([*range(100, 100 + LONG_MATCH - early), *wrong] for early in (0, 5, 11))
    cases = ([*prompt, *prompt[: -len(wrong)]] for prompt in prompts)
    return all(holds(kernels, scripted(each + wrong), grammar, each, len(wrong), **draw) for each in cases)


@pytest.mark.parametrize("draw", DRAWS[::2], ids=["greedy", "top-k and top-p"])
def test_a_long_copy_stops_where_the_grammar_forbids_it(kernels, grammar, toy_tokenizer, draw):
    assert follows_a_forbidden_copy(kernels, grammar, toy_tokenizer, draw)


def test_that_check_catches_a_copy_that_is_not_walked(tmp_path, grammar, toy_tokenizer):
    faulty = compiled(
        HARNESS, tmp_path, "engine/kernels/constrained.cu", "lane < walked", "lane < pass.count"
    )
    assert not follows_a_forbidden_copy(faulty, grammar, toy_tokenizer, {})


def test_a_copy_that_repeats_itself_fills_its_passes(kernels, toy_tokenizer):
    grammar = load_grammar([tool(record(["x"], x={"type": "string"}))], toy_tokenizer, tool_choice="required")
    start = encoded(toy_tokenizer, '{"name": "f", "arguments": {"x": "')
    script = [*start, *encoded(toy_tokenizer, "a b ") * 40][:100]
    assert holds(kernels, scripted([7, *script]), grammar, [7], len(script))
    assert passes(grammar, [7], script, cap=len(script)).count((WIDTH, WIDTH)) >= 3


def test_every_cap_cuts_the_same_reply(kernels, grammar):
    for cap in range(1, 14):
        assert holds(kernels, wandering, grammar, [7], cap, skip=cap % 2)


def test_a_reply_that_is_forced_whole_takes_no_pass(kernels):
    grammar = load_grammar([tool(record())], tool_choice="f")
    assert decoded(kernels, wandering, grammar, [7], 50, skip=True) == (list(grammar.forced()), [])


@pytest.mark.parametrize(
    "fault",
    [
        ("engine/kernels/constrained.cu", "rows[lane].token == chosen", "true"),
        ("engine/kernels/draft.cuh", "if (!moved && from", "if (from"),
        ("engine/kernels/draft.cuh", "if (own == 1) fork = position;", "fork = position;"),
        ("engine/kernels/constrained.cu", "rows[row].branch() ?", "false ?"),
    ],
    ids=[
        "a wrong guess is kept",
        "a mask is reused at another place",
        "a branch of a branch loses its parent",
        "a side branch counts as cached",
    ],
)
def test_that_check_can_fail(tmp_path, toy_tokenizer, fault):
    faulty = compiled(HARNESS, tmp_path, *fault)
    with pytest.raises(AssertionError):
        check_valid_calls(faulty, toy_tokenizer, "json")
