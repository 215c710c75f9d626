"""Putting a record into the results folder, so that a crash at any moment loses none."""

import hashlib
import json
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from labkit.errors import LabkitError
from labkit.records.figure import FIGURE
from labkit.records.folder import CUSTOM, DRIVER_MARK, FAILURE, lab_folders, waiting_place
from labkit.records.history import HISTORY, History
from labkit.records.record import RECORD, Record, card_slug
from labkit.records.writing import write_files, write_text, writing


def custom_folder(results: Path, lab: str, overrides: Mapping[str, Any]) -> Path:
    """A results folder of its own for these parameters, so that they never replace the default record."""
    digest = hashlib.sha256(json.dumps(overrides, sort_keys=True).encode()).hexdigest()[:8]
    return results / CUSTOM / f"{lab}-{digest}"


def store(results: Path, record: Record, figure: bytes = b"") -> Path:
    """Replace the card's record of this lab. A failure is kept beside the last good record instead.

    A good record from another driver is first copied to its `refuge`, so a crash leaves it in one or both.
    """
    folder = results / card_slug(record.card["gpu"]) / record.lab
    with writing(results):
        _recover(folder)
        if record.failed:
            write_files(folder, {FAILURE: record.files()[RECORD]})
            return folder
        if card := refuge(results, record):
            _keep(folder, card / record.lab)
        _replace(folder, _files(record, figure))
    return folder


def rewrite(card: Path, record: Record, figure: bytes = b"") -> None:
    """Store the same run with a new analysis. A failure beside it stays, and so does an undrawn figure."""
    folder = card / record.lab
    with writing(card.parent):
        _recover(folder)
        kept = {name: (folder / name).read_bytes() for name in (FIGURE, FAILURE) if (folder / name).exists()}
        _replace(folder, {**kept, **_files(record, figure)})


def _files(record: Record, figure: bytes) -> dict[str, str | bytes]:
    alone = replace(record, claims=[replace(claim, seen=None) for claim in record.claims])
    return {**alone.files(), **({FIGURE: figure} if figure else {})}


def refuge(results: Path, record: Record) -> Path | None:
    """`<card>-driver-<version>`, if storing `record` would displace a good record of another driver."""
    card = results / card_slug(record.card["gpu"])
    if record.failed or not (folder := lab_folders(card).get(record.lab)):
        return None
    try:
        driver = Record.read(folder / RECORD).card["driver"]
    except LabkitError:
        return None
    version = re.sub(r"[^a-z0-9.]+", "-", driver.lower()) or "unknown"
    return None if driver == record.card["driver"] else card.with_name(f"{card.name}{DRIVER_MARK}{version}")


def _keep(folder: Path, copy: Path) -> None:
    files = (path for path in folder.glob("[!.]*") if path.is_file() and path.name != FAILURE)
    _recover(copy)
    _replace(copy, {path.name: path.read_bytes() for path in files})
    with suppress(LabkitError):  # the gate reports a damaged history; it must not cost a run its record
        mine = [run for run in History.read(folder.parent).runs if run.lab == folder.name]
        kept = [run for run in History.read(copy.parent).runs if run.lab != folder.name]
        if mine:
            write_text(copy.parent / HISTORY, History((*kept, *mine)).text())


def _recover(folder: Path) -> None:
    """Undo whatever a crash in `_replace` left."""
    if waiting_place(folder).exists() and not folder.exists():
        waiting_place(folder).rename(folder)
    for leftover in (_draft(folder), waiting_place(folder)):
        shutil.rmtree(leftover, ignore_errors=True)


def _replace(folder: Path, files: Mapping[str, str | bytes]) -> None:
    try:
        if folder.exists():  # whatever else someone has put there stays
            shutil.copytree(folder, _draft(folder), symlinks=True, ignore=_ours)
        write_files(_draft(folder), files)
        if folder.exists():
            folder.rename(waiting_place(folder))
        _draft(folder).rename(folder)
    finally:
        shutil.rmtree(_draft(folder), ignore_errors=True)
    shutil.rmtree(waiting_place(folder), ignore_errors=True)


def _ours(folder: str, names: list[str]) -> list[str]:
    """The files of the record in `folder`."""
    if not {RECORD, FAILURE} & set(names):
        return []
    try:
        samples = [f"{step}.csv" for step in json.loads(Path(folder, RECORD).read_bytes())["steps"]]
    except (OSError, ValueError, LookupError, TypeError):
        samples = []
    return [RECORD, FAILURE, FIGURE, *samples]


def _draft(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.new")
