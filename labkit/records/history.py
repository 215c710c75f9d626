"""A card's run history: a file for each live run under `<card>/history/`. None is ever changed or removed."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from labkit.records import run as run_file
from labkit.records.claims import Claim, Seen
from labkit.records.folder import folders_of_model
from labkit.records.forecast import forecast
from labkit.records.record import Record
from labkit.records.run import Run
from labkit.records.upgrade import earlier_history_files, upgraded_runs
from labkit.records.writing import write_files

HISTORY = "history"
RUNS_MISSING = "runs missing: the history is damaged"


@dataclass(frozen=True)
class Damage:
    path: Path
    cause: str

    def hides_runs_of(self, lab: str) -> bool:
        is_of_one_lab = self.path.parent.parent.name == HISTORY
        return self.path.parent.name == lab or not is_of_one_lab

    def __str__(self) -> str:
        return f"{self.path} cannot be read ({self.cause}), so its runs are left out. Restore it from git."


@dataclass(frozen=True)
class History:
    runs: tuple[Run, ...] = ()
    damaged: tuple[Damage, ...] = ()

    @classmethod
    def read(cls, card: Path) -> "History":
        """Takes in the folders that earlier drivers left too, since each run names its own driver."""
        runs: list[Run] = []
        damaged = []
        for folder in folders_of_model(card):
            for path in [*earlier_history_files(folder), *sorted(folder.glob(f"{HISTORY}/*/[!.]*.json"))]:
                try:
                    runs += _runs_in(path)
                except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
                    damaged.append(Damage(path, f"{type(error).__name__}: {error}"))
        return cls(tuple(sorted(runs, key=lambda run: run.recorded_at)), tuple(damaged))

    @cached_property
    def by_figure(self) -> dict[tuple[str, str], list[Run]]:
        """The runs that gave each figure, by lab and claim."""
        found: dict[tuple[str, str], list[Run]] = {}
        for run in self.runs:
            for id in run.figures:
                found.setdefault((run.lab, id), []).append(run)
        return found

    def of(self, lab: str, id: str) -> list[Run]:
        return self.by_figure.get((lab, id), [])

    def annotate(self, record: Record, claims: Sequence[Claim]) -> list[Claim]:
        """Gives `claims` of `record`, each knowing what its runs have shown."""
        own = Run.of(replace(record, claims=list(claims)))
        done: dict[str, Claim] = {}
        for claim in sorted(claims, key=lambda claim: bool(claim.follows)):
            base = done.get(claim.follows)
            seen = None
            if claim.id in own.figures:
                runs = self.of(record.lab, claim.id)
                seen = forecast(claim, own, runs, record.parameters)
            elif base and not claim.withheld:
                seen = _scaled(base, claim)
            done[claim.id] = replace(claim, seen=seen)
        return [done[claim.id] for claim in claims]


def add_runs(card: Path, runs: Iterable[Run]) -> list[Run]:
    """Writes those that the card's folder lacks, and gives them. The caller holds the lock."""
    added = []
    for run in (run for run in runs if run.figures):
        folder = card / HISTORY / Path(run.lab).name
        if not (folder / run.filename()).exists():
            write_files(folder, {run.filename(): run.text()})
            added.append(run)
    return added


def add_records(card: Path, *records: Record) -> None:
    add_runs(card, map(Run.of, records))


def _runs_in(path: Path) -> list[Run]:
    data = json.loads(path.read_bytes())
    if (version := data.pop("format")) > run_file.FORMAT:
        raise ValueError(f"it has format {version} and this labkit reads {run_file.FORMAT}: upgrade it")
    return [Run(**fields) for fields in upgraded_runs(data, version)]


def _scaled(base: Claim, follower: Claim) -> Seen | None:
    if not (base.seen and base.measured):
        return None
    return base.seen.scaled(float(follower.measured or 0) / float(base.measured))
