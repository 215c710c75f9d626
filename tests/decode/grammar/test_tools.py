"""load_tools and its description, with tokenizers small enough to work out on paper."""

import json
import random
import re
import string

import pytest
from huggingface_hub import hf_hub_download

from labkit.decode.grammar.fit import as_text, describe
from labkit.decode.grammar.tools import load_tools
from labkit.errors import UsageError

PIECES = ["[UNK]", "</s>", "<stop>", "a", "b", " ", "<", "/", "s", ">", "ab", " a"]
UNK, EOS, STOP, A, B, SPACE, LESS, SLASH, S, MORE, AB, SPACE_A = range(12)
FLAGS = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}


def spec(special=(UNK, EOS, STOP), model=(), **more):
    """A BPE that merges " a" before "ab"."""
    vocab = {piece: id for id, piece in enumerate(PIECES)}
    bpe = {"type": "BPE", "vocab": vocab, "merges": [[" ", "a"], ["a", "b"]], "unk_token": "[UNK]"}
    return {
        "version": "1.0",
        "added_tokens": [{"id": id, "content": PIECES[id], **FLAGS} for id in special],
        "decoder": {"type": "Fuse"},
        "model": {**bpe, **dict(model)},
        **more,
    }


@pytest.fixture
def save(tmp_path):
    def call(name, value):
        (tmp_path / name).write_text(json.dumps(value))
        return tmp_path / name

    return call


@pytest.fixture
def load(save):
    def call(names, tokenizer=None, **options):
        tokenizer = save("tokenizer.json", tokenizer) if isinstance(tokenizer, dict) else tokenizer
        return load_tools(save("tools.json", names), tokenizer, **options)

    return call


@pytest.mark.parametrize("tokenizer", [None, "bytes"])
def test_bytes(load, tokenizer):
    tools = load(["hi", "é", "hi", "h"], tokenizer)
    assert (tools.names, tools.sequences) == (("hi", "é", "h"), ((104, 105), (0xC3, 0xA9), (104,)))
    assert (tools.trie.vocabulary, tools.trie.end_tokens, tools.warnings) == (257, (256,), ())
    assert tools.trie.allowed(tools.trie.advance(0, 104)).tolist() == [105, 256]


def test_a_tokenizer_file_or_its_folder(load, tmp_path):
    tools = load(["ab", "ba"], spec())
    assert (tools.sequences, tools.trie.vocabulary, tools.warnings) == (((AB,), (B, A)), 12, ())
    assert tools.trie.advance(0, A) < 0  # a, b also spells ab, but is not how the tokenizer does
    assert load(["ab", "ba"], str(tmp_path)).sequences == tools.sequences


def test_the_prefix_is_in_the_trie_and_can_merge_with_a_name(load):
    tools = load(["ab", "b"], spec(), prefix=" ")
    assert (tools.names, tools.sequences) == (("ab", "b"), ((SPACE_A, B), (SPACE, B)))
    assert load(["a"], prefix='"').sequences == ((34, 97),)


def test_the_suffix_is_in_the_trie_and_can_merge_with_a_name(load):
    tools = load(["a", "ab"], spec(), suffix="b")
    assert (tools.suffix, tools.sequences) == ("b", ((AB,), (AB, B)))
    trie = load(["a", "ab"], suffix='"').trie
    assert trie.allowed(trie.advance(0, ord("a"))).tolist() == [ord('"'), ord("b")]


@pytest.mark.parametrize(
    ("prefix", "suffix", "warns"),
    [
        ('{"name": "', "", True),
        ('{"name": "mcp_', "", True),
        ('", "name": "', "", True),
        ("call('", ")", True),
        ('{"name": "', '",', False),
        ('{"name": ', "", False),
        ("Let's call ", "", False),
    ],
)
def test_a_quote_left_open_gives_a_warning(load, prefix, suffix, warns):
    warnings = load(["a"], prefix=prefix, suffix=suffix).warnings
    assert ["--suffix" in warning for warning in warnings] == [True] * warns


METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
PREPEND = [
    {"type": "Prepend", "prepend": "▁"},
    {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
]
SENTENCEPIECE = {
    "Llama 2": {"normalizer": {"type": "Sequence", "normalizers": PREPEND}},
    "Mistral": {"pre_tokenizer": METASPACE | {"prepend_scheme": "first", "split": False}},
    "T5": {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, METASPACE]}},
}


@pytest.mark.parametrize("style", SENTENCEPIECE)
def test_sentencepiece_adds_no_space_before_a_prefix(load, style):
    pieces = ["?", "▁", "a", "b", "=", "0", "7", "▁a", "▁=", "0="]
    model = {"type": "Unigram", "unk_id": 0, "vocab": [[piece, -1.0] for piece in pieces]}
    saved = {**spec(()), "model": model, **SENTENCEPIECE[style]}
    for prefix, expected in [("=", "= a b"), (" ", "▁a b"), ("b =", "b ▁= a b"), ("", "▁a b")]:
        assert [pieces[id] for id in load(["ab"], saved, prefix=prefix).sequences[0]] == expected.split()


def test_tokens_added_in_the_config_alone_are_used(load, save):
    added = {"13": {"content": "<call>"}, "12": {"content": "<done>", "special": True}}
    added[str(EOS)] = {"content": "</s>", "special": True}
    save("tokenizer_config.json", {"eos_token": "<done>", "added_tokens_decoder": added})
    tools = load(["ab", "b"], spec(), prefix="<call>")
    assert (tools.sequences, tools.warnings) == (((13, AB), (13, B)), ())
    assert (tools.trie.vocabulary, tools.trie.end_tokens) == (14, (12,))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"added_tokens_decoder": {"3": {"content": "<call>"}}}, "'<call>' (id 3)"),
        ({"added_tokens_decoder": {"40": {"content": "<call>"}}}, "'<call>' (id 40)"),
        ({"added_tokens_decoder": ["<call>"]}, "no added tokens"),
        ({"eos_token": "<done>"}, "end token '<done>'"),
    ],
)
def test_a_configured_token_that_cannot_be_used_is_named(load, save, config, message):
    save("tokenizer_config.json", config)
    tools = load(["a"], spec())
    assert [message in warning for warning in tools.warnings] == [True]
    assert (tools.trie.vocabulary, tools.trie.end_tokens) == (12, (EOS,))


def test_settings_saved_for_training_are_ignored(load):
    padding = {"strategy": {"Fixed": 8}, "direction": "Right", "pad_id": 0, "pad_type_id": 0}
    saved = spec(
        model={"dropout": 1.0},
        padding={**padding, "pad_token": "[UNK]", "pad_to_multiple_of": None},
        truncation={"max_length": 1, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
        post_processor={"type": "BertProcessing", "sep": ["</s>", EOS], "cls": ["<stop>", STOP]},
    )
    assert load(["abba"], saved).sequences == ((AB, B, A),)


def test_a_name_that_spells_a_special_token_stays_text(load):
    assert load(["</s>"], spec()).sequences == ((LESS, SLASH, S, MORE),)
    assert "encoded as text" in load(["a"], spec(), prefix="</s>").warnings[0]


def test_a_dropped_character_gives_a_warning(load):
    (warning,) = load(["azb"], spec(model={"unk_token": None})).warnings
    assert "'azb' decode to 'ab'" in warning


@pytest.mark.parametrize(
    ("files", "ends"),
    [
        ({}, (EOS,)),
        ({"tokenizer_config.json": {"eos_token": "<stop>"}}, (STOP,)),
        ({"special_tokens_map.json": {"eos_token": {"content": "<stop>"}}}, (STOP,)),
        ({"config.json": {"eos_token_id": STOP}}, (STOP,)),
        ({"generation_config.json": {"eos_token_id": [STOP, EOS]}}, (EOS, STOP)),
        (
            {
                "generation_config.json": {"eos_token_id": EOS},
                "tokenizer_config.json": {"eos_token": "<stop>"},
            },
            (EOS, STOP),
        ),
    ],
)
def test_end_tokens_are_found_unless_given(load, save, files, ends):
    for name, value in files.items():
        save(name, value)
    assert load(["a"], spec()).trie.end_tokens == ends
    assert load(["a"], spec(), end_tokens=[]).trie.end_tokens == ends
    assert load(["a"], spec(), end_tokens=[MORE, UNK]).trie.end_tokens == (UNK, MORE)


def test_a_copied_tokenizer_ignores_the_config_beside_it(load, save):
    save("config.json", {"eos_token_id": STOP})
    assert load(["a"], save("copy.json", spec())).trie.end_tokens == (EOS,)


def test_with_no_end_token_one_past_the_vocabulary_stands_in(load):
    tools = load(
        ["a"], {**spec(()), "model": {"type": "WordLevel", "vocab": {"a": 40, "?": 0}, "unk_token": "?"}}
    )
    assert (tools.trie.end_tokens, tools.trie.vocabulary) == ((41,), 42)
    assert "No end token" in tools.warnings[0]


def test_token_ids(load):
    tools = load([[7, 900], [7]])
    assert tools.names == tools.sequences == ((7, 900), (7,))
    assert (tools.trie.vocabulary, tools.trie.end_tokens, len(tools.warnings)) == (902, (901,), 1)
    given = load([[7, 900]], end_tokens=[2, 1000])
    assert (given.trie.vocabulary, given.trie.end_tokens, given.warnings) == (1001, (2, 1000), ())
    assert load([[11]], spec()).trie.vocabulary == 12


WORDS = {**spec(), "model": {"type": "WordLevel", "vocab": spec()["model"]["vocab"], "unk_token": "[UNK]"}}


@pytest.mark.parametrize(
    ("names", "tokenizer", "options", "message"),
    [
        (["ab", "AB"], spec(normalizer={"type": "Lowercase"}), {}, "cannot tell 'ab' from 'AB'"),
        (["a", "az"], spec(), {}, "cannot spell 'az': it gives its unknown token"),
        (["z"], spec(model={"unk_token": None}), {}, "'z' into no tokens"),
        (["z"], spec(model={"unk_token": None}), {"prefix": " "}, "'z' into no tokens"),
        (["</s>"], WORDS, {}, "without its special token '</s>'"),
        ([[12]], spec(), {}, "id 12, out of range for the tokenizer's ids, 0 to 11"),
        ([[257]], "bytes", {}, "id 257, out of range"),
        ([[2**22]], None, {}, "0 to 4,194,303"),
        ([[10**30]], None, {}, "out of range"),
        ([[A, EOS]], spec(), {}, "(3, 1) contains the end token 1"),
        (["a"], None, {"end_tokens": [97]}, "'a' contains the end token 97"),
        (["a"], None, {"end_tokens": [257]}, "end token 257 is out of range"),
        (["a"], None, {"end_tokens": [-1]}, "end token -1 is out of range"),
        ([[1]], None, {"prefix": " "}, "holds token ids"),
        ([[1]], None, {"suffix": " "}, "A suffix is text"),
        (["a"], None, {"prefix": "\udcff"}, "not valid Unicode"),
        (["a"], None, {"prefix": " " * 1025}, "limit of 1,024"),
        (["a"], {"eos_token": "</s>"}, {}, "not a usable tokenizer.json"),
        (["a"], {"model": {"type": "Novel"}}, {}, "not a usable tokenizer.json"),
        (["a"], "absent/tokenizer.json", {}, "no tokenizer file"),
        (["a"], "", {}, "no tokenizer file"),
    ],
)
def test_refusals(load, names, tokenizer, options, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        load(names, tokenizer, **options)


def test_a_hub_name_brings_its_config_or_says_what_to_check(load, save, hub):
    save("model/tokenizer.json", spec())
    save("model/generation_config.json", {"eos_token_id": STOP})
    save("model/model.safetensors", "large")
    hf_hub_download("lab/tiny", "tokenizer.json")  # as another program leaves the cache
    for _ in ("completed", "from the cache"):
        assert "model.safetensors" not in hub.downloads()
        hub.requests.clear()
        assert load(["a"], "lab/tiny").trie.end_tokens == (STOP,)
    assert not hub.requests
    with pytest.raises(UsageError, match=r"'lab/typo' .* could not be fetched"):
        load(["a"], "lab/typo")


def test_the_description(load):
    description = describe(load(["get", "got", "g", "put"]))
    assert json.loads(json.dumps(description)) == description
    # The root, g, ge, get, go, got, p, pu, put; then 64 bytes of end tokens and one closing entry.
    expected = {"nodes": 9, "max_children": 2, "bytes": 64 + 8 * 10, "fits_constant_memory": True}
    assert {**description, **expected, "names": ["get", "got", "g", "put"]} == description
    assert "canonical" in as_text(description)
    assert "constant" not in as_text(description).lower()
    assert describe(load([[1, 2]]))["names"] == [[1, 2]]


@pytest.mark.parametrize("count", [100, 5000])
@pytest.mark.parametrize("prefix", ["", " " * 500])
def test_about_as_many_names_fit_as_estimated(load, count, prefix):
    rng = random.Random(1)
    names = ["".join(rng.choices(string.ascii_lowercase, k=12)) for _ in range(count + 1000)]
    description = describe(load(sorted(names[:count]), prefix=prefix))
    estimate = description["names_that_would_fit"]
    assert load(names[: int(estimate * 0.9)], prefix=prefix).trie.fits_constant_memory
    assert not load(names[: int(estimate * 1.1)], prefix=prefix).trie.fits_constant_memory
    assert description["fits_constant_memory"] == (count == 100)


def test_names_cannot_garble_a_terminal(load):
    tools = load(["\x1b[2Jget", "a\rb\n\x9b\u202e", "天気"], prefix="\x07")
    text = as_text(describe(tools))
    assert all(line.isprintable() for line in [*text.split("\n"), *tools.warnings])
    assert "\\x1b[2Jget" in text
    assert "天気" in text
