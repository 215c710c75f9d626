"""Our trie against llguidance, which works from the names' bytes, on real tokenizers."""

import json
import re

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from llguidance import LLMatcher, LLTokenizer
from llguidance.numpy import allocate_token_bitmask, fill_next_token_bitmask

from labkit.decode.grammar.tools import load_tools
from labkit.decode.grammar.trie import FINISHED, Trie
from labkit.errors import UsageError

#: The vocabulary and the end token, from each model's config.json.
MODELS = {"openai-community/gpt2": (50257, 50256), "HuggingFaceTB/SmolLM2-135M-Instruct": (49152, 2)}
NAMES = [
    *("get", "get_user", "get_users", "getUserById", "files.read", "files.read_many", "s3-put-2024"),
    *("météo", "天気予報", "погода", "طقس", "send_😀", "<|endoftext|>", "<|im_end|>"),
    *(f"{verb}_{noun}" for verb in ("list", "create", "delete") for noun in ("issue", "issues", "branch")),
]


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    try:
        file = hf_hub_download(request.param, "tokenizer.json")
    except Exception as error:
        pytest.skip(f"The tokenizer of {request.param} cannot be downloaded: {type(error).__name__}")
    return request.param, LLTokenizer(file, eos_token=MODELS[request.param][1])


@pytest.fixture
def path(tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps(NAMES))
    return tmp_path / "tools.json"


def compare(trie, tokenizer, texts):
    """Walks every path of `trie` beside llguidance, and returns the text of each."""
    grammar = LLMatcher.grammar_from_regex("|".join(re.sub(r"([.|])", r"\\\1", text) for text in texts))
    theirs, spelled = allocate_token_bitmask(1, tokenizer.vocab_size), []
    pending = [(0, [], LLMatcher(tokenizer, grammar, log_level=0))]
    while pending:
        node, tokens, matcher = pending.pop()
        assert not matcher.is_error(), matcher.get_error()
        fill_next_token_bitmask(matcher, theirs)
        ours = trie.bitmask(node)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs[0].shape)
        assert ours.any()
        assert not np.any(ours & ~theirs[0]), f"we allow more than llguidance after {tokens}"
        for token in trie.allowed(node).tolist():
            if (child := trie.advance(node, token)) == FINISHED:
                assert matcher.is_accepting()
                spelled.append(tokenizer.decode_bytes(tokens).decode())
            else:
                ahead = matcher.deep_copy()
                assert ahead.consume_token(token)
                pending.append((child, [*tokens, token], ahead))
    return spelled


@pytest.mark.parametrize("prefix", ["", " ", '"name": '])
def test_llguidance_accepts_every_path_and_every_mask(model, path, prefix):
    name, tokenizer = model
    tools, texts = load_tools(path, name, prefix=prefix, suffix=""), [prefix + name for name in NAMES]
    assert (tools.trie.vocabulary, *tools.trie.end_tokens) == MODELS[name]
    assert not tools.warnings
    assert sorted(compare(tools.trie, tokenizer, texts)) == sorted(texts)


@pytest.mark.parametrize("fault", ["stray name", "early end", "wrong prefix", "bit order"])
def test_the_comparison_can_fail(model, path, monkeypatch, fault):
    name, tokenizer = model
    tools = load_tools(path, name, prefix=" " if fault == "wrong prefix" else "", suffix="")
    extra = {"stray name": ["put"], "early end": ["files"]}.get(fault, [])
    sequences = [*tools.sequences, *map(tokenizer.tokenize_str, extra)]
    if fault == "bit order":
        right = Trie.bitmask
        monkeypatch.setattr(Trie, "bitmask", lambda self, node: right(self, node).byteswap())
    with pytest.raises(AssertionError, match="we allow more"):
        compare(Trie.build(sequences, tools.trie.end_tokens, tools.trie.vocabulary), tokenizer, NAMES)


def test_a_suffix_allows_the_tokens_of_a_whole_call(model, tmp_path):
    name, theirs = model
    (path := tmp_path / "tools.txt").write_text("get_issue\nget_issue_comments")
    tools = load_tools(path, name, prefix='{"name": "', suffix='",')
    trie, node = tools.trie, 0
    for token in theirs.tokenize_str('{"name": "get_issue", "arguments": {}}'):
        if trie.accepting[node]:
            break
        assert token in trie.allowed(node)
        node = trie.advance(node, token)
    assert (theirs.decode_str([token]), tools.warnings) == (' "', ())


@pytest.mark.parametrize(
    "around", [{}, {"prefix": " "}, {"prefix": '"'}, {"prefix": '"', "suffix": '"'}], ids=str
)
def test_a_trie_in_which_the_longer_name_would_always_win_is_refused(model, tmp_path, around):
    (path := tmp_path / "tools.txt").write_text("get_issue\nget_issue_comments")
    with pytest.raises(UsageError, match=r"'get_issue' begins 'get_issue_comments'.*suffix"):
        load_tools(path, model[0], **around)
    path.write_text("get_issue\nget_comments")
    assert len(load_tools(path, model[0], **around).names) == 2
