"""What the command line prints. Users' text is never read as markup."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from labkit.gate.compare import Finding
from labkit.records.wording import reading


def say(text: str) -> None:
    print(text, flush=True)


def shown(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    # In a log or a pipe, one line a row can be searched.
    console = Console()
    (console if console.is_terminal else Console(width=1000)).print(table)


def print_findings(findings: Sequence[Finding]) -> None:
    def name(f: Finding) -> str:
        return f"{f.lab}.{next(claim.id for claim in (f.base, f.new) if claim)}"

    def row(f: Finding) -> tuple[str, ...]:
        readings = (reading(claim) if claim else "–" for claim in (f.base, f.new))
        limit = (
            f"{f.judgement.limit:.2g}" if f.judgement.limit is not None and f.base and f.base.better else ""
        )
        return name(f), *readings, f.judgement.outcome, limit, f.judgement.note

    for cards in dict.fromkeys(f.cards for f in findings):
        say(cards)
        print_table(
            ("Claim", "Base", "New", "Outcome", "Trips at", "Note"),
            (row(f) for f in findings if f.cards == cards),
        )
    outcomes = Counter(f.judgement.outcome for f in findings)
    say(", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()))
    judged = [f.judgement.limit is not None for f in findings if f.base and f.base.clock and f.base.better]
    caveat = (
        ""
        if all(judged)
        else f" {judged.count(False)} of {len(judged)} timings were NOT judged: see the notes."
    )
    if tripped := list(dict.fromkeys(name(f) for f in findings if f.judgement.trips)):
        more = f" and {len(tripped) - 10} more" if len(tripped) > 10 else ""
        say(f"The gate TRIPPED on {', '.join(tripped[:10])}{more}.")
    elif set(outcomes) <= {"ambiguous", "missing"} and not any(judged):
        say("Nothing could be gated; the notes say why.")
    else:
        say(f"The gate passed.{caveat}")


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
        self._bar.update(self._task, completed=cell, description=f"{self._lab}: {section}")
        if section != self._section and not self._bar.console.is_terminal:
            say(f"{self._lab}: {section}")
        self._section = section
