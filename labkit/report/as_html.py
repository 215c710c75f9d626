"""The report as one HTML file that reads without its script and fetches nothing."""

import base64
import hashlib
from pathlib import Path

import jinja2

from labkit.records.wording import terminal
from labkit.report.content import TITLE, Report, linked
from labkit.report.everyday import everyday_words
from labkit.report.rows import MARKS
from labkit.report.terms import glossary, with_terms


def _printable(value: object) -> object:
    """Escapes control characters, which HTML's escaping lets through to a terminal."""
    return terminal(value) if type(value) is str else value


def as_html(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        finalize=_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["everyday"] = everyday_words
    script = Path(__file__).with_name("report.js").read_text(encoding="utf-8")
    return environment.get_template("report.html.jinja").render(
        report=report,
        title=TITLE,
        marks=MARKS,
        linked=linked,
        glossary=glossary(),
        with_terms=with_terms,
        script=script,
        script_hash=hashlib.sha256(script.encode()).digest(),  # so that no other script can run
    )
