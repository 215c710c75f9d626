"""The results folder: where its cards and labs are, and what each last recorded."""

import json
import os
from contextlib import suppress
from pathlib import Path

from labkit.errors import LabkitError
from labkit.records.record import RECORD, Record, failure
from labkit.records.upgrade import with_rows_moved

FAILURE = "failure.json"
CUSTOM = "custom"
DRIVER_MARK = "-driver-"
#: In a model's folder: a folder for each card of it whose record a later card's has displaced.
OTHER_CARDS = "other-cards"


def current_name(card: str) -> str:
    """Strips the driver from a card folder's name: `h200-driver-580.95` gives `h200`."""
    return card.partition(DRIVER_MARK)[0]


def is_earlier_driver(card: Path) -> bool:
    return DRIVER_MARK in card.name and card.with_name(current_name(card.name) or card.name).is_dir()


def folders_of_model(card: Path) -> list[Path]:
    """Lists the folders that share a run history: a model's own, and those that earlier drivers left."""
    card = card.parents[1] if card.parent.name == OTHER_CARDS else card
    name = current_name(card.name)
    beside = (folder for folder in card.parent.glob("*") if current_name(folder.name) == name)
    return sorted({card, *beside})


def backup_path(folder: Path) -> Path:
    """Gives the path where a record waits between the two renames that replace it."""
    return folder.with_name(f".{folder.name}.old")


def lab_folders(card: Path) -> dict[str, Path]:
    found = {}
    for path in sorted(card.iterdir()) if card.is_dir() else []:  # hidden names sort first, so they lose
        name = path.name.removeprefix(".").removesuffix(".old")
        in_use = path.name == name or path == backup_path(card / name)
        if in_use and _lab_in(path) in (name, ""):
            found[name] = path
    return dict(sorted(found.items()))


def _lab_in(folder: Path) -> str | None:
    """Reads which lab's outcome is in `folder`: empty if that is unreadable, None if there is none."""
    path = next(filter(Path.exists, (folder / RECORD, folder / FAILURE)), None)
    if not path:
        return None
    with suppress(OSError, ValueError, LookupError, TypeError):
        return str(json.loads(path.read_bytes())["lab"])
    return ""


def skipped(results: Path) -> list[str]:
    """Explains, for each record under `results` that no table will show, why it is left out."""
    used = {folder for card in card_folders(results) for folder in lab_folders(card).values()}
    reasons = {}
    for folder in sorted({path.parent for name in (RECORD, FAILURE) for path in results.rglob(name)} - used):
        parts = folder.relative_to(results).parts
        is_kept_apart = parts[:1] == (CUSTOM,) or parts[1:2] == (OTHER_CARDS,)
        if is_kept_apart or any(part.startswith(".") for part in parts):
            continue
        if len(parts) == 2:
            reasons[Path(*parts)] = (
                f"it holds a record of {_lab_in(folder)}, and a lab's folder has the lab's name"
            )
        elif len(parts) > 2:
            reasons[Path(*parts[:-2])] = "it is a results folder inside another. Move its card folders up"
        else:
            reasons[Path(*parts)] = "it is a lab's record with no card's folder around it"
    return [f"Skipped {results.name}/{place}: {reason}." for place, reason in reasons.items()]


def card_folders(results: Path) -> list[Path]:
    return [card for card in sorted(results.glob("[!.]*")) if lab_folders(card)]


def latest(card: Path) -> dict[str, Record]:
    """Reads each lab's latest outcome. A failed run or a damaged record never gives an older number."""
    records: dict[str, Record] = {}
    damaged = {}
    for lab, folder in lab_folders(card).items():
        try:
            records[lab] = Record.read(folder / (FAILURE if (folder / FAILURE).exists() else RECORD))
        except LabkitError as error:
            damaged[lab] = str(error).replace(f"{card.parent}{os.sep}", "")
    facts = next((record.card for record in records.values()), {"gpu": card.name})
    for lab, reason in damaged.items():
        records[lab] = failure(lab, {"gpu": facts["gpu"], "driver": ""}, reason)
        records[lab].recorded_at = ""
    return with_rows_moved(records)


def stored_record(card: Path, lab: str) -> Record | None:
    """Reads the lab's record, if the card has one. A damaged one is an error."""
    folder = lab_folders(card).get(lab)
    return Record.read(folder / RECORD) if folder and (folder / RECORD).exists() else None


def last_good(card: Path, lab: str) -> Record | None:
    """Reads the lab's last good record. Gives None if there is none, or it is damaged."""
    with suppress(LabkitError):
        return stored_record(card, lab)
    return None


def good_records(card: Path) -> list[Record]:
    records = {lab: record for lab in lab_folders(card) if (record := last_good(card, lab))}
    return list(with_rows_moved(records).values())


def good_elsewhere(card: Path, failed: Record) -> Record | None:
    """Gives the newest record of that lab and driver from another card of the model that has not failed."""
    records = (latest(other).get(failed.lab) for other in card.glob(f"{OTHER_CARDS}/*"))
    good = (record for record in records if record and not record.failed)
    alike = (record for record in good if record.card["driver"] == failed.card["driver"])
    others = [record for record in alike if record.card.get("unit") != failed.card.get("unit")]
    return max(others, key=lambda record: record.recorded_at, default=None)


def failed_elsewhere(card: Path, lab: str) -> list[str]:
    """Names the model's other cards on which the lab's latest run failed."""
    return sorted(path.parents[1].name for path in card.glob(f"{OTHER_CARDS}/*/{lab}/{FAILURE}"))
