"""A grammar's styles, tool lists, tokenizers and prompts."""

import json
import random
import shutil

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from labkit.decode import load_grammar
from labkit.decode.grammar.passes import passes
from labkit.errors import UsageError
from tests.decode.grammar.toys import TOOLS, random_reply, record, tool
from tests.decode.llama_models import SMOLLM2

CALLS = [
    {"name": "get_weather", "arguments": {"city": "{Zürich}", "days": 3}},
    {"name": "stop", "arguments": {}},
]
ONE, TWO = (json.dumps(call, ensure_ascii=False) for call in CALLS)
LLAMA = ONE.replace('"arguments"', '"parameters"')
SCHEMA = record(["a"], a={"type": "integer"})
QUESTION = [{"role": "user", "content": "Is it <b>cold</b> in Zürich?"}]


def encoded(folder, text):
    return Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids


@pytest.mark.parametrize(
    ("style", "text", "count"),
    [
        ("json", ONE, 1),
        ("json", ONE + TWO, 0),
        ("json", ONE.replace(": ", ":"), 0),
        ("qwen", f"<tool_call>\n{ONE}\n</tool_call>", 1),
        ("qwen", f"Say {{é}} <tool_ <<tool_call>\n{ONE}\n</tool_call>\n<tool_call>\n{TWO}\n</tool_call>", 2),
        ("qwen", f"<tool_call> no <tool_call>\n{ONE}\n</tool_call>", 0),
        ("qwen", "No call at all.", 0),
        ("qwen", f"<|im_start|><tool_call>\n{ONE}\n</tool_call>", 0),
        ("llama3", LLAMA, 1),
        ("llama3", f"<|python_tag|>{LLAMA}", 1),
        ("llama3", ONE, 0),
        ("smollm2", f"<tool_call>[{ONE}, {TWO}]</tool_call>", 2),
        ("smollm2", "<tool_call>[]</tool_call>", 0),
    ],
)
def test_styles(toy_tokenizer, style, text, count):
    grammar, ids = load_grammar(TOOLS, toy_tokenizer, style), encoded(toy_tokenizer, text)
    assert grammar.accepts(ids) == bool(count)
    if count:
        assert grammar.text(ids) == text
        assert grammar.parse(ids) == grammar.parse([*ids, *grammar.end_tokens]) == CALLS[:count]
        assert not grammar.accepts(ids[:-1]) and not grammar.accepts([*ids, *grammar.end_tokens])


def test_a_special_marker_is_forced_as_its_token(toy_tokenizer):
    assert (
        load_grammar(TOOLS, toy_tokenizer, "smollm2").forced()[0] == encoded(toy_tokenizer, "<tool_call>")[0]
    )


@pytest.mark.parametrize("style", ["json", "qwen"])
def test_the_allowed_set_is_every_token_that_leads_somewhere(toy_tokenizer, style):
    grammar, by_bytes = load_grammar(TOOLS[:2], toy_tokenizer, style), load_grammar(TOOLS[:2], "bytes", style)
    text = '{"name": "get_tags", "arguments": {"tags": ["東京 \\"12345", "é"'
    ids = encoded(toy_tokenizer, text if style == "json" else f"é <tool_call>\n{text}")[:-1]
    for n in range(len(ids) + 1):
        before = b"".join(map(grammar._spelling, ids[:n]))
        place = by_bytes._place(before)
        each = [
            t
            for t in range(grammar.vocabulary)
            if by_bytes._automaton.walk(place, grammar._spelling(t)).state >= 0
        ]
        assert grammar.allowed(ids[:n]).tolist() == each
    assert not len(grammar.allowed([*ids, 10**6])) and not len(grammar.allowed([-1]))


def test_parse_says_why_it_cannot(toy_tokenizer):
    grammar, ids = load_grammar(TOOLS, toy_tokenizer), encoded(toy_tokenizer, ONE)
    for tokens, cause in [
        (ids[:-2], "cut short"),
        (ids[1:], "no reply of this grammar"),
        (ONE, "tokenise text first"),
    ]:
        with pytest.raises(UsageError, match=cause):
            grammar.parse(tokens)


@pytest.mark.parametrize(
    "listed",
    [
        {"tools": [{"type": "function", "function": tool(SCHEMA)}]},
        {"jsonrpc": "2.0", "result": {"tools": [{"name": "f", "inputSchema": SCHEMA}]}},
        [{"name": "f", "input_schema": SCHEMA}],
        {"tools": [{"functionDeclarations": [{"name": "f", "parametersJsonSchema": SCHEMA}]}]},
        {"toolConfig": {"tools": [{"toolSpec": {"name": "f", "inputSchema": {"json": SCHEMA}}}]}},
        {"tools": json.dumps([tool(json.dumps(SCHEMA))])},
    ],
    ids=["OpenAI", "MCP", "Anthropic", "Gemini", "Bedrock", "as text"],
)
def test_each_shape_of_list_keeps_its_schema_from_memory_and_from_a_file(tmp_path, listed):
    (path := tmp_path / "tools.json").write_text(json.dumps(listed), "utf-16")
    for grammar in (load_grammar(listed), load_grammar(path)):
        assert not grammar.warnings
        assert [grammar.accepts(b'{"name": "f", "arguments": {"a": %s}}' % a) for a in (b"1", b"1.5")] == [
            True,
            False,
        ]


@pytest.mark.parametrize(
    "text", ["f\ng\n", "name,description\nf,x\ng,y\n", "[[102], [103]]", '[{"name": "f"}, "g"]']
)
def test_a_list_of_names_takes_any_object_and_says_so(tmp_path, text):
    (path := tmp_path / "tools").write_text(text)
    grammar = load_grammar(path)
    assert grammar.names == ("f", "g") and "2 tool(s) have no JSON Schema" in grammar.warnings[0]
    assert grammar.accepts(b'{"name": "g", "arguments": {"k": [1]}}') and not grammar.accepts(
        b'{"name": "g", "arguments": 1}'
    )


def test_arguments_straight_under_parameters_are_no_schema():
    flat = {"query": {"type": "str"}, "items": {"type": "list"}, "type": {"type": "str"}}
    assert "no JSON Schema" in load_grammar([tool(flat)]).warnings[0]


def test_names_are_text_and_two_schemas_of_one_are_both_kept():
    names = ['a"b\\', "me\u0301te\u0301o", "tools"]
    grammar = load_grammar(
        [*(tool(SCHEMA, name) for name in names), tool(record(["tools"], tools=True), "tools")]
    )
    for name, arguments, right in [
        (names[0], {"a": 1}, True),
        ("météo", {"a": 1}, True),
        ("météo", {}, False),
        ("tools", {"a": 1}, True),
        ("tools", {"tools": 1}, True),
    ]:
        assert (
            grammar.accepts(json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False).encode())
            == right
        )
    assert "different schemas" in grammar.warnings[-1]


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ([[]], {}, "the list is empty"),
        ([{1, 2}], {}, "a file's path, or lists and dicts"),
        ([TOOLS, "bytes", "xml"], {}, "json, qwen, llama3, smollm2"),
        ([TOOLS, object()], {}, "tokenizer.json"),
        ([TOOLS], {"depth": 0}, "depth is from 1 to 8"),
        ([TOOLS], {"end_tokens": [999]}, "not all within"),
        ([[[300]]], {}, "spell no name"),
    ],
)
def test_bad_input_is_refused_with_its_cause(arguments, options, cause):
    with pytest.raises(UsageError, match=cause):
        load_grammar(*arguments, **options)


def test_a_sentencepiece_tokenizer_spells_spaces_and_single_bytes(tmp_path):
    tokenizer = Tokenizer(models.BPE(byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    tokenizer.train_from_iterator(
        [ONE.replace("ü", ""), TWO, "07za"], trainers.BpeTrainer(special_tokens=["</s>"], show_progress=False)
    )
    spec = json.loads(tokenizer.to_str())
    spec["model"]["vocab"] |= {f"<0x{n:02X}>": len(spec["model"]["vocab"]) + n for n in range(256)}
    (tmp_path / "tokenizer.json").write_text(json.dumps(spec))
    grammar, ids = load_grammar(TOOLS, tmp_path), encoded(tmp_path, ONE)
    assert grammar.parse(ids) == CALLS[:1] and grammar.text(ids) == f" {ONE}"
    assert grammar.forced(ids[:1]) == tuple(ids[1 : 1 + len(grammar.forced(ids[:1]))])
    assert grammar.parse(random_reply(grammar, random.Random(0)))

    Tokenizer(models.WordPiece({"[UNK]": 0}, unk_token="[UNK]")).save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(UsageError, match="byte-level or a SentencePiece"):
        load_grammar(TOOLS, tmp_path)


def test_passes_are_counted_as_by_hand():
    grammar = load_grammar([tool(record(["x"], x={"type": "string"}))])
    reply = [*b'{"name": "f", "arguments": {"x": "hello"}}', 256]
    assert passes(grammar, [1], reply, skip=False, draft=False) == [1] * 43
    assert passes(grammar, [1], reply, draft=False) == [16, 16, 3, 1, 1, 1, 1, 1]
    # The value is first guessed to be the name again, as `f"}}`. After its h, `ello"}}` is right.
    assert passes(grammar, [*b': "hello"', 1], reply) == [16, 16, 3 + 4, 1 + 7]


def test_the_prompt_is_what_transformers_makes_of_the_template(transformers, toy_tokenizer, tmp_path):
    folder = shutil.copytree(toy_tokenizer, tmp_path / "model")
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"eos_token": "<|im_end|>", "bos_token": "<|im_start|>"})
    )
    (folder / "chat_template.jinja").write_text(
        "{{ bos_token }}{% for t in tools or [] %}\n  {{ t | tojson }}\n  {% endfor %}{% for m in messages %}"
        "{% if m.role == 'bad' %}{{ raise_exception('no such role') }}{% endif %}{{ m.content + eos_token }}"
        "{% endfor %}{% if add_generation_prompt %}{{ mood }}{% endif %}"
    )
    grammar, tools = load_grammar(TOOLS, folder), [{"type": "function", "function": each} for each in TOOLS]
    theirs = transformers.PreTrainedTokenizerFast.from_pretrained(folder).apply_chat_template(
        QUESTION, tools, add_generation_prompt=True, mood="calm", return_dict=False
    )
    assert grammar.prompt(QUESTION, mood="calm") == theirs
    for messages, cause in [([{"role": "bad"}], "no such role"), ("Hello", "messages is a list")]:
        with pytest.raises(UsageError, match=cause):
            grammar.prompt(messages)
    with pytest.raises(UsageError, match="no chat template"):
        load_grammar(TOOLS, toy_tokenizer).prompt(QUESTION)


def test_a_template_with_no_place_for_tools_gets_them_in_a_system_message(transformers, smollm2):
    prompt = load_grammar(TOOLS, SMOLLM2, "smollm2").prompt(QUESTION)
    theirs = transformers.AutoTokenizer.from_pretrained(smollm2.folder)
    system = theirs.decode(prompt).removeprefix("<|im_start|>system\n").partition("<|im_end|>")[0]
    assert json.dumps(TOOLS, ensure_ascii=False) in system and "<tool_call>[" in system
    messages = [{"role": "system", "content": system}, *QUESTION]
    assert np.array_equal(
        prompt, theirs.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    )
