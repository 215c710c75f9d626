"""Our masks and forced tokens against llguidance's, on the real SmolLM2's tokenizer."""

import numpy as np
import pytest

from harness.own_calls import OWN_CALLS
from labkit.decode import load_grammar
from labkit.decode.grammar.tokenizer import Tokenizer
from labkit.decode.verify.peer_grammars import Llguidance


@pytest.fixture(scope="module")
def walk(smollm2):
    llguidance, tokenizer = Llguidance(smollm2.folder), Tokenizer(smollm2.folder)

    def prefixes(case, their_tools=None):
        grammar, matcher = (
            load_grammar(case.tools, smollm2.folder),
            llguidance.matcher(their_tools or case.tools),
        )
        ids = next(tokenizer.encode([case.text]))
        for n in range(len(ids)):
            yield grammar, ids[:n], matcher
            matcher.consume_token(ids[n])

    return prefixes


def differing(grammar, prefix, matcher):
    """Where llguidance has forced tokens its mask holds only the first, so there each of ours is tried."""
    ours = grammar.allowed(prefix).tolist()
    if matcher.compute_ff_tokens():
        return {grammar.text([t]) for t in ours if not matcher.validate_tokens([t])}
    theirs = np.flatnonzero(np.frombuffer(matcher.compute_logit_bias(), np.uint8)).tolist()
    return {grammar.text([t]) for t in set(ours) ^ set(theirs)}


def test_masks_agree_but_for_what_llguidance_leaves_out_of_json(walk):
    found = set().union(*(differing(*at) for case in OWN_CALLS[2::4] for at in walk(case)))
    # It allows neither the escape \/ nor the byte 0x7f.
    assert {text for text in found if "\\/" not in text and "\x7f" not in text} == set()


def test_that_check_can_fail(walk):
    case = OWN_CALLS[0]
    assert any(
        "forecast" in text or text == "fore" for at in walk(case, case.tools[:1]) for text in differing(*at)
    )


def test_forced_tokens_agree(walk):
    pairs = [
        ([t for t in grammar.forced(prefix) if t not in grammar.end_tokens], matcher.compute_ff_tokens())
        for case in OWN_CALLS
        for grammar, prefix, matcher in walk(case)
    ]
    assert [pair for pair in pairs if pair[0] != pair[1]] == []
    assert sum(bool(ours) for ours, _ in pairs) > len(pairs) / 2
