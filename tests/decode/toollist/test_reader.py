"""Tool lists as people have them: the clean file's names, or a message with the cause and the place."""

import codecs
import csv
import io
import json
import re
import unicodedata

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from labkit.decode.toollist.reader import read_tool_list
from labkit.errors import UsageError

NAMES = ("get_user", "get", "météo")
SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}, "tools": {"name": "decoy"}}}
CHAT = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in NAMES]
RESPONSES = [{"type": "function", "name": name, "parameters": SCHEMA} for name in NAMES]
LEGACY = [{"name": name, "parameters": SCHEMA} for name in NAMES]
ANTHROPIC = [{"name": name, "input_schema": SCHEMA} for name in NAMES]
MCP = [{"name": name, "description": '[{"\\' * 200, "inputSchema": SCHEMA} for name in NAMES]
MESSAGES = [{"role": "user", "name": "decoy", "content": "Hello"}]


def dumps(value, **options):
    return json.dumps(value, ensure_ascii=False, **options)


def lines(*values):
    return "".join(dumps(value) + "\n" for value in values)


def reply(tools, **more):
    return {"jsonrpc": "2.0", "id": 1, "result": {"tools": tools, **more}}


@pytest.fixture
def read(tmp_path):
    def call(content, suffix=".txt"):
        path = tmp_path / f"tools{suffix}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_tool_list(path)

    return call


SHAPES = {
    "chat.json": dumps(CHAT, indent=2),
    "chat-request.json": dumps({"model": "m", "messages": MESSAGES, "tools": CHAT}),
    "responses.json": dumps(RESPONSES),
    "responses-reply.json": dumps({"object": "response", "error": None, "tools": RESPONSES}),
    "legacy-request.json": dumps({"messages": MESSAGES, "functions": LEGACY, "tools": None}),
    "anthropic.json": dumps(ANTHROPIC),
    "anthropic-request.json": dumps({"model": "m", "messages": MESSAGES, "tools": ANTHROPIC}),
    "assistant.json": dumps({"name": "decoy", "tools": CHAT}),
    "gemini.json": dumps({"tools": [{"functionDeclarations": LEGACY}]}),
    "bedrock.json": dumps({"toolConfig": {"tools": [{"toolSpec": tool} for tool in MCP]}}),
    "mcp-result.json": dumps({"tools": MCP, "nextCursor": None}),
    "mcp-reply.json": dumps(reply(MCP)),
    "mcp-events.txt": f"event: message\nid: 1\ndata: {dumps(reply(MCP))}\n\n",
    "mcp-session.jsonl": lines(
        {"jsonrpc": "2.0", "id": 0, "result": {"capabilities": {"tools": {}}, "serverInfo": {"name": "x"}}},
        reply(MCP[:1], nextCursor="2"),
        {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "decoy"}},
        {"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": ["decoy"]}},
        reply(MCP[1:]),
    ),
    "mcp-primed-events.txt": f"id: 0\ndata:\n\nid: 1\ndata: \n\ndata: {dumps(reply(MCP))}\n\n",
    "benchmark-rows.jsonl": lines(
        {"id": 1, "question": [MESSAGES], "function": LEGACY[:1]},
        {"id": 2, "question": [MESSAGES], "function": []},
        {"id": 3, "question": [MESSAGES], "function": LEGACY[1:]},
    ),
    "tools-in-strings.jsonl": lines(
        {"messages": MESSAGES, "tools": CHAT[:1]},
        {"messages": MESSAGES, "tools": "[]"},
        {"messages": MESSAGES, "tools": dumps(CHAT[1:2], indent=1)},
        {"messages": MESSAGES, "tools": [dumps(CHAT[2])]},
    ),
    "encoded-twice.json": dumps(dumps(CHAT)),
    "remote-server.json": dumps(
        [
            RESPONSES[0],
            {"type": "mcp", "server_label": "a", "allowed_tools": ["get"]},
            {"type": "mcp", "server_label": "b", "allowed_tools": {"tool_names": ["météo"]}},
        ]
    ),
    "anywhere.json": dumps({"agents": [{"setup": {"Tools": CHAT[:1]}}, {"availableTools": MCP[1:]}]}),
    "beside-a-group.json": dumps({"items": [MCP[0], {"name": "decoy", "tools": MCP[1:]}]}),
    "decoys.json": dumps(
        {
            "messages": [
                {"role": "assistant", "content": [{"type": "tool_use", "input": {"tools": ["decoy"]}}]},
                {"role": "assistant", "tool_calls": [{"function": {"name": "decoy", "arguments": "{}"}}]},
            ],
            "response_format": {"schema": {"properties": {"tools": {"name": "decoy"}}}},
            "metadata": {"names": ["decoy"]},
            "tools": CHAT,
        }
    ),
    "batch.jsonl": lines({"custom_id": "1", "body": {"model": "m", "tools": CHAT}}),
    "tools.jsonl": lines(*CHAT),
    "names.json": dumps([*NAMES, "get"]),
    "powershell.json": dumps({"value": [{"Name": name} for name in NAMES], "Count": 3}),
    "fenced.md": f"```json\n{dumps(CHAT)}\n```\n",
    "jq.txt": lines(*NAMES),
    "names.txt": "get_user\n\n  get\t\nmétéo\nget",
    "plain.csv": 'name,about\nget_user,"One, or\ntwo"\nget,\nmétéo,x\n',
    "semicolons.csv": "id;Tool Name;about\n1;get_user;a, b, c\n;;\n2;get;\n3;météo;x\n",
    "tabs.tsv": "about\ttool\na,b\tget_user\n\tget\nc\tmétéo\n",
    "sep.csv": "sep=~\nid~name\n1~get_user\n2~get\n3~météo\n",
    "joined.csv": "name,about\nget_user,a\nname,about\nget,b\nmétéo,c\n",
    "one-column.csv": '"Name"\n"get_user"\n"get"\n"météo"\n',
    "no-header.csv": "get_user,,\nget,,\nmétéo,,\n",
    "table.md": "| name | about |\n|---|---|\n| get_user | a |\n| get | b |\n| météo | c |\n",
}
SAVED = {
    "clean": str.encode,
    "bom-crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16-no-bom": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "nfd": lambda text: unicodedata.normalize("NFD", text).encode(),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_however_it_was_saved(read, shape):
    suffix = "." + shape.rpartition(".")[2]
    assert read(SHAPES[shape], suffix).warnings == ()
    for how, save in SAVED.items():
        assert read(save(SHAPES[shape]), suffix).names == NAMES, how
    if shape not in ("one-column.csv", "encoded-twice.json"):
        assert read(SHAPES[shape], "").names == NAMES


@pytest.mark.parametrize(
    ("text", "suffix"),
    [("[[5, 6], [5.0], [5, 6]]", ".json"), ("[5, 6]\n[5]\n", ".jsonl"), ('{"names": [[5, 6], [5]]}', "")],
)
def test_token_ids(read, text, suffix):
    assert repr(read(text, suffix).names) == "((5, 6), (5,))"


@settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.text("ab_.,;|'#天ж😀", min_size=1, max_size=6), min_size=1, max_size=8),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_standard_writers_write_comes_back(read, names, delimiter, quoting):
    names, table = [f"t{name}" for name in names], io.StringIO()
    rows = [("about", "name"), *(('a,"b";\n\tc', name) for name in names)]
    csv.writer(table, delimiter=delimiter, quoting=quoting).writerows(rows)
    expected = tuple(dict.fromkeys(names))
    assert read(table.getvalue(), ".csv").names == read(json.dumps(names), ".json").names == expected


@pytest.mark.parametrize(
    ("content", "suffix", "names", "warning"),
    [
        (dumps(reply(MCP, nextCursor="abc")), ".json", NAMES, "further page (nextCursor is 'abc')"),
        (dumps([{"type": "web_search"}, *RESPONSES]), ".json", NAMES, "web_search"),
        (dumps({"tools": [{"functionDeclarations": LEGACY}, {"urlContext": {}}]}), "", NAMES, "urlContext"),
        (dumps({"tools": [{"functionDeclarations": LEGACY, "urlContext": {}}]}), "", NAMES, "urlContext"),
        (dumps([{"functionDeclarations": LEGACY}, {"urlContext": {}}]), "", NAMES, "urlContext"),
        (dumps({"tools": [*MCP, {"cachePoint": {"type": "default"}}]}), "", NAMES, "cachePoint"),
        (dumps({"tools": [*MCP, {"type": "mcp", "server_label": "a"}]}), "", NAMES, "'mcp'"),
        (dumps({"tools": [*MCP, {"type": "painter", "model": "m"}]}), "", NAMES, "'painter'"),
        (
            dumps([{"type": "namespace", "name": name, "tools": MCP} for name in ("crm", "mail")]),
            ".json",
            NAMES,
            "3 name(s) that different groups share, first 'get_user' in 'crm' and 'mail'",
        ),
        (lines({"tools": MCP}, {"messages": [], "tools": "put, post"}), "", NAMES, "line 2, $.tools"),
        (lines({"tools": MCP}, {"model": "m", "tools": {"put": {}}}), "", NAMES, "line 2, $.tools"),
        (dumps({"tools": MCP, "disabled_tools": ["put"]}), "", NAMES, "$.disabled_tools"),
        (dumps({"name": "get", "setup": {"tools": ["put"]}}), "", ("get",), "$.setup.tools"),
        ("| **Tool** | x |\n|--|--|\n| `a` | |\n| [**`b`**](#b) | |\n", ".md", ("a", "b"), "Markdown off 2"),
        ("`get`\n__put__\n", ".txt", ("get", "__put__"), "'`get`' (line 1)"),
        ("name,calls\ntotal,3\nTotal,3\n", ".csv", ("total",), "'Total' row on line 3"),
        ("team,name\nTotal,get\nGrand Total,1\n", ".csv", ("get",), "'Grand Total' row on line 3"),
        ("Tools,,\nMade today,,\n,,\nid,name,about\n1,get,a\n", ".csv", ("get",), "header on line 4"),
        ("Our tools\n\nname\nget\n", ".csv", ("get",), "'Our tools'"),
        ("Name\n----\nget\n", ".txt", ("get",), "'Name' on line 1 as a header"),
        ("# our tools\nget\n", ".txt", ("get",), "1 comment"),
        ("me\u0301te\u0301o", ".txt", ("météo",), "NFD to NFC"),
        ('["e\u0301", "é"]', ".json", ("e\u0301", "é"), "Kept both"),
        ('["get", "get "]', ".json", ("get", "get "), "'get ' ($[1])"),
    ],
)
def test_a_judgement_is_never_silent(read, content, suffix, names, warning):
    listed = read(content, suffix)
    assert listed.names == names
    assert [warning in text for text in listed.warnings] == [True]


@pytest.mark.parametrize(
    ("content", "suffix", "names"),
    [
        ("get\nname\ntool\n", ".txt", ("get", "name", "tool")),
        ("tool,about\nget,a\nname,b\n", ".csv", ("get", "name")),
        ("name\nname\nNA\nnull\n007\n", ".csv", ("name", "NA", "null", "007")),
        ('[{"name": "get", "description": "Météo"}]'.encode("cp1252"), ".json", ("get",)),
        ("name,about\nget,Получить\n".encode("cp1251"), ".csv", ("get",)),
        ("\ufeffget\u00a0\n\ufeff\u200bput\n", ".txt", ("get", "put")),
        ("天気\nжди\n\u095b\n", ".txt", ("天気", "жди", "\u095b")),
        ('{"tools": {"name": "get"}}', ".json", ("get",)),
    ],
)
def test_awkward_but_unambiguous(read, content, suffix, names):
    listed = read(content, suffix)
    assert (listed.names, listed.warnings) == (names, ())


REFUSED = [
    ("", ".txt", "empty"),
    ("[]", ".json", "empty"),
    ("name,about\n", ".csv", "empty"),
    ('["get", " "]', ".json", "$[1]: the name is empty"),
    ("[1]\n[]\n", ".jsonl", "line 2, $: the name is empty"),
    ("name,about\nget,a\n,b\n", ".csv", "line 3: the name is empty"),
    ('{"tools": [{"name": "a"}, {"about": "b"}]}', ".json", "$.tools[1]: this object has neither"),
    ('[{"type": "function", "parameters": {}}]', ".json", "$[0]: this object has neither"),
    ('[{"name": 7}]', ".json", "$[0].name: the name is not a string"),
    ('[{"name": "a", "name": "b"}]', ".json", '$[0]: the key "name" is given twice'),
    ('["a", null]', ".json", "$[1]: null is not a tool"),
    ('["a", [1]]', ".json", "$[1]: the list mixes"),
    ("[[1, -2]]", ".json", "$[0][1]: -2 is not a token id"),
    ("[[true]]", ".json", "True is not a token id"),
    ("[[1.5]]", ".json", "1.5 is not a token id"),
    ("[[NaN]]", ".json", "nan is not a token id"),
    ("[[" + "9" * 5000 + "]]", ".json", "number too long"),
    ("[1, 2]", ".json", "flat list"),
    ('["\\ud800"]', ".json", "lost in an earlier conversion"),
    ('{"jsonrpc": "2.0", "error": {"message": "No such method"}}', ".json", "No such method"),
    ('{"tools": ["@{name=get}"]}', ".json", "ConvertTo-Json -Depth"),
    (dumps({"tools": str(LEGACY)}), ".json", "$.tools: in the JSON written as a string"),
    ('{"tools": [{"name": "a"}, {"model": "m"}]}', ".json", "$.tools[1]: this object has neither"),
    ('{"tools": [{"name": "a"}, {"parameters": {}}]}', ".json", "$.tools[1]: this object has neither"),
    ('{"tools": {"get": {}}}', ".json", "may list tools, first $.tools"),
    ('{"\\u001b": {"tools": [7]}}', ".json", "7 is not a tool"),
    ("info:\n  title: Pets\nopenapi: 3.0.3\n", ".yaml", "line 1: 'info:' is YAML"),
    ('{"swagger": "2.0", "paths": {}}', ".json", "an OpenAPI description"),
    ("version: 2\nsteps:\n  lint: yes\n", ".txt", "line 2: 'steps:' is YAML"),
    ("name,about\nget," + "x" * 131_073, ".csv", "line 2: a cell is longer than the limit of 131,072"),
    ('[\n"a",\n"b"\n', ".txt", "line 4, column 1: not valid JSON"),
    ('["a",]', ".txt", "not valid JSON"),
    ("['a']", ".txt", "column 2: not valid JSON"),
    ('{"name": "a"}\n{"name": }\n', ".jsonl", "line 2, column 10"),
    ('// ours\n["a"]', ".json", "at '// ours'"),
    ('// ours\n["a"]', ".txt", "line 2: '[\"a\"]' looks like part of JSON"),
    ('tools = [\n"name", "a"\n]', ".txt", "line 1: 'tools = [' looks like part of JSON"),
    ("get\nput\n", ".json", "not valid JSON"),
    ("id,about\n1,a\n", ".csv", "line 1: 'id,about' has several cells"),
    ("get,a\nname,b\nput,c\n", ".csv", "line 1: 'get,a' has several cells"),
    ("name,tool_name\na,b\n", ".csv", "columns 1 and 2"),
    ("get\nname\nput\n", ".csv", 'line 2: "name" could be the header'),
    ('name,about\nget,"a\nput,b\n', ".csv", "line 2: not valid CSV"),
    ("about,name\none, two,get\n", ".csv", "line 2: 3 cells"),
    ("name,about\nget,a\n1 row exported\n", ".csv", "line 3: '1 row exported' is one cell"),
    ("Our tools\n\nget\n", ".txt", "line 1: 'Our tools' looks like a title"),
    ("- get\n- put\n", ".yaml", "bulleted"),
    ("get\n\x1b[32mput\n", ".txt", "line 2: the name '\\x1b[32mput'"),
    ("get\nжди\n".encode("cp1251"), ".txt", "line 2: the name '???' is not UTF-8"),
    ("get\nmétéo".encode("cp1252"), ".txt", "Save the file as UTF-8"),
    ("get_天気\n".encode("shift_jis"), ".txt", "code page"),
    ("météo\n".encode("cp850"), ".txt", "code page"),
    (b"get\nput\n" + "more\n".encode("utf-16-le"), ".txt", "line 3: a zero byte"),
    ("get\n".encode("utf-16")[:-1], ".txt", "cut short"),
    (b"PK\x03\x04\x14\x00", ".xlsx", "workbook"),
    ("a" * 1025, ".txt", "limit of 1,024"),
    ("\n" + "[" * 1_000_000, ".json", "line 2: the JSON is nested too deeply"),
    ("\n".join(map(json.dumps, NAMES)), ".txt", "or be named .jsonl"),
    ('"name","x"\n"get","a"\n\ufeff"name","x"\n"put","b"\n', ".csv", "line 3: '\"name\"' keeps its quotes"),
    ("get\n\x1a", ".txt", "line 2: the name '\\x1a'"),
    ("[" + "[]," * 4_000_000 + "[]]", ".json", "limit of 4,000,000"),
    ("a\n" * 2_000_001, ".txt", "limit of 2,000,000 lines"),
]


@pytest.mark.parametrize(("content", "suffix", "message"), REFUSED, ids=[case[2] for case in REFUSED])
def test_refusals_name_the_file_the_cause_and_the_place(read, content, suffix, message):
    with pytest.raises(UsageError, match=f"tools{suffix}: .*{re.escape(message)}") as refusal:
        read(content, suffix)
    assert str(refusal.value).isprintable()


@pytest.mark.parametrize("suffix", [".json", ".txt", ".csv"])
def test_json_cut_at_either_end_is_never_a_list_of_lines(read, suffix):
    text = dumps({"tools": [{"name": "get"}, {"name": "put"}]}, indent=1)
    for cut in range(1, len(text)):
        for part in (text[:cut], text[cut:]):
            with pytest.raises(UsageError):
                read(part, suffix)


def test_what_is_at_a_limit_is_read(read):
    assert read("a" * 1024).names == ("a" * 1024,)
    assert read('{"name": "get", "schema": ' + "[" * 99 + "]" * 99 + "}").names == ("get",)


@pytest.mark.parametrize("limit", ["MAX_ENTRIES", "MAX_TOTAL_LENGTH"])
def test_too_many_names(read, monkeypatch, limit):
    monkeypatch.setattr(f"labkit.decode.toollist.reader.{limit}", 2)
    with pytest.raises(UsageError, match=r"line 3: .* limit of 2"):
        read("a\nb\nc\n")


def test_files_that_cannot_be_read(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(64 * 2**20 + 1)
    for name, message in [("huge", "64 MiB"), ("absent", "cannot be read"), (".", "cannot be read")]:
        with pytest.raises(UsageError, match=message):
            read_tool_list(tmp_path / name)
