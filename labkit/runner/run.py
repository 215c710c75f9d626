"""A run: each lab in turn, its outcome stored, and the table rebuilt."""

import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from labkit.errors import LabkitError
from labkit.notebook.places import project_root, results_to_read, shipped
from labkit.records import folder, table
from labkit.records.figure import key_figure
from labkit.records.folder import NotRecorded
from labkit.records.record import RECORD, Record, card_slug, failure
from labkit.runner.console import Progress, say, shown
from labkit.runner.execute import LabFailed, execute
from labkit.runner.plan import Job


@dataclass(frozen=True)
class Run:
    results: Path
    card: dict[str, Any] | None  # None replays
    device: int = 0
    replayed_card: str = ""
    timeout: float = 600

    def __call__(self, jobs: list[Job]) -> list[table.Entry]:
        with ExitStack() as stack:
            if self.card:
                stack.enter_context(_alone_on(self.card))
                folder.check_writable(self.results)
            else:
                self._refuse_unrecorded(jobs)
            scratch = new_run_folder()
            outcomes = [self._one(job, scratch) for job in jobs]
        with folder.writing(scratch):
            folder.write_text(scratch / "results.csv", table.as_csv(outcomes))
        say(f"Executed notebooks, and this run's rows: {shown(scratch)}")
        return outcomes

    def _refuse_unrecorded(self, jobs: list[Job]) -> None:
        for job in (job for job in jobs if job.overrides):
            try:
                folder.recorded(
                    self._results_for(job), job.notebook.name, job.measured_with, self.replayed_card
                )
            except NotRecorded:
                raise
            except LabkitError:
                continue  # becomes that lab's failed row

    def _results_for(self, job: Job) -> Path:
        return self.results if self.card else results_to_read(self.results, job.notebook.name)

    def _one(self, job: Job, scratch: Path) -> table.Entry:
        name, start = job.notebook.name, time.perf_counter()
        try:
            record = self._execute(job, scratch)
        except LabkitError as error:
            record = failure(name, self.card or {"gpu": "no card (replay)", "driver": ""}, str(error))
        outcome = f"FAILED: {record.headline.note}" if record.failed else "done"
        record.seconds = round(time.perf_counter() - start, 1)
        say(f"{name}: {outcome} ({record.seconds} s)")
        if self.card:
            record = self._store(job, record, scratch)
        return table.entry(card_slug(record.card["gpu"]), record, custom=bool(job.overrides))

    def _execute(self, job: Job, scratch: Path) -> Record:
        notebook, outbox = job.notebook, scratch / job.notebook.name
        root = shipped() if notebook.path.is_relative_to(shipped() / "labs") else project_root()
        settings = {
            "live": self.card is not None,
            "device": self.device,
            "results": str(self._results_for(job)),
            "card": self.replayed_card,
            "notebook": str(notebook.path),
            "place": str(
                notebook.path.relative_to(root) if notebook.path.is_relative_to(root) else notebook.path
            ),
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
        results = (
            folder.custom_folder(self.results, record.lab, job.recorded(job.overrides))
            if job.overrides
            else self.results
        )
        undrawn = record.failed or os.environ.get("LABKIT_NO_FIGURES")
        figure = b"" if undrawn else key_figure(scratch / job.notebook.path.name)
        try:
            refuge = folder.refuge(results, record)
            card = folder.store(results, record, figure).parent
            if refuge:
                say(
                    f"{record.lab}: the record of the earlier driver is kept; "
                    f"see `labkit compare {shown(refuge)} {shown(card)}`"
                )
            table.rebuild(results)
        except LabkitError as error:
            kept = f" This run's record is in {shown(scratch / record.lab)}." if record.steps else ""
            say(f"{record.lab}: FAILED: {error}{kept}")
            return failure(record.lab, record.card, f"{error}{kept}")
        if job.overrides:
            say(f"{record.lab}: custom parameters, so the default record stays; see {shown(results)}")
        return record


def new_run_folder() -> Path:
    runs = project_root() / "runs"
    folder.check_writable(runs)
    with folder.writing(runs):
        path = runs / f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.getpid()}"
        while path.exists():
            path = path.with_name(path.name + "+")
        path.mkdir()
    return path


@contextmanager
def _alone_on(card: dict[str, Any]) -> Iterator[None]:
    """Two runs on one card would time each other."""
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
