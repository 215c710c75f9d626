import json

from labkit.decode import load_grammar
from tests.decode.grammar.toys import TOOLS, record, tool

LISTED = [*TOOLS, tool(record(day={"type": "string", "format": "date"}), "plan\x1b[31m")]


def test_it_gives_the_size_the_time_and_what_is_not_enforced(labkit, tmp_path):
    (path := tmp_path / "tools.json").write_text(json.dumps(LISTED))
    grammar, (code, out, err) = load_grammar(LISTED, style="qwen"), labkit("grammar", path, "--style", "qwen")
    assert code == 0 and "format is not enforced" in err and "\x1b" not in out + err
    assert f"{grammar.states:,} states" in out and "Compiled in" in out and "  format: 'plan" in out
    found = json.loads(labkit("grammar", path, "--style", "qwen", "--json").out)
    assert (found["tools"], found["bytes"]) == (5, len(grammar.words()) * 4)
    assert found["unenforced"] == {"format": [LISTED[-1]["name"]]}


def test_a_schema_that_nothing_satisfies_is_a_usage_error(labkit, tmp_path):
    (path := tmp_path / "tools.json").write_text(json.dumps([tool(record(["x"], x=False), "never")]))
    code, _, err = labkit("grammar", path)
    assert code == 2 and "'never'" in err
