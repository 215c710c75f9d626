"""The report as one HTML file that needs no script and fetches nothing."""

import base64
from pathlib import Path

import jinja2

from labkit.records.wording import terminal
from labkit.report.content import TITLE, Report, linked
from labkit.report.rows import MARKS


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
    template = environment.get_template("report.html.jinja")
    return template.render(report=report, title=TITLE, marks=MARKS, linked=linked)
