"""Whether a record's code has moved on, worked out once for as long as no source file changes."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from labkit.errors import UsageError
from labkit.notebook.document import Notebook, known_labs
from labkit.notebook.fingerprint import is_stale
from labkit.notebook.places import project_root
from labkit.records.record import Record

_PACKAGE = Path(__file__).parents[1]
_NAMED_FILE = re.compile(r"""["']([\w./-]+\.cuh?)["']|#\s*include\s*"([^"\n]+)\"""")
_answers: dict[tuple[object, ...], bool] = {}


def notebook_of(record: Record) -> Notebook:
    """It may not exist."""
    notebook = Notebook(project_root() / record.notebook)
    # It may have been renumbered, or be one that came with labkit.
    return notebook if notebook.path.is_file() else known_labs().get(record.lab, notebook)


def stale(record: Record, overrides: dict[str, Any]) -> bool:
    notebook, recorded = notebook_of(record), (record.fingerprint, record.wide_fingerprint)
    try:
        question = notebook.path, _sources(notebook), recorded, json.dumps(overrides)
        if question not in _answers:
            _answers[question] = is_stale(notebook, record, overrides)
    except UsageError:  # without its notebook, nothing vouches for a record
        return True
    return _answers[question]


def _sources(notebook: Notebook) -> bytes:
    """A hash of all that a fingerprint could read. Contents, because two quick edits can share a time."""
    code = "\n".join(f"{cell['tags']}\n{cell['text']}" for cell in notebook.cells if cell["code"])
    digest, seen = hashlib.sha256(code.encode(errors="replace")), set()
    queue = [*sorted(_PACKAGE.glob("*/*.py")), *_named_in(code, notebook.path.parent)]
    for path in queue:
        if path not in seen and path.is_file():
            seen.add(path)
            digest.update(bytes(path) + (data := path.read_bytes()))
            queue += _named_in(data.decode(errors="replace"), path.parent)
    return digest.digest()


def _named_in(text: str, folder: Path) -> list[Path]:
    names = (kernel or header for kernel, header in _NAMED_FILE.findall(text))
    return [
        (base / name).resolve() for name in names for base in (folder, folder / "kernels", _PACKAGE.parent)
    ]
