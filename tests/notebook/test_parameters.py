"""Parameters: read from their cell, converted by their default's type, and refused before anything runs."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from labkit.errors import UsageError
from labkit.notebook.parameters import Parameter, declared
from labkit.runner.plan import jobs

CELL = """
    tokens = 500  # length of the sequence (16 to 4096)
    sizes = [1, 2]  # for the sweep (1 to 64MiB)
    warm = True  # whether to warm up
"""


@pytest.mark.parametrize(
    ("default", "text", "expected"),
    [
        (True, "false", False),
        (True, "False", False),
        (False, "1", True),
        (1, "1e3", 1000),
        (1, "60MiB", 60 * 1024 * 1024),
        (1, "1.5 kB", 1500),
        (1, "131_072", 131072),
        (1, "9007199254740993", 2**53 + 1),
        (1.0, "2", 2.0),
        (1.0, "-2.5e-3", -0.0025),
        ("a", "007", "007"),
        ([4], "[1,2]", [1, 2]),
        ([4], "1, 2KiB,", [1, 2048]),
        ([4], "(8)", [8]),
        ([1, 0.5], "[1,2]", [1.0, 2.0]),
        ([True], "[false]", [False]),
        (["x"], """["a, b", 'c', d]""", ["a, b", "c", "d"]),
        ([[1, 2]], "[[3, 4], [5, 6]]", [[3, 4], [5, 6]]),
        ({"a": 1}, '{"b": 2}', {"b": 2}),
        (None, "3", 3),
        (None, "tools.json", "tools.json"),
    ],
)
def test_text_takes_the_type_of_the_default(default, text, expected):
    assert repr(Parameter("p", default, "").convert(text)) == repr(expected)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(-(2**64), 2**64), min_size=1), st.floats(allow_nan=False, allow_infinity=False))
def test_what_python_prints_reads_back(integers, number):
    assert Parameter("p", [0], "").convert(json.dumps(integers)) == integers
    assert Parameter("p", 0.0, "").convert(repr(number)) == number


@pytest.mark.parametrize(
    ("default", "text"),
    [
        *((1, text) for text in ("", "1.5", "ten", "1,000", "60M", "true", "1e999")),
        *((1.0, text) for text in ("nan", "inf", "1,5")),
        *(([1], text) for text in ("[]", "[1,,2]", "[1 2]", "[1,x]", "[1,2")),
        (True, "maybe"),
        ([[1]], "[1, 2]"),
        ({"a": 1}, "5"),
    ],
)
def test_a_bad_value_is_refused_by_name(default, text):
    with pytest.raises(UsageError, match="size takes"):
        Parameter("size", default, "").convert(text)


@pytest.mark.parametrize(
    ("default", "limits", "inside", "outside"),
    [
        (20, "(16 to 4096)", ["16", "4096"], ["15", "4097"]),
        (0.5, "(0.3 to 0.9)", ["0.3", "0.9"], ["0.29", "0.91"]),
        ([2048], "(1KiB to 1MiB)", ["[1024, 1048576]"], ["[1024, 1048577]"]),
        (1, "(left to right)", ["99"], []),
    ],
)
def test_limits_include_their_ends(default, limits, inside, outside):
    parameter = Parameter("p", default, f"a comment {limits}")
    for text in inside:
        assert parameter.convert(text) == json.loads(text)
    for text in outside:
        with pytest.raises(UsageError, match=f"must be from {limits[1:-1]}"):
            parameter.convert(text)


def test_the_cell_gives_defaults_and_comments():
    found = declared(
        'unit: str = "µs # x"  # shown\nsizes = (\n  1, 2\n)  # swept (1 to 4)\nbare = None', "lab"
    )
    assert [(p.name, p.default, p.comment) for p in found.values()] == [
        ("unit", "µs # x", "shown"),
        ("sizes", [1, 2], "swept (1 to 4)"),
        ("bare", None, ""),
    ]


def test_a_comment_survives_the_brackets_that_a_formatter_puts_round_a_long_line():
    assert declared("size = (\n    1024  # MiB (64 to 2048)\n)", "lab")["size"].comment == "MiB (64 to 2048)"


@pytest.mark.parametrize("cell", ["size = 2 ** 20", "size = {1}", "size = "])
def test_a_default_must_be_a_literal(cell):
    with pytest.raises(UsageError, match=r"demo\.ipynb"):
        declared(cell, "demo.ipynb")


def test_a_parameter_goes_to_the_labs_that_declare_it_and_a_default_is_not_custom(project):
    project.lab("1_first", parameters=CELL)
    project.lab("2_second", parameters="tokens = 20")
    planned = jobs([], [("tokens", "5e2"), ("warm", "false")])
    assert [job.overrides for job in planned] == [{"warm": False}, {"tokens": 500}]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["-p", "tokns", "20"], "Did you mean tokens?"),
        (["-p", "xyz", "20"], "tokens, sizes, warm"),
        (["-p", "tokens", "many"], "not 'many'"),
        (["-p", "tokens", "5000"], "from 16 to 4096"),
        (["-p", "sizes", "[1,65MiB]"], "from 1 to 64MiB"),
        (["secnd"], "Did you mean second?"),
        (["missing.ipynb"], "no notebook at missing.ipynb"),
        (["--timeout", "0"], "more than 0"),
        (["--timeout", "soon"], "must be a number"),
        (["--live", "--replay"], "not allowed with"),
        (["--card", "h200"], "add --replay"),
        (["--results", "labs/1_first.ipynb"], "is a file"),
    ],
)
def test_a_wrong_call_exits_2_before_any_notebook_starts(project, live, labkit, args, message):
    project.lab("1_first", "open('started', 'w').close()")
    project.lab("2_second", parameters=CELL)
    code, _, err = labkit("run", *args)
    assert code == 2 and message in err
    assert sorted(path.name for path in project.root.rglob("*")) == [
        "1_first.ipynb",
        "2_second.ipynb",
        "labs",
    ]


def test_list_shows_titles_and_which_parameters_work_in_a_replay(project, labkit):
    project.lab("01_demo", "# Does it pay?", "lab.measure(step, tokens, warm)", parameters=CELL)
    code, out, _ = labkit("list")
    title, tokens, sizes, _ = (" ".join(line.split()) for line in out.splitlines())
    assert (code, title) == (0, "demo: Does it pay?")
    assert tokens == "tokens = 500 length of the sequence (16 to 4096)"
    assert sizes.endswith("works in a replay")


def test_a_parameters_cell_that_lost_its_tag_is_named_as_the_cause(project, labkit):
    project.lab("demo", CELL)
    code, _, err = labkit("run", "--replay", "-p", "tokens", "20")
    assert code == 2 and "No cell of demo.ipynb is tagged `parameters`" in err
    assert "No cell is tagged" in labkit("list").out
