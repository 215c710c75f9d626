"""Recomputing the stored claims from the stored samples, with no GPU."""

from collections.abc import Sequence
from pathlib import Path

from labkit.errors import LabkitError
from labkit.notebook.document import Notebook
from labkit.records import folder, table
from labkit.records.record import Record
from labkit.records.store import rewrite
from labkit.records.upgrade import has_moved_rows
from labkit.runner.console import say
from labkit.runner.plan import Job
from labkit.runner.run import Run, drawn_figure, new_run_folder


def reanalyse(results: Path, notebooks: Sequence[Notebook]) -> bool:
    """Reanalyses these labs' records, and tells whether none failed. One that fails stays as it was."""
    table.check_replaceable(results)
    outcomes = []
    for card in folder.card_folders(results):
        scratch = new_run_folder()
        outcomes += [_reanalyse_one(card, notebook, scratch) for notebook in notebooks]
    table.rebuild(results)
    return all(outcomes)


def _reanalyse_one(card: Path, notebook: Notebook, scratch: Path) -> bool:
    """Reanalyses the lab's record on `card`, if it has one. Gives False on a failure."""
    name = f"{card.name}/{notebook.name}"
    try:
        stored = folder.stored_record(card, notebook.name)
        if not stored:
            return True
        if stored.revision < notebook.revision:
            say(f"{name}: left as it is, since it is of an earlier revision")
        elif has_moved_rows(stored):  # which today's notebook would drop
            say(f"{name}: left as it is, since other labs measure some of its rows now")
        else:
            _rewrite(card, notebook, stored, scratch)
            say(f"{name}: reanalysed")
    except LabkitError as error:
        say(f"{name}: FAILED, and left as it was: {error}")
        return False
    return True


def _rewrite(card: Path, notebook: Notebook, stored: Record, scratch: Path) -> None:
    values = {k: v for k, v in stored.settings.items() if v != notebook.defaults.get(k, v)}
    if files := [k for k, v in values.items() if notebook.parameters[k].takes_files and "(sha256 " in v]:
        raise LabkitError(f"its parameter {files[0]} is a file, which a record knows only by name")
    fresh = Run(card.parent, None).execute(Job(notebook, values), scratch, record=stored.path)
    rewrite(card, stored, fresh, drawn_figure(scratch, notebook))
