"""What the command line prints. Users' text is never read as markup."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from labkit.records.wording import terminal


def say(text: str) -> None:
    print(terminal(text), flush=True)


def note(text: str) -> None:
    print(f"labkit: {terminal(text)}", file=sys.stderr)


def shown(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*(Text(terminal(cell)) for cell in row))
    # In a log or a pipe, one line a row can be searched.
    console = Console()
    (console if console.is_terminal else Console(width=1000)).print(table)


class Progress:
    """A bar on a terminal, and a line for each section elsewhere."""

    def __init__(self, lab: str, cells: int) -> None:
        self._lab, self._section = lab, ""
        self._bar = progress.Progress(
            progress.BarColumn(20),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
            transient=True,
            refresh_per_second=2,
        )
        self._task = self._bar.add_task(lab, total=cells)

    def __enter__(self) -> Self:
        if self._bar.console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar.console.is_terminal:
            self._bar.stop()

    def at(self, cell: int, section: str) -> None:
        self._bar.update(self._task, completed=cell, description=terminal(f"{self._lab}: {section}"))
        if section != self._section and not self._bar.console.is_terminal:
            say(f"{self._lab}: {section}")
        self._section = section
