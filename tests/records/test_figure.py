"""Which picture stands for a lab, and what counts as one."""

import pytest

from labkit.records.figure import is_png, key_figure
from tests.pictures import add_picture, png


def test_the_key_figure_is_the_tagged_one_or_else_the_first(project):
    notebook = project.lab("demo", "1")
    assert key_figure(notebook) == b""
    for colour, tags, expected in [
        ("red", [], "red"),
        ("blue", [], "red"),
        ("green", ["docs-figure"], "green"),
        ("black", ["key-figure"], "black"),
    ]:
        add_picture(notebook, png(colour), *tags)
        assert key_figure(notebook) == png(expected)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"<svg/>",
        png("red")[:8],
        png("red")[:-12],
        png("red") + b"<b>",
        png("red").replace(b"IDAT", b"IDAt"),
    ],
    ids=["empty", "svg", "signature", "cut short", "with a tail", "changed"],
)
def test_only_a_whole_png_is_one(data):
    assert is_png(png("red")) and not is_png(data)
