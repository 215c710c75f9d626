"""Where the names are in plain text: one a line, or in a table's name column."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from labkit.decode.inputs.quoting import shown
from labkit.errors import UsageError

MAX_TITLE_ROWS = 50
MAX_LINES = 2_000_000
_DELIMITERS = ",\t;|"
_HEADINGS = ("name", "toolname", "functionname")
_LOOSE_HEADINGS = ("tool", "function", "names", "toolnames", "tools", "functions")
_PADDING = re.compile(r"[\s\u200b\u200e\u200f\u2060\ufeff]*")
_SEP_LINE = re.compile(r'\A"?sep=(.)"?[,;\t ]*$', re.IGNORECASE | re.MULTILINE)
_JSON_LIKE = re.compile(
    r"""
    ^[\[\]{}] | [\[{]$       # a bracket at either end
    | ["']\s*:               # a key
    | [\[{]\s*["'{\[]        # the start of a list or an object
    | ^["'].*["']\s*[,\]]    # an item of a list
    | ^"[^\\]*\\.*"$          # a string with an escape
    """,
    re.VERBOSE,
)
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]")
_RULE = re.compile(r":?-{2,}:?")
_MARKUP = re.compile(r"`([^`]+)`|\*\*(.+)\*\*|\[(.+)\]\(\S*\)")
# Capitalised, as spreadsheets write it: `total` is a plausible tool.
_TOTAL = re.compile(r"(?=[A-Z])(?i:(grand |sub-? ?)?totals?|total général|summe|(gesamt)?ergebnis|gesamt):?")


class _Header(NamedTuple):
    delimiter: str
    line: int
    cells: list[str]
    column: int
    above: list[list[str]]


def trimmed(cell: str) -> str:
    """Strips the spaces and invisible marks that copying leaves at the ends."""
    if cell.isascii():
        return cell.strip()
    return cell[_padding(cell) : len(cell) - _padding(cell[::-1])]


def _padding(text: str) -> int:
    found = _PADDING.match(text)
    return found.end() if found else 0


def table_entries(text: str, warnings: list[str], *, spreadsheet: bool) -> Iterator[tuple[str, str]]:
    """Yields each name after its place. `spreadsheet` says that the file's suffix promises a table."""
    if text.count("\n") > MAX_LINES:
        raise UsageError(f"the file is longer than the limit of {MAX_LINES:,} lines.")
    delimiters = _DELIMITERS
    if declared := _SEP_LINE.match(text):
        delimiters = declared[1]
        text = text[declared.end() :]
        spreadsheet = True
    header = _find_header(text, delimiters, spreadsheet)
    title = next((cell for row in header.above for cell in row if cell), "") if header else ""
    if header and title:
        warnings.append(f"Left out the rows above the header on line {header.line}, from {shown(title)}.")
    elif header and _filled(header.cells) == 1 and not spreadsheet:
        warnings.append(f"Read {shown(header.cells[header.column])} on line {header.line} as a header.")
    marked = []
    for line, cell in _column(text, header, warnings) if header else _lines(text, warnings):
        name = _without_markup(cell)
        if name != cell:
            marked.append(f"{shown(cell)} (line {line})")
        if _CONTROL.search(name):
            raise UsageError(f"line {line}: the name {shown(name)} has a line break or a control character.")
        yield f"line {line}", name
    if marked:
        warnings.append(f"Took the Markdown off {len(marked):,} name(s), first {marked[0]}.")


def _without_markup(cell: str) -> str:
    """Strips the backticks, bold or link around a whole cell."""
    while len(cell) < 4096 and (marked := _MARKUP.fullmatch(cell)):  # a long cell would backtrack
        cell = trimmed(marked[1] or marked[2] or marked[3])
    return cell


def _rows(text: str, delimiter: str, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            yield line, [trimmed(cell) for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        if strict and "field limit" in str(error):
            raise UsageError(
                f"line {line}: a cell is longer than the limit of {csv.field_size_limit():,} characters. "
                "Shorten it, remove its column, or give the list as JSON."
            ) from None
        if strict:
            raise UsageError(f"line {line}: not valid CSV ({error}). Check this row's quotes.") from None


def _filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _name_columns(cells: list[str]) -> list[int]:
    keys = [re.sub(r"[\s_.*`-]", "", cell).casefold() for cell in cells]
    exact = [index for index, key in enumerate(keys) if key in _HEADINGS]
    return exact or [index for index, key in enumerate(keys) if key in _LOOSE_HEADINGS]


def _find_header(text: str, delimiters: str, spreadsheet: bool) -> _Header | None:
    found = []
    for delimiter in delimiters:
        head = list(islice(_rows(text[: 2**20], delimiter, strict=False), MAX_TITLE_ROWS + 1))
        for index, (line, cells) in enumerate(head):
            if columns := _name_columns(cells):
                found.append(_Header(delimiter, line, cells, columns[0], [row for _, row in head[:index]]))
    if wide := [header for header in found if _filled(header.cells) > 1]:
        header = min(wide, key=lambda header: (header.line, -len(header.cells)))
        if any(cell.endswith(("[", "{")) for row in (*header.above, header.cells) for cell in row):
            return None
        if len(columns := _name_columns(header.cells)) > 1:
            raise UsageError(
                f"line {header.line}: columns {columns[0] + 1} and {columns[1] + 1} could both hold the "
                'names. Keep "name" as the heading of just one.'
            )
        # A full row straight above is data, and this "header" a tool that happens to be called `name`.
        return None if header.above and _filled(header.above[-1]) >= _filled(header.cells) else header
    # With one column, only a title or a gap above it tells a header from a tool called `name`.
    found.sort(key=lambda h: (h.cells[h.column].casefold() in _LOOSE_HEADINGS, h.line, -len(h.cells)))
    for header in found:
        above = ["".join(row) for row in header.above]
        if not spreadsheet and header.cells[header.column].casefold() in _LOOSE_HEADINGS:
            continue
        if all(" " in row for row in above if row) or (spreadsheet and not above[-1]):
            return header
        if spreadsheet and header.cells[header.column].casefold() == "name":
            raise UsageError(
                f'line {header.line}: "name" could be the header or a tool. Put a header on the first line.'
            )
    return None


def _column(text: str, header: _Header, warnings: list[str]) -> Iterator[tuple[int, str]]:
    width = len(header.cells)
    several = _filled(header.cells) > 1
    for line, cells in _rows(text, header.delimiter, strict=True):
        if line <= header.line or not any(cells) or (several and cells == header.cells):
            continue
        name = cells[header.column] if header.column < len(cells) else ""
        if _RULE.fullmatch(name):  # PowerShell and Markdown underline a header
            continue
        label = _without_markup(next(filter(None, cells)))
        if _TOTAL.fullmatch(label) and (_without_markup(name) == label or not any(map(str.isalpha, name))):
            warnings.append(f"Left out the {shown(label)} row on line {line}. If it is a tool, use JSON.")
            continue
        if any(cells[width:]) and (header.column > 0 or not several):
            raise UsageError(
                f"line {line}: {len(cells)} cells under a header of {width}, so the name's place is "
                f"unclear. Quote cells that contain {header.delimiter!r}."
            )
        if several and len(cells) == 1 and any(mark in name for mark in " ,;\t"):
            raise UsageError(
                f"line {line}: {shown(name)} is one cell under a header of {width}. Remove the line if it is "
                f"a note, or separate its cells with {header.delimiter!r}."
            )
        if _JSON_LIKE.search(_without_markup(name)):
            raise _not_a_name(line, name)
        if name.startswith('"'):  # csv takes a quote as text if anything stands before it
            raise UsageError(f"line {line}: {shown(name)} keeps its quotes. Remove what stands before them.")
        yield line, name


def _not_a_name(line: int, text: str) -> UsageError:
    return UsageError(
        f"line {line}: {shown(text)} looks like part of JSON or of a program. A JSON file must start with "
        "its [ or {, with nothing before it, or be named .jsonl."
    )


def _lines(text: str, warnings: list[str]) -> Iterator[tuple[int, str]]:
    comments, first, previous = 0, 0, ""
    for line, raw in enumerate(io.StringIO(text), 1):
        name = trimmed(raw)
        if name == "#" or name.startswith(("# ", "## ")):
            comments += 1
            continue
        if _JSON_LIKE.search(name):
            raise _not_a_name(line, name)
        name = trimmed(name.rstrip(",;"))  # a spreadsheet's empty cells
        if first and line == first + 1 and not name and " " in previous:
            raise UsageError(f"line {first}: {shown(previous)} looks like a title. Remove it, or use JSON.")
        if name.startswith(("- ", "* ")) or name.endswith(":") or name == "---":
            raise UsageError(
                f"line {line}: {shown(name)} is YAML, a title or a bulleted list. Give bare names, or JSON."
            )
        if len(name) > 1 and name[0] == name[-1] == '"' and '"' not in name[1:-1].replace('""', ""):
            name = trimmed(name[1:-1].replace('""', '"'))
        elif any(mark in name for mark in ",;\t"):
            raise UsageError(
                f"line {line}: {shown(name)} has several cells, but no header in the first {MAX_TITLE_ROWS} "
                'rows has a "name" column. Add one, or give one name a line.'
            )
        if name:
            first = first or line
            previous = name
            yield line, name
    if comments:
        warnings.append(f'Left out {comments:,} comment line(s) that start with "# ".')
