"""`labkit report`: rebuild the tables, and write the report."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from labkit.cli.options import add_results, no_records, results_of
from labkit.errors import LabkitError, UsageError
from labkit.notebook.places import results_to_read
from labkit.records.entries import Entry, damage_in, entries, is_run
from labkit.records.folder import FAILURE, card_folders, skipped
from labkit.records.record import RECORD
from labkit.records.table import rebuild
from labkit.records.wording import terminal
from labkit.records.writing import check_ours, write_text, writing
from labkit.report.as_html import as_html
from labkit.report.as_markdown import as_markdown
from labkit.report.content import TITLE, build
from labkit.report.seal import is_intact, sealed
from labkit.runner.closing_table import closing_table
from labkit.runner.console import note, say, shown

_OTHER_FORMATS = (".csv", ".json", ".xlsx", ".png", ".ipynb", ".pdf", ".docx")


def add_arguments(parser: ArgumentParser) -> None:
    add_results(parser)
    parser.add_argument("--format", choices=("html", "md"), help="default: by the name of FILE, or html")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="- prints it (default: report.html in the results folder)"
    )


def command(args: Namespace) -> int:
    found = report(results_of(args), args.format, args.out)
    damaged = damage_in(found)
    for damage in damaged:
        note(damage)
    return int(bool(damaged))


def report(results: Path, format: str | None, out: Path | None) -> list[Entry]:
    source = results_to_read(results)
    shipped = source != results
    for reason in [] if is_run(source) else skipped(source):
        note(reason)
    if not (card_folders(source) or is_run(source)):
        raise no_records(results)
    format = format or ("md" if out and out.suffix.lower() in (".md", ".markdown") else "html")
    target = None if out == Path("-") else (out or results / f"report.{format}").expanduser()
    if target:
        _check(target.resolve(), source, shipped)

    if shipped:
        note(f"{shown(results)} has no records yet, so this reports the results that came with labkit.")
    found = entries(source) if shipped or is_run(source) else _rebuilt(results, must=out is None)
    content = build(source, found, shipped)
    beside = target.resolve().parent if target else Path.cwd()
    # A link into an installed package would break as soon as the file was sent to anyone.
    text = as_html(content) if format == "html" else as_markdown(content, None if shipped else beside)

    if not target:
        sys.stdout.flush()
        sys.stdout.buffer.write(terminal(text).encode())  # UTF-8, whatever the terminal is
        sys.stdout.buffer.flush()
        return found
    _write(target, sealed(text))
    say(closing_table(found))
    say(f"The report: {shown(target.absolute())}")
    return found


def _check(path: Path, source: Path, shipped: bool) -> None:
    """Refuses a place where the report would destroy something."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder: give --out a file, such as {path / 'report.html'}.")
    in_results = path.parent == source.resolve() or (path.parent / "results.csv").exists()
    if path.suffix.lower() in _OTHER_FORMATS:
        reason = f"a report is HTML or Markdown, and no {path.suffix} file"
    elif path.name.lower() == "readme.md" and in_results:
        reason = "that file is not a report"
    elif any((path.parent / name).exists() for name in (RECORD, FAILURE)):
        reason = "that folder is a record, which the next run replaces"
    elif shipped and path.is_relative_to(source.resolve()):
        reason = "that folder came with labkit"
    else:
        remedy = "Move it away, or name another file with --out."
        check_ours(path, _is_report, remedy)
        # The results folder's own report is known to be generated, whichever release wrote it.
        is_generated = in_results and path.stem == "report"
        content = path.read_bytes() if path.is_file() else b""
        if not content or is_intact(content, is_generated):
            return
        raise UsageError(f"Not writing over {path}: it may hold edits, which would be lost. {remedy}")
    raise UsageError(f"Not writing the report to {path}: {reason}. Try --out report.html or --out report.md.")


def _is_report(content: bytes) -> bool:
    return content.startswith(f"# {TITLE}".encode()) or f"<title>{TITLE}</title>".encode() in content[:1000]


def _rebuilt(results: Path, must: bool) -> list[Entry]:
    try:
        return rebuild(results)
    except LabkitError as error:
        if must:
            raise type(error)(f"{error} With --out FILE the report is written elsewhere.") from None
        note(f"{error} The tables there were not rebuilt; the report is from the records.")
        return entries(results)


def _write(path: Path, text: str) -> None:
    if path.exists() and not path.is_file():  # a pipe or a device is written to, never replaced
        path.write_bytes(text.encode())
        return
    with writing(path.resolve().parent):
        write_text(path.resolve(), text)
