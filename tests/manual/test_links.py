"""Every relative link in the manual and the notebooks leads to a file, and to a heading that it has."""

import json
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from labkit.records.blocks import pages_of
from tests.conftest import CHECKOUT

PAGES = [*pages_of(CHECKOUT), CHECKOUT / "CHANGELOG.md", *sorted(CHECKOUT.glob("labs/*.ipynb"))]
PARSER = MarkdownIt().enable("table")


def markdown_of(page: Path) -> str:
    text = page.read_text(encoding="utf-8")
    if page.suffix != ".ipynb":
        return text
    cells = json.loads(text)["cells"]
    return "\n\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")


def links_in(page: Path) -> Iterator[str]:
    for block in PARSER.parse(markdown_of(page)):
        for token in block.children or []:
            if link := token.attrGet("href") or token.attrGet("src"):
                yield str(link)


def anchors_in(page: Path) -> Iterator[str]:
    """Yields each heading's anchor: as JupyterLab makes it for a notebook, and otherwise as GitHub does."""
    tokens = PARSER.parse(markdown_of(page))
    for opening, heading in pairwise(tokens):
        if opening.type != "heading_open":
            continue
        if page.suffix == ".ipynb":
            yield heading.content.replace(" ", "-")
        else:
            yield re.sub(r"[^\w -]", "", heading.content.lower()).replace(" ", "-")


def broken_links(page: Path) -> Iterator[str]:
    for link in links_in(page):
        parts = urlsplit(link)
        if parts.scheme:
            continue
        target = page.parent / unquote(parts.path) if parts.path else page
        anchor = unquote(parts.fragment)
        if not target.exists() or (anchor and anchor not in anchors_in(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_resolves(page: Path) -> None:
    assert list(broken_links(page)) == []


def test_a_missing_file_and_a_missing_heading_are_found(tmp_path: Path) -> None:
    page = tmp_path / "page.md"
    page.write_text("# The `x` row\n[good](#the-x-row) [bad](page.md#other) ![gone](gone.png)\n")
    assert list(broken_links(page)) == ["page.md#other", "gone.png"]


def test_the_readme_links_to_every_page_and_lab() -> None:
    wanted = [*CHECKOUT.glob("docs/*.md"), *CHECKOUT.glob("labs/*.ipynb")]
    linked = {CHECKOUT / link for link in links_in(CHECKOUT / "README.md")}
    assert {path.name for path in wanted if path not in linked} == set()
