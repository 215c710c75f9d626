"""A file's bytes as text, however an editor or a shell saved them."""

import json
from pathlib import Path
from typing import Any

from labkit.errors import UsageError

MAX_FILE_BYTES = 64 * 2**20
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"\x1f\x8b": "compressed with gzip",
    b"%PDF-": "a PDF",
    b"{\\rtf": "rich text",
}


def line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def read_text(path: Path) -> str:
    """With LF line ends. Bytes of a code page become surrogates, so they matter only where they are used."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)  # a pipe has no size to ask for
    except OSError as error:
        raise UsageError(f"cannot be read: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(f"the file is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB.")
    for magic, kind in _NOT_TEXT.items():
        if data.startswith(magic):
            raise UsageError(f"the file is {kind}. Save it as JSON, CSV or plain text.")
    try:
        text = data.decode(json.detect_encoding(data), "surrogateescape")
    except UnicodeDecodeError as error:
        raise UsageError(
            f"byte {error.start}: the file starts as {error.encoding.upper()} but is cut short, mixed with "
            "another encoding, or not text. Save it as UTF-8."
        ) from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Joined files carry a BOM in the middle, and DOS tools end a file with Ctrl-Z.
    text = text.replace("\n\ufeff", "\n").lstrip("\ufeff").removesuffix("\x1a")
    if "\0" in text:
        raise UsageError(
            f"line {line_at(text, text.index(chr(0)))}: a zero byte, so this is not text, or is partly "
            "UTF-16 (as PowerShell's >> appends). Save it as UTF-8."
        )
    return text


def read_object(path: Path) -> dict[str, Any]:
    try:
        text = read_text(path)
        if text.startswith("version https://git-lfs"):
            raise UsageError("it is a Git LFS pointer. Run `git lfs pull` in its folder.")
        value = json.loads(text)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise UsageError(f"{path} is not a JSON object.")
    return value
