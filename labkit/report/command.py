"""`labkit report`: rebuild the tables, and write the report."""

import sys
from pathlib import Path

from labkit.errors import LabkitError, UsageError
from labkit.notebook.places import results_to_read
from labkit.records.folder import CUSTOM, FAILURE, card_folders, write_text, writing
from labkit.records.record import RECORD
from labkit.records.table import HEADLINE_COLUMNS, Entry, entries, headline_row, rebuild
from labkit.report.as_html import as_html
from labkit.report.as_markdown import as_markdown
from labkit.report.content import TITLE, build
from labkit.runner.console import print_table, say, shown

_OTHER_FORMATS = (".csv", ".json", ".xlsx", ".png", ".ipynb", ".pdf", ".docx")


def report(results: Path, format: str | None, out: Path | None) -> None:
    source = results_to_read(results)
    shipped = source != results
    if not card_folders(source):
        custom = sorted((results / CUSTOM).glob("[!.]*"))
        hint = f" Those with custom parameters are apart: try --results {shown(custom[0])}." if custom else ""
        raise UsageError(f"{results} holds no records.{hint}")
    format = format or ("md" if out and out.suffix.lower() in (".md", ".markdown") else "html")
    target = None if out == Path("-") else (out or results / f"report.{format}").expanduser()
    if target:
        _check(target.resolve(), source, shipped)

    if shipped:
        _note(f"{shown(results)} has no records yet, so this reports the results that came with labkit.")
    found = entries(source) if shipped else _rebuilt(results, must=out is None)
    content = build(source, found, shipped)
    beside = target.resolve().parent if target else Path.cwd()
    # A link into an installed package would break as soon as the file was sent to anyone.
    text = as_html(content) if format == "html" else as_markdown(content, None if shipped else beside)

    if not target:
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode())  # the report is UTF-8, whatever the terminal is
        sys.stdout.buffer.flush()
        return
    _write(target, text)
    print_table(HEADLINE_COLUMNS, map(headline_row, found))
    say(f"The report: {shown(target.absolute())}")


def _check(path: Path, source: Path, shipped: bool) -> None:
    """Refuse a place where the report would destroy something."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder: give --out a file, such as {path / 'report.html'}.")
    in_results = path.parent == source.resolve() or (path.parent / "results.csv").exists()
    markdown = path.suffix.lower() in (".md", ".markdown")
    foreign = path.is_file() and not path.read_bytes().startswith(f"# {TITLE}".encode())
    if path.suffix.lower() in _OTHER_FORMATS:
        reason = f"a report is HTML or Markdown, and no {path.suffix} file"
    elif (path.name.lower() == "readme.md" and in_results) or (markdown and foreign):
        reason = "that file is not a report"
    elif any((path.parent / name).exists() for name in (RECORD, FAILURE)):
        reason = "that folder is a record, which the next run replaces"
    elif shipped and path.is_relative_to(source.resolve()):
        reason = "that folder came with labkit"
    else:
        return
    raise UsageError(f"Not writing the report to {path}: {reason}. Try --out report.html or --out report.md.")


def _rebuilt(results: Path, must: bool) -> list[Entry]:
    try:
        return rebuild(results)
    except LabkitError as error:
        if must:
            raise LabkitError(f"{error} With --out FILE the report is written elsewhere.") from None
        _note(f"{error} The tables there were not rebuilt; the report is from the records.")
        return entries(results)


def _write(path: Path, text: str) -> None:
    if path.exists() and not path.is_file():  # a pipe or a device is written to, never replaced
        path.write_bytes(text.encode())
        return
    with writing(path.resolve().parent):
        write_text(path.resolve(), text)


def _note(text: str) -> None:
    print(f"labkit: {text}", file=sys.stderr)
