"""A run: each lab in turn, its outcome stored, and the table rebuilt."""

import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from labkit.errors import LabkitError
from labkit.notebook.document import Notebook
from labkit.notebook.fingerprint import analysis_hash
from labkit.notebook.places import project_root, results_to_read, shipped
from labkit.records import store, table
from labkit.records.entries import Entry, damage_in, entry
from labkit.records.figure import key_figure
from labkit.records.folder import FAILURE, card_folders, last_good
from labkit.records.history import History, add_records
from labkit.records.lookup import NotRecorded, recorded
from labkit.records.record import RECORD, Record, card_slug, failure
from labkit.records.staleness import stale
from labkit.records.summary import lenders
from labkit.records.writing import check_writable, write_files, write_text, writing
from labkit.runner.console import Progress, note, say, shown
from labkit.runner.execute import LabFailed, execute
from labkit.runner.plan import Job


@dataclass(frozen=True)
class Run:
    results: Path
    card: dict[str, Any] | None  # None replays
    device: int = 0
    replayed_card: str = ""
    timeout: float = 1200

    def __call__(self, jobs: list[Job]) -> tuple[list[Entry], Path]:
        """Runs the jobs. Gives each lab's outcome, and the folder in runs/ with the executed notebooks."""
        with ExitStack() as stack:
            if self.card:
                stack.enter_context(_alone_on(self.card))
                folders = {self.results / (job.custom or "") for job in jobs}
                for results in folders:
                    table.check_replaceable(results)
                check_writable(self.results)
                for results in folders:
                    stack.callback(_rebuild, results)  # once, since it takes seconds; also after Ctrl-C
            else:
                self._refuse_unrecorded(jobs)
            scratch = new_run_folder()
            outcomes = [self._one(job, scratch) for job in jobs]
            with writing(scratch):
                for name, text in table.csv_files(outcomes, lenders(self.results, outcomes)).items():
                    write_text(scratch / f"{name}.csv", text)
        return outcomes, scratch

    def _refuse_unrecorded(self, jobs: list[Job]) -> None:
        for job in (job for job in jobs if job.overrides):
            try:
                lab = job.notebook.name
                defaults = job.notebook.defaults
                recorded(self._results_for(job), lab, job.measured_with, self.replayed_card, defaults)
            except NotRecorded:
                raise
            except LabkitError:
                continue  # becomes that lab's failed row

    def _results_for(self, job: Job) -> Path:
        return self.results if self.card else results_to_read(self.results, job.notebook.name)

    def _one(self, job: Job, scratch: Path) -> Entry:
        name = job.notebook.name
        if earlier := self._of_earlier_revision(job):
            say(f"{name}: shown as stored and not replayed, since its record is of an earlier revision")
            with writing(scratch):
                write_files(scratch / name, earlier.files())
            return entry(earlier)
        if self.card:
            self._link_analyses(job, card_slug(self.card["gpu"]))
        start = time.perf_counter()
        try:
            record = self.execute(job, scratch)
        except LabkitError as error:
            record = failure(name, self.card or {"gpu": "no card (replay)", "driver": ""}, str(error))
            with suppress(OSError):  # for a report of this run; a full disk may be why it failed
                write_files(scratch / name, {FAILURE: record.files()[RECORD]})
        outcome = f"FAILED: {record.headline.note}" if record.failed else "done"
        if record.is_only_checked:
            outcome = "checked, but measuring it needs a card"
        record.seconds = round(time.perf_counter() - start, 1)
        say(f"{name}: {outcome} ({record.seconds} s)")
        if self.card:
            record = self._store(job, record, scratch)
        return entry(record)

    def _of_earlier_revision(self, job: Job) -> Record | None:
        """Gives the record that a plain replay would take, if today's notebook would misread its samples."""
        if self.card or job.overrides:
            return None
        lab = job.notebook
        with suppress(LabkitError):  # the replay says what is wrong
            record = recorded(
                self._results_for(job), lab.name, job.measured_with, self.replayed_card, lab.defaults
            )
            if record.path and record.revision < lab.revision:
                history = History.read(record.path.parents[1])
                return replace(record, claims=history.annotate(record, record.claims))
        return None

    def _link_analyses(self, job: Job, card_name: str) -> None:
        """Replays the record that this run will displace, if its claims have been edited since.

        The history then knows which figures the edit left alone, and those keep their runs.
        """
        card = self.results / (job.custom or "") / card_name
        lab = job.notebook
        earlier = last_good(card, lab.name)
        if not earlier or earlier.parameters != job.measured_with or stale(earlier, lab):
            return
        if (earlier.analysis, earlier.settings) == (analysis_hash(lab), job.recorded(lab.parameters)):
            return
        with suppress(LabkitError), tempfile.TemporaryDirectory() as scratch:  # the live run names any fault
            again = replace(self, card=None).execute(job, Path(scratch), record=earlier.path)
            with writing(card.parent):
                add_records(card, earlier, again)

    def execute(self, job: Job, scratch: Path, record: Path | None = None) -> Record:
        """Runs one notebook and gives its record. A replay reads `record`, or finds one by its parameters."""
        notebook = job.notebook
        outbox = scratch / job.notebook.name
        root = shipped() if notebook.path.is_relative_to(shipped() / "labs") else project_root()
        place = notebook.path.relative_to(root) if notebook.path.is_relative_to(root) else notebook.path
        settings = {
            "live": self.card is not None,
            "device": self.device,
            "results": str(self._results_for(job)),
            "card": self.replayed_card,
            "notebook": str(notebook.path),
            "place": str(place),
            "record": str(record or ""),
            "outbox": str(outbox),
        }
        with Progress(notebook.name, len(notebook.cells)) as progress:
            execute(
                notebook, scratch / notebook.path.name, job.overrides, settings, self.timeout, progress.at
            )
        if not (outbox / RECORD).exists():
            raise LabFailed("it recorded no headline: the notebook ended without reaching lab.finish()")
        return Record.read(outbox / RECORD)

    def _store(self, job: Job, record: Record, scratch: Path) -> Record:
        results = self.results / (job.custom or "")
        figure = b"" if record.failed else drawn_figure(scratch, job.notebook)
        try:
            earlier = store.earlier_driver_folder(results, record)
            card = store.store(results, record, figure).parent
            if earlier:
                say(
                    f"{record.lab}: the record of the earlier driver is kept; "
                    f"see `labkit compare {shown(earlier)} {shown(card)}`"
                )
        except LabkitError as error:
            kept = f" This run's record is in {shown(scratch / record.lab)}." if record.steps else ""
            say(f"{record.lab}: FAILED: {error}{kept}")
            return failure(record.lab, record.card, f"{error}{kept}")
        if job.custom:
            say(f"{record.lab}: custom parameters, so the default record stays; see {shown(results)}")
        return record


def _rebuild(results: Path) -> None:
    for damage in damage_in(table.rebuild(results)) if card_folders(results) else ():
        note(damage)


def drawn_figure(scratch: Path, notebook: Notebook) -> bytes:
    return b"" if os.environ.get("LABKIT_NO_FIGURES") else key_figure(scratch / notebook.path.name)


def new_run_folder() -> Path:
    runs = project_root() / "runs"
    check_writable(runs)
    with writing(runs):
        path = runs / f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.getpid()}"
        while path.exists():
            path = path.with_name(path.name + "+")
        path.mkdir()
    return path


@contextmanager
def _alone_on(card: dict[str, Any]) -> Iterator[None]:
    """Locks the card against other labkit runs, since two would time each other."""
    path = Path(tempfile.gettempdir(), f"labkit-card-{card['unit']}.lock")
    with suppress(FileExistsError):
        path.touch(exist_ok=False)  # it may be another user's, and reading is enough to lock it
    with path.open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LabkitError(
                f"Another labkit run is measuring this {card['gpu']}: wait for it to end."
            ) from None
        yield
