"""The card's walk and its shortcuts, compiled for the CPU, against the automaton taken a byte at a time."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

from labkit.decode import load_grammar
from labkit.decode.grammar.automaton import START
from tests.conftest import CHECKOUT
from tests.decode.grammar.toys import TOOLS, record, tool

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
HEADER = CHECKOUT / "labkit/decode/kernels/grammar.cuh"
ON_THE_CPU = """
#define __device__
struct uint2 { unsigned x, y; };
struct uint4 { unsigned x, y, z, w; };
template <class T> T __ldg(const T* at) { return *at; }
%s
extern "C" void walk(const Grammar* grammar, int state, unsigned count, Place* after) {
    const Walker walker(grammar);
    for (unsigned t = 0; t < grammar->tokens; ++t)
        after[t] = walker.after({state, count}, walker.spelling(t));
}
"""
TEXT = {"type": "string"}
MIXED = {"anyOf": [TEXT | {"minLength": 3, "maxLength": 5}, TEXT | {"minLength": 8}, {"const": "Pé"}]}
LISTED = [TOOLS[1], tool(record("ab", a=MIXED, b=TEXT) | {"additionalProperties": {"type": "null"}})]


def agrees(header, folder, tokenizer):
    command = [
        "c++",
        "-std=c++17",
        "-shared",
        "-fPIC",
        f"-I{HEADER.parent}",
        "-xc++",
        "-",
        "-o",
        folder / "walk.so",
    ]
    subprocess.run(command, input=ON_THE_CPU % header, text=True, check=True)
    walk, grammar = ctypes.CDLL(folder / "walk.so").walk, load_grammar(LISTED, tokenizer, "qwen")
    words, found = grammar.words().copy(), np.zeros((grammar.vocabulary, 2), np.int32)
    places, seen = [START], {START}
    for place in places:
        expected = [grammar._after(place, token) for token in range(grammar.vocabulary)]
        walk(words.ctypes, *place, found.ctypes)
        if not np.array_equal(found, expected):
            return False
        new = sorted({after for after in expected if after.state >= 0} - seen)
        seen.update(new)
        places += new
    assert len({place.counted for place in places}) > 8
    return True


def test_every_token_leads_to_the_same_place(tmp_path, toy_tokenizer):
    assert agrees(HEADER.read_text(), tmp_path, toy_tokenizer)


def test_a_leap_that_miscounts_is_caught(tmp_path, toy_tokenizer):
    assert not agrees(
        HEADER.read_text().replace("left < state.z", "left <= state.z"), tmp_path, toy_tokenizer
    )
