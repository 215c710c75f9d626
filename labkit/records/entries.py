"""Records as they are shown: with their history, and knowing whether the code has moved on."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path

from labkit.records.folder import card_folders, lab_folders, latest
from labkit.records.history import History
from labkit.records.record import Record, card_slug
from labkit.records.staleness import notebook_of, stale


@dataclass(frozen=True)
class Entry:
    card: str  # its folder's name
    record: Record
    stale: bool

    @property
    def caveats(self) -> list[str]:
        return ["stale"] * self.stale + self.record.flags


def entry(record: Record, card: str = "") -> Entry:
    return Entry(card or card_slug(record.card["gpu"]), record, not record.failed and stale(record))


def entries(results: Path) -> list[Entry]:
    """Of a results folder, or of a folder in runs/, whose records hold their history themselves."""
    found = [entry(record) for record in latest(results).values()] if is_run(results) else []
    for card in card_folders(results):
        history = History.read_or_empty(card)
        for record in latest(card).values():
            found.append(entry(replace(record, claims=history.annotate(record, record.claims)), card.name))
    return sorted(found, key=lambda e: (e.record.lab, e.card))


def is_run(folder: Path) -> bool:
    return bool(lab_folders(folder)) and any(folder.glob("*.ipynb")) and not card_folders(folder)


def reading_order(record: Record) -> tuple[float, str]:
    digits = re.match(r"(\d+)_", notebook_of(record).path.name)
    return int(digits[1]) if digits else math.inf, record.lab
