"""Writing files so that a crash, a full disk or a second writer loses nothing."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from labkit.errors import LabkitError, UsageError


def write_text(path: Path, text: str | bytes) -> None:
    """Writes a file so that readers see the old or the new one. It keeps its mode and its links."""
    path = path.resolve()
    data = text.encode() if isinstance(text, str) else text
    if path.is_file() and path.stat().st_nlink > 1:  # a new file would part from its other names
        path.write_bytes(data)
        return
    draft = path.with_name(f".{path.name}.labkit-draft")  # so the next write clears what a kill left
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_files(folder: Path, files: Mapping[str, str | bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        write_text(folder / name, text)


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Locks `folder` against other writers, and turns a full or read-only disk into a message."""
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


def check_ours(path: Path, is_ours: Callable[[bytes], bool], remedy: str) -> None:
    """Refuses to write over a file that labkit did not write."""
    if path.is_dir() or (path.is_file() and (content := path.read_bytes()) and not is_ours(content)):
        raise UsageError(f"Not writing over {path}: labkit did not write it. {remedy}")
