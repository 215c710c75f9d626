"""Records as they are shown: with their history, and knowing whether the code has moved on."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from labkit.records.folder import card_folders, failed_elsewhere, good_elsewhere, lab_folders, latest
from labkit.records.history import RUNS_MISSING, Damage, History
from labkit.records.record import Record, card_slug
from labkit.records.staleness import notebook_of, stale


@dataclass(frozen=True)
class Entry:
    card: str  # its folder's name
    record: Record
    stale: bool
    damaged: tuple[Damage, ...] = ()  # the files of its history that cannot be read
    failed_on: tuple[str, ...] = ()  # other cards of its model

    @property
    def caveats(self) -> list[str]:
        found = ["stale"] if self.stale else []
        if self.damaged:
            found.append(RUNS_MISSING)
        found += self.record.flags
        found += (f"did not finish on the card {unit}" for unit in self.failed_on)
        return found


def entry(record: Record, card: str = "") -> Entry:
    return Entry(card or card_slug(record.card["gpu"]), record, not record.failed and stale(record))


def entries(results: Path) -> list[Entry]:
    """Reads a results folder, or a folder in runs/, whose records hold their history themselves."""
    found = [entry(record) for record in latest(results).values()] if is_run(results) else []
    for card in card_folders(results):
        history = History.read(card)
        for lab, record in latest(card).items():
            failed_on = failed_elsewhere(card, lab)
            if record.failed and (other := good_elsewhere(card, record)):
                failed_on.append(record.card["unit"])
                record = other
            annotated = entry(replace(record, claims=history.annotate(record, record.claims)), card.name)
            damaged = tuple(damage for damage in history.damaged if damage.hides_runs_of(lab))
            found.append(replace(annotated, damaged=damaged, failed_on=tuple(failed_on)))
    return sorted(found, key=lambda e: (e.record.lab, e.card))


def damage_in(found: Iterable[Entry]) -> list[str]:
    return list(dict.fromkeys(str(damage) for e in found for damage in e.damaged))


def is_run(folder: Path) -> bool:
    return bool(lab_folders(folder)) and any(folder.glob("*.ipynb")) and not card_folders(folder)


def reading_order(record: Record) -> tuple[float, str]:
    digits = re.match(r"(\d+)_", notebook_of(record).path.name)
    return int(digits[1]) if digits else math.inf, record.lab
