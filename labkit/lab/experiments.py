"""Where a lab's tables come from: the card, or a record."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from labkit.errors import LabkitError, WrongResult
from labkit.gpu import Gpu, Source
from labkit.gpu.card import facts, open_card
from labkit.gpu.source import PACKAGE_PARENT
from labkit.lab.interactive import ProgressLine
from labkit.lab.settings import Settings
from labkit.measure.experiment import run_experiment
from labkit.notebook.document import Notebook
from labkit.notebook.fingerprint import fingerprint
from labkit.notebook.places import results_to_read
from labkit.records.history import History
from labkit.records.lookup import has_record, recorded
from labkit.records.record import Record, card_slug
from labkit.records.staleness import stale

Experiment = Callable[[Gpu], pd.DataFrame]


class OtherRevision(LabkitError):
    """The record's samples mean something else than today's notebook takes them for."""


class Live:
    stale = False

    def __init__(
        self, notebook: Notebook, parameters: Mapping[str, Any], settings: Settings, revision: int
    ) -> None:
        card = facts(open_card(settings.device))
        self.record = Record(
            notebook.name,
            card,
            notebook=settings.place,
            fingerprint=fingerprint(notebook, parameters),
            revision=revision,
            parameters={**parameters},
        )
        self.history = History.read(settings.results / card_slug(card["gpu"]))
        self.wrong: dict[str, str] = {}  # by experiment, until it passes
        self._settings = settings

    def has(self, name: str) -> bool:
        return True

    def table(self, name: str, experiment: Experiment) -> pd.DataFrame:
        if blockers := [reason for other, reason in self.wrong.items() if other != name]:
            raise WrongResult(f"Nothing is timed until this is mended: {blockers[0]}")
        try:
            with self._progress(name) as advance:
                table, about = run_experiment(experiment, self._settings.device, advance)
        except WrongResult as error:
            self.wrong[name] = str(error)
            raise
        self.wrong.pop(name, None)
        self.record.add_table(name, table, **about)
        return self.record.table(name)  # through the CSV, so that a replay gives the same numbers

    def finished(self) -> Record:
        if self.wrong:
            raise WrongResult(next(iter(self.wrong.values())))
        return self.record

    @contextmanager
    def _progress(self, name: str) -> Iterator[Callable[[], None]]:
        if not self._settings.watched:
            yield lambda: None
            return
        with ProgressLine(name, self._recorded_seconds.get(name)) as line:
            yield line.advance

    @cached_property
    def _recorded_seconds(self) -> dict[str, float]:
        """The time that each experiment took in a record with these parameters, on this card if any."""
        lab = self.record.lab
        seconds = dict[str, float]()
        for card in ("", card_slug(self.record.card["gpu"])):
            with suppress(LabkitError):
                record = recorded(
                    results_to_read(self._settings.results, lab), lab, self.record.parameters, card
                )
                seconds |= {
                    name: about["seconds"] for name, about in record.steps.items() if "seconds" in about
                }
        return seconds


class Replay:
    def __init__(
        self, notebook: Notebook, parameters: Mapping[str, Any], settings: Settings, revision: int
    ) -> None:
        if settings.measured:
            stored = settings.measured
        elif settings.record:
            stored = Record.read(Path(settings.record))
        else:
            results = results_to_read(settings.results, notebook.name)
            stored = recorded(results, notebook.name, parameters, settings.card, notebook.defaults)
        if stored.revision != revision:
            raise OtherRevision(
                f"The record of {notebook.name} on the {stored.card['gpu']} is of revision "
                f"{stored.revision}, and the lab is at {revision}. Its rows have changed meaning, "
                "so run it on that card again."
            )
        folder = stored.path.parents[1] if stored.path else settings.results / card_slug(stored.card["gpu"])
        self.history = History.read(folder)
        self.record = stored
        self.stale = stale(self.record, notebook)

    def has(self, name: str) -> bool:
        return name in self.record.steps

    def table(self, name: str, experiment: Experiment) -> pd.DataFrame:
        if not self.has(name):
            raise LabkitError(f"The record has no experiment named {name}. Measuring it needs a GPU.")
        return self.record.table(name)

    def finished(self) -> Record:
        return self.record


def source_of(notebook: Notebook, filename: str) -> Source:
    folder = PACKAGE_PARENT if filename.startswith("labkit/") else notebook.path.parent
    return Source.read(folder / filename)


def can_replay(notebook: Notebook, settings: Settings) -> bool:
    """Tells whether the lab has any record. If it is not the one that was asked for, a replay says so."""
    results = results_to_read(settings.results, notebook.name)
    return bool(settings.measured or settings.record) or has_record(results, notebook.name)
