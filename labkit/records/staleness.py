"""Whether the code that measured a record has changed since."""

from functools import lru_cache
from pathlib import Path

from labkit.errors import UsageError
from labkit.notebook.document import Notebook, known_labs
from labkit.notebook.fingerprint import fingerprint
from labkit.notebook.places import project_root
from labkit.records.record import Record


def notebook_of(record: Record) -> Notebook:
    """Finds the notebook that made `record`. The file may no longer exist."""
    notebook = Notebook(project_root() / record.notebook)
    # It may have been renumbered, or be one that came with labkit.
    return notebook if notebook.path.is_file() else known_labs().get(record.lab, notebook)


def stale(record: Record, notebook: Notebook | None = None) -> bool:
    """Tells whether the code that measured `record` has changed, under the record's own parameters."""
    path = (notebook or notebook_of(record)).path
    try:
        return fingerprint(_parsed(path, path.read_bytes()), record.parameters) != record.fingerprint
    except (UsageError, OSError):  # without its notebook, nothing vouches for a record
        return True


@lru_cache(maxsize=64)
def _parsed(path: Path, _content: bytes) -> Notebook:
    return Notebook(path)
