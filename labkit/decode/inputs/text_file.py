"""Reading a user's text or JSON file, within a limit on its size."""

import io
import json
from pathlib import Path
from typing import Any

from labkit.decode.inputs.quoting import shown
from labkit.errors import UsageError

MAX_FILE_BYTES = 64 * 2**20


def line_at(text: str, offset: int) -> int:
    """Gives the number of the line that holds `offset`, counted from 1."""
    return text.count("\n", 0, offset) + 1


def read_text(path: Path) -> str:
    """Reads UTF-8, UTF-16 or UTF-32, and gives LF line ends.

    Bytes of a code page become surrogates, so they matter only where they are used.
    """
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)  # a pipe has no size to ask for
    except OSError as error:
        raise UsageError(f"cannot be read: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(f"the file is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB.")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "surrogateescape").read()
    except UnicodeError as error:
        raise UsageError(f"the file is cut short, or is not text ({error}). Save it as UTF-8.") from None
    if "\0" in text:
        line = line_at(text, text.index("\0"))
        raise UsageError(
            f"line {line}: a zero byte, so this is a binary file, such as a workbook, or mixes encodings. "
            "Save it as JSON, CSV or plain text, in UTF-8."
        )
    return text


def read_object(path: Path) -> dict[str, Any]:
    """Reads a file that holds one JSON object."""
    try:
        text = read_text(path)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}. It begins {shown(text)}.") from None
    if not isinstance(value, dict):
        raise UsageError(f"{path} is not a JSON object.")
    return value
