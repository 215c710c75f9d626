"""The manual's own examples, read from its pages."""

import json
import os
import re
from typing import NamedTuple

import pytest

from labkit.errors import LabkitError
from tests.conftest import CHECKOUT

PAGES = {
    path.name: path.read_text(encoding="utf-8")
    for path in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
}
CITY = {"type": "object", "properties": {"city": {"type": "string", "maxLength": 40}}, "required": ["city"]}
TOOLS = [{"name": name, "parameters": CITY} for name in ("get_weather", "search_issues")]


class Example(NamedTuple):
    name: str
    text: str


def blocks(*languages):
    """Lists the fenced blocks in these languages, each named by its page and its number there."""
    fence = re.compile(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", re.MULTILINE | re.DOTALL)
    return [
        Example(f"{page}-{number}", block)
        for page, text in PAGES.items()
        for number, block in enumerate(fence.findall(text), 1)
    ]


#: A block with no import is a fragment of a larger program.
PROGRAMS = [example for example in blocks("python") if "from labkit" in example.text]
ON_CARD = [example for example in PROGRAMS if "Gpu(" in example.text]
ON_CPU = [example for example in PROGRAMS if example not in ON_CARD]


def each(examples):
    return pytest.mark.parametrize("example", examples, ids=lambda example: example.name)


def skip_if_offline(message):
    if "could not be fetched" in message and not os.environ.get("LABKIT_REQUIRE_REFERENCE"):
        pytest.skip(message)


def run(example, folder):
    """Runs a program in `folder`, beside the files that the manual's reader is taken to have."""
    (folder / "tools.json").write_text(json.dumps(TOOLS))
    (folder / "tools.txt").write_text("".join(f"{tool['name']}\n" for tool in TOOLS))
    try:
        exec(compile(example.text, example.name, "exec"), {"__name__": "__main__"})
    except LabkitError as error:
        skip_if_offline(str(error))
        raise
