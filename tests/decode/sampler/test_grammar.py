"""The sampler's kernel under a grammar, run on the CPU, against NumPy and the CPU's masks."""

import numpy as np

from labkit.decode import load_grammar
from labkit.decode.sampler.reference import gumbel, truncated
from tests.decode.grammar.toys import TOOLS
from tests.decode.on_cpu import compiled, needs_compiler

pytestmark = needs_compiler
ROWS, SEED, TEMPERATURE, TOP_K, TOP_P = 3, 5, 0.8, 30, 0.9


def harness(vocabulary):
    return f"""
    #define FORMAT FLOAT32
    #define CONSTRAINT GRAMMAR
    #define VOCABULARY {vocabulary}
    #define END_TOKENS NO_TOKEN
    #define TOKEN int
    #define PAD -1
    #define RANDOM true
    #define TOP_K {TOP_K}u
    #define TOP_P {TOP_P}f
    #define ALIGNED false
    #define UNROLL 1
    #define HISTORY false
    #define LOOP false
    #include "labkit/decode/sampler/kernels/sampler.cu"
    GridReduction reductions[{ROWS}];
    GrammarRow grammar_rows[{ROWS}];
    int states[{ROWS}];
    unsigned steps[{ROWS}], epochs[{ROWS}];
    unsigned long long seeds[{ROWS}];

    extern "C" void step(const char* logits, const void* grammar, int* tokens) {{
        std::fill_n(seeds, {ROWS}, {SEED});
        warps::launch({{2, {ROWS}}}, THREADS, [=] {{
            sample(logits, grammar, VOCABULARY, 0, reductions, states, steps, tokens, seeds, epochs,
                   {TEMPERATURE}, 0, nullptr, 0, nullptr, 0, grammar_rows);
        }});
    }}
    """


def draws_agree(tokenizer, folder, *fault):
    grammar, rng = load_grammar(TOOLS[:2], tokenizer, tool_choice="required"), np.random.default_rng(0)
    kernels, words = compiled(harness(grammar.vocabulary), folder, *fault), grammar.words().copy()
    is_space = np.array([grammar.text([token]).isspace() for token in range(grammar.vocabulary)])
    replies, tokens = [[] for _ in range(ROWS)], np.zeros(ROWS, np.int32)
    for step in range(1000):
        rows = np.float32(rng.normal(0, 2, (ROWS, grammar.vocabulary)) - 4 * is_space)
        kernels.step(rows.ctypes, words.ctypes, tokens.ctypes)
        if (tokens == -1).all():
            break
        noise = gumbel(SEED, ROWS, step, grammar.vocabulary)
        for reply, row, added, token in zip(replies, rows.astype(float), noise, tokens.tolist(), strict=True):
            expected = -1
            if len(allowed := grammar.allowed(reply)):
                row[~np.isin(np.arange(len(row)), allowed)] = -np.inf
                kept = truncated(row, TEMPERATURE, TOP_K, TOP_P) > 0
                expected = np.where(kept, row + TEMPERATURE * added, -np.inf).argmax()
                reply.append(expected)
            if token != expected:
                return False
    return all(grammar.accepts(reply[:-1]) for reply in replies)


def test_each_row_writes_the_call_that_numpy_does(toy_tokenizer, tmp_path):
    assert draws_agree(toy_tokenizer, tmp_path)


def test_that_check_can_fail(toy_tokenizer, tmp_path):
    assert not draws_agree(
        toy_tokenizer, tmp_path, "sampler/kernels/sampler.cu", "walk.write_back(place);", ""
    )
