"""The coherence check passes a faithful decoder, and each check catches a fault planted for it."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pytest

from labkit.decode.grammar.trie import FINISHED, Trie
from labkit.decode.model import neox
from labkit.decode.verify import coherence, trials
from labkit.errors import UsageError
from tests.decode.neox_models import tiny

BOUND, NEW_TOKENS = 0.01, 6
MODEL = tiny(3, hidden=32, intermediate=64, vocabulary=96, positions=46)
NAMES = {(4, 5, 6), (4, 5), (4, 7), (9,), (30, 31, 32, 33), (30, 40), (50, 51), (60, 61)}
TRIE = Trie.build(NAMES, [0], MODEL.config.vocabulary)
_random = np.random.default_rng(0)
PROMPTS = [tuple(_random.integers(1, 96, n).tolist()) for n in (1, 2, 3, 4, 5, 6, 8, 12, 20, 30, 40)]


@cache
def forward(tokens):
    return neox.logits(MODEL, tokens)


def reference(tokens, first):
    return forward(tuple(tokens))[first:]


class Reply(NamedTuple):
    tokens: tuple
    reason: str


class Honest:
    def logits(self, tokens, first=0):
        return reference(tokens, first)

    def scores(self, prompt, reply):
        return self.logits(prompt + reply, len(prompt + reply) - 1)[0]

    def generate(self, prompt, max_tokens, *, trie=None, end_tokens=None):
        assert len(prompt) + max_tokens <= MODEL.config.positions
        reply, node = (), 0
        while len(reply) < max_tokens and node != FINISHED:
            allowed = trie.allowed(node) if trie else np.arange(MODEL.config.vocabulary)
            reply += (int(allowed[self.scores(tuple(prompt), reply)[allowed].argmax()]),)
            node = trie.advance(node, reply[-1]) if trie else 0
        return Reply(reply, "end" if node == FINISHED else "cap")


class Windowed(Honest):
    def __init__(self, window):
        self.window = window

    def logits(self, tokens, first=0):
        stops = range(first + 1, len(tokens) + 1)
        return np.array([reference(tokens[:stop][-self.window :], -1)[0] for stop in stops])


class Offset(Honest):
    def __init__(self, offset):
        self.offset = np.float32(offset)

    def logits(self, tokens, first=0):
        return super().logits(tokens, first) + self.offset


class Leaking(Honest):
    """By far less than the bound, so that only the bits show it."""

    longest = 0

    def logits(self, tokens, first=0):
        self.longest = max(self.longest, len(tokens))
        return super().logits(tokens, first) + np.float32(1e-6 * self.longest)


class Stuck(Honest):
    def scores(self, prompt, reply):
        return super().scores(prompt, ())


class Tampering(Honest):
    def __init__(self, change):
        self.change = change

    def generate(self, *args, **options):
        reply = super().generate(*args, **options)
        return reply._replace(tokens=self.change(reply.tokens))


class OtherTrie(Honest):
    def __init__(self, trie):
        self.trie = trie

    def generate(self, prompt, max_tokens, *, trie=None, end_tokens=None):
        return super().generate(prompt, max_tokens, trie=trie and self.trie)


def judge(decoders, **changes):
    given = {"reference": reference, "prompts": PROMPTS, "trie": TRIE, "names": NAMES, "bound": BOUND}
    table = coherence.check_coherence(decoders, **given | {"new_tokens": NEW_TOKENS} | changes)
    return table.set_index(["decoder", "check"])


def failed(decoder, **changes):
    rows = judge({"it": decoder}, **changes).loc["it"]
    return set(rows.index[rows.failures > 0])


def test_a_faithful_decoder_passes_every_check_beside_a_faulty_one():
    table = judge({"blind": Windowed(1), "honest": Honest()})
    rows = table.loc["honest"]
    assert list(rows.columns) == ["cases", "failures", "near_ties", "worst"]
    assert len(rows) == 8 and (rows.cases > 0).all() and not rows.failures.any()
    assert rows.cases["logits"] == sum(len(prompt) + NEW_TOKENS for prompt in PROMPTS)
    assert table.loc["blind"].failures.any()


@pytest.mark.parametrize(
    ("decoder", "checks"),
    [
        (Windowed(1), {"logits", "greedy_free", "greedy_constrained", "follows_prompt", "early_token"}),
        (Windowed(16), {"logits", "early_token"}),
        (Stuck(), {"greedy_free", "repetition"}),
        (OtherTrie(None), {"greedy_constrained", "listed_name"}),
        (Offset(np.where(np.arange(96) == 95, np.nan, 0)), {"logits", "early_token", "isolation"}),
        (Tampering(lambda tokens: tokens[:-1]), {"greedy_free", "listed_name"}),
        (Tampering(lambda tokens: ()), {"greedy_free", "greedy_constrained", "listed_name"}),
        (Tampering(lambda tokens: (*tokens, 1)), {"greedy_free", "greedy_constrained", "listed_name"}),
        (Tampering(lambda tokens: (-1, *tokens[1:])), {"greedy_free", "greedy_constrained", "listed_name"}),
    ],
    ids=["blind", "window", "stuck", "no trie", "nan", "short", "empty", "long", "no token"],
)
def test_a_planted_fault_fails_its_checks(decoder, checks):
    assert failed(decoder) >= checks


def test_a_leak_inside_the_bound_fails_isolation_alone():
    assert failed(Leaking()) == {"isolation"}


def test_an_error_that_changes_no_token_fails_logits_alone():
    assert failed(Offset(0.9 * BOUND)) == set()
    assert failed(Offset(1.1 * BOUND)) == {"logits"}


def test_a_wrongly_built_trie_cannot_vouch_for_itself():
    wrong = Trie.build([(4,), (30, 31)], [0], MODEL.config.vocabulary)
    assert "listed_name" in failed(Honest(), trie=wrong)


def test_near_ties_are_counted_and_pass():
    rows = judge({"it": Offset(0.099 * (-1) ** np.arange(96))}, bound=0.1).loc["it"]
    assert rows.near_ties["greedy_free"] > 0 and not rows.failures.any()


def test_a_check_with_no_cases_fails():
    rows = judge({"it": Honest()}, bound=100).loc["it"].loc[["follows_prompt", "early_token"]]
    assert (rows.cases == 0).all() and (rows.failures == 1).all() and rows.worst.isna().all()


def test_a_long_context_is_judged_the_same_in_pieces(monkeypatch):
    decoders = {"stuck": Stuck(), "window": Windowed(16)}
    whole = judge(decoders)
    monkeypatch.setattr(trials, "_WINDOW", 5)
    np.testing.assert_allclose(judge(decoders), whole, atol=1e-4)


def test_decoders_that_agree_share_the_references_work():
    def calls(decoders):
        seen = []
        judge(decoders, reference=lambda *request: seen.append(request) or reference(*request))
        return len(seen)

    assert calls({"a": Honest(), "b": Honest()}) == calls({"a": Honest()})


def test_a_name_longer_than_a_free_reply_still_fits_the_context():
    assert not {"listed_name", "greedy_constrained"} & failed(Honest(), prompts=[(1,) * 45], new_tokens=1)


@pytest.mark.parametrize(
    "changes", [{"prompts": []}, {"prompts": [()]}, {"names": []}, {"bound": np.nan}, {"new_tokens": 0}]
)
def test_what_cannot_be_judged_is_refused(changes):
    with pytest.raises(UsageError):
        judge({"it": Honest()}, **changes)
