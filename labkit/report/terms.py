"""The glossary's terms, for the report to link and to list. docs/glossary.md is their one source."""

import re
from dataclasses import dataclass
from functools import cache

from labkit.notebook.places import shipped

_ROW = re.compile(r"^\| (\*\*.+?) \| (.+) \|$", re.M)
_EVERYDAY_USE = r"(?<=\bin )turn|turns"


@dataclass(frozen=True)
class Term:
    words: tuple[str, ...]
    heading: str
    meaning: str

    @property
    def anchor(self) -> str:
        return "term-" + re.sub(r"\W+", "-", self.words[0].lower())


@cache
def glossary() -> list[Term]:
    text = (shipped() / "docs/glossary.md").read_text(encoding="utf-8").replace("`", "")
    return [
        Term(
            tuple(re.findall(r"\*\*(.+?)\*\*", heading)), heading.replace("**", ""), meaning.replace("**", "")
        )
        for heading, meaning in _ROW.findall(text)
    ]


def with_terms(text: str) -> list[tuple[str, Term | None]]:
    """Splits `text` into parts. The first use of each term comes with that term."""
    terms = {word.lower(): term for term in glossary() for word in term.words}
    longest_first = "|".join(map(re.escape, sorted(terms, key=len, reverse=True)))
    parts: list[tuple[str, Term | None]] = []
    at = 0
    pattern = rf"(?<![\w-])(?!{_EVERYDAY_USE})({longest_first})(?:e?s)?(?![\w-])"
    for found in re.finditer(pattern, text, re.I | re.A):
        term = terms[found[1].lower()]
        if all(term is not earlier for _, earlier in parts):
            parts += [(text[at : found.start()], None), (found[0], term)]
            at = found.end()
    return [*parts, (text[at:], None)]
