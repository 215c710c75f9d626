"""The results folder: `<card>/<lab>/`, written so that a crash at any moment loses no record."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from labkit.errors import LabkitError, UsageError
from labkit.records.figure import FIGURE
from labkit.records.record import RECORD, Record, card_slug, failure
from labkit.records.spread_file import SPREAD, read_spread, spread_text

FAILURE = "failure.json"
CUSTOM = "custom"
_DRIVER = "-driver-"


def write_text(path: Path, text: str | bytes) -> None:
    """Readers see the old file or the new one, never a part."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            file.write(text.encode() if isinstance(text, str) else text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_files(folder: Path, files: Mapping[str, str | bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        write_text(folder / name, text)


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Be the only writer of `folder`, and turn a full or read-only disk into a message."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        handle = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX)
            yield
        finally:
            os.close(handle)
    except OSError as error:
        raise LabkitError(f"Cannot write to {folder}: {error.strerror or error}.") from None


def check_writable(folder: Path) -> None:
    with writing(folder), tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
        probe.write(bytes(4096))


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
        _replace(folder, {**record.files(), **({FIGURE: figure} if figure else {})})
    return folder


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
    return None if driver == record.card["driver"] else card.with_name(f"{card.name}{_DRIVER}{version}")


def current_name(card: str) -> str:
    """`h200` for `h200-driver-580.95`, and for `h200`."""
    return card.partition(_DRIVER)[0]


def is_earlier_driver(card: Path) -> bool:
    return _DRIVER in card.name and card.with_name(current_name(card.name) or card.name).is_dir()


def _keep(folder: Path, copy: Path) -> None:
    files = (path for path in folder.glob("[!.]*") if path.is_file() and path.name != FAILURE)
    _recover(copy)
    _replace(copy, {path.name: path.read_bytes() for path in files})
    try:
        figures, kept = read_spread(folder.parent).get(folder.name), read_spread(copy.parent)
    except LabkitError:  # the gate reports a damaged spread; it must not cost a run its record
        return
    if figures:
        write_text(copy.parent / SPREAD, spread_text({**kept, folder.name: figures}))


def _recover(folder: Path) -> None:
    """Undo whatever a crash in `_replace` left."""
    if _set_aside(folder).exists() and not folder.exists():
        _set_aside(folder).rename(folder)
    for leftover in (_draft(folder), _set_aside(folder)):
        shutil.rmtree(leftover, ignore_errors=True)


def _replace(folder: Path, files: Mapping[str, str | bytes]) -> None:
    try:
        write_files(_draft(folder), files)
        if folder.exists():
            folder.rename(_set_aside(folder))
        _draft(folder).rename(folder)
    finally:
        shutil.rmtree(_draft(folder), ignore_errors=True)
    shutil.rmtree(_set_aside(folder), ignore_errors=True)


def _draft(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.new")


def _set_aside(folder: Path) -> Path:
    """Where a record waits between the two renames that replace it."""
    return folder.with_name(f".{folder.name}.old")


def lab_folders(card: Path) -> dict[str, Path]:
    found = {}
    for path in sorted(card.iterdir()) if card.is_dir() else []:  # hidden names sort first, so they lose
        name = path.name.removeprefix(".").removesuffix(".old")
        in_use = path.name == name or path == _set_aside(card / name)
        if in_use and ((path / RECORD).exists() or (path / FAILURE).exists()):
            found[name] = path
    return dict(sorted(found.items()))


def card_folders(results: Path) -> list[Path]:
    return [card for card in sorted(results.glob("[!.]*")) if lab_folders(card)]


def latest(card: Path) -> dict[str, Record]:
    """Each lab's latest outcome. A failed run or a damaged record is a failure, never an older number."""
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
    return dict(sorted(records.items()))


def recorded(results: Path, lab: str, parameters: Mapping[str, Any], card: str = "") -> Record:
    """A good record to replay that was measured with exactly `parameters`, on the first card that has one."""
    folders = [results, *sorted((results / CUSTOM).glob(f"{lab}-*"))]
    cards = [path for folder in folders for path in card_folders(folder) if card.lower() in path.name.lower()]
    cards.sort(key=lambda path: (is_earlier_driver(path), path.name.lower() != card.lower()))
    paths = [labs[lab] / RECORD for labs in map(lab_folders, cards) if lab in labs]
    others = []
    for record in (Record.read(path) for path in paths if path.exists()):
        if record.parameters == parameters:
            return record
        others.append(record)
    if not others:
        where = f" for a card named like {card!r}" if card else ""
        raise LabkitError(f"{results} has no record of {lab}{where} to replay: run it on a GPU first.")
    theirs = others[0].parameters
    changed = [
        f"{name} = {parameters.get(name)!r} (recorded: {theirs.get(name)!r})"
        for name in {**parameters, **theirs}
        if parameters.get(name) != theirs.get(name)
    ]
    raise NotRecorded(f"{lab} was never recorded with {', '.join(changed)}. Measuring that needs a GPU.")


class NotRecorded(UsageError):
    """A replay was asked about parameters that nobody measured."""
