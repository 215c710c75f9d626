"""Putting a record into the results folder, so that a crash at any moment loses none."""

import hashlib
import json
import re
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from labkit.errors import LabkitError
from labkit.records.figure import FIGURE
from labkit.records.folder import CUSTOM, DRIVER_MARK, FAILURE, OTHER_CARDS, backup_path, last_good
from labkit.records.history import add_records
from labkit.records.record import RECORD, Record, card_slug
from labkit.records.run import Run
from labkit.records.writing import write_files, writing


def custom_folder(results: Path, lab: str, overrides: Mapping[str, Any]) -> Path:
    """Names the results folder for these parameters, so that they never replace the default record."""
    digest = hashlib.sha256(json.dumps(overrides, sort_keys=True).encode()).hexdigest()[:8]
    return results / CUSTOM / f"{lab}-{digest}"


def store(results: Path, record: Record, figure: bytes = b"") -> Path:
    """Makes this the card's record of its lab, and adds it to the history. A failure goes beside it.

    A record of another driver or another card is first copied aside, so that a crash cannot lose it.
    """
    card = results / card_slug(record.card["gpu"])
    folder = card / record.lab
    with writing(results):
        _recover(folder)
        earlier = last_good(card, record.lab)
        if record.failed:
            # One card's failure says nothing of the record that another has made.
            place = _of_unit(card, record) if earlier and _is_of_another_card(earlier, record) else folder
            write_files(place, {FAILURE: record.files()[RECORD]})
            return folder
        add_records(card, *filter(None, (earlier, record)))
        if earlier and (aside := earlier_driver_folder(results, record)):
            displaced = last_good(aside, record.lab)
            if displaced and _is_of_another_card(displaced, earlier):
                _keep(aside / record.lab, _of_unit(aside, displaced))
            _keep(folder, aside / record.lab, leaving_out=FAILURE)
        elif earlier and _is_of_another_card(earlier, record):
            _keep(folder, _of_unit(card, earlier))
        _replace(folder, _files(record, figure))
        (_of_unit(card, record) / FAILURE).unlink(missing_ok=True)
    return folder


def rewrite(card: Path, stored: Record, record: Record, figure: bytes = b"") -> None:
    """Stores a new analysis of `stored`. A failure beside it stays, and so does an undrawn figure."""
    folder = card / record.lab
    with writing(card.parent):
        _recover(folder)
        now = last_good(card, record.lab)
        if now and Run.of(now).identity != Run.of(stored).identity:
            raise LabkitError("another run was stored meanwhile. Reanalyse again")
        add_records(card, stored, record)
        kept = {name: (folder / name).read_bytes() for name in (FIGURE, FAILURE) if (folder / name).exists()}
        _replace(folder, {**kept, **_files(record, figure)})


def _files(record: Record, figure: bytes) -> dict[str, str | bytes]:
    alone = replace(record, claims=[replace(claim, seen=None) for claim in record.claims])
    return {**alone.files(), **({FIGURE: figure} if figure else {})}


def earlier_driver_folder(results: Path, record: Record) -> Path | None:
    """Names `<card>-driver-<version>`, if storing `record` would displace a record of another driver."""
    card = results / card_slug(record.card["gpu"])
    earlier = last_good(card, record.lab)
    if record.failed or not earlier or earlier.card["driver"] == record.card["driver"]:
        return None
    return card.with_name(f"{card.name}{DRIVER_MARK}{_as_name(earlier.card['driver'])}")


def _is_of_another_card(one: Record, other: Record) -> bool:
    return one.card.get("unit") != other.card.get("unit")


def _of_unit(card: Path, record: Record) -> Path:
    return card / OTHER_CARDS / _as_name(record.card.get("unit")) / record.lab


def _as_name(text: object) -> str:
    return re.sub(r"[^a-z0-9.]+", "-", str(text or "").lower()).strip(".") or "unknown"


def _keep(folder: Path, copy: Path, leaving_out: str = "") -> None:
    files = (path for path in folder.glob("[!.]*") if path.is_file() and path.name != leaving_out)
    _recover(copy)
    _replace(copy, {path.name: path.read_bytes() for path in files})


def _recover(folder: Path) -> None:
    """Undoes whatever a crash in `_replace` left."""
    if backup_path(folder).exists() and not folder.exists():
        backup_path(folder).rename(folder)
    for leftover in (_draft(folder), backup_path(folder)):
        shutil.rmtree(leftover, ignore_errors=True)


def _replace(folder: Path, files: Mapping[str, str | bytes]) -> None:
    try:
        if folder.exists():  # whatever else someone has put there stays
            shutil.copytree(folder, _draft(folder), symlinks=True, ignore=_ours)
        write_files(_draft(folder), files)
        if folder.exists():
            folder.rename(backup_path(folder))
        _draft(folder).rename(folder)
    finally:
        shutil.rmtree(_draft(folder), ignore_errors=True)
    shutil.rmtree(backup_path(folder), ignore_errors=True)


def _ours(folder: str, names: list[str]) -> list[str]:
    """Lists the files in `folder` that belong to its record."""
    if not {RECORD, FAILURE} & set(names):
        return []
    try:
        samples = [f"{step}.csv" for step in json.loads(Path(folder, RECORD).read_bytes())["steps"]]
    except (OSError, ValueError, LookupError, TypeError):
        samples = []
    return [RECORD, FAILURE, FIGURE, *samples]


def _draft(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.new")
