"""A file's bytes as text, however an editor or a shell saved them."""

import json
import re
from pathlib import Path

from labkit.errors import UsageError

MAX_FILE_BYTES = 64 * 2**20
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"\x1f\x8b": "compressed with gzip",
    b"%PDF-": "a PDF",
    b"{\\rtf": "rich text",
}
# Letters of Windows-1252, one or two at a time beside an ASCII letter. Other scripts come in longer runs.
_ACCENTS = re.compile(r"(?<=[A-Za-z])[À-ÖØ-öø-ÿœ]{1,2}|[À-ÖØ-öø-ÿœ]{1,2}(?=[A-Za-z])")
_LONG_RUN = re.compile(r"[^\x00-\x7f]{3}")


def shown(value: object, limit: int = 60) -> str:
    """For a message: short, and with nothing that a terminal would obey."""
    text = repr(value[: limit + 1] if isinstance(value, str | list | tuple) else value)
    return text if len(text) <= limit else text[:limit] + "..."


def line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def read_text(path: Path) -> tuple[str, bool]:
    """The text with LF line ends, and whether it is in a code page.

    A code page's bytes are kept as surrogates, because they matter only where they fall inside a name.
    """
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)  # a pipe has no size to ask for
    except OSError as error:
        raise UsageError(f"cannot be read: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(f"the file is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB.")
    for magic, kind in _NOT_TEXT.items():
        if data.startswith(magic):
            raise UsageError(f"the file is {kind}. Save the list as JSON, CSV or plain text.")
    encoding, code_page = json.detect_encoding(data), False  # by BOM, or by where the zero bytes fall
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if not encoding.startswith("utf-8"):
            raise UsageError(
                f"byte {error.start}: the file starts as {encoding.upper()} but is cut short, mixed with "
                "another encoding, or not text. Save it as UTF-8."
            ) from None
        text, code_page = data.decode(encoding, "surrogateescape"), True
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Joined files carry a BOM in the middle, and DOS tools end a file with Ctrl-Z.
    text = text.replace("\n\ufeff", "\n").lstrip("\ufeff").removesuffix("\x1a")
    if "\0" in text:
        raise UsageError(
            f"line {line_at(text, text.index(chr(0)))}: a zero byte, so this is not text, or is partly "
            "UTF-16 (as PowerShell's >> appends). Save it as UTF-8."
        )
    return text, code_page


def from_code_page(name: str, place: str) -> str:
    """A name from a file that is not UTF-8, where Windows-1252 is the one plausible reading."""
    try:
        raw = name.encode("utf-8", "surrogateescape")
        if raw.decode("utf-8", "replace") == name:
            return name
    except UnicodeEncodeError:  # a broken JSON escape, which the caller refuses
        return name
    read = raw.decode("cp1252", "replace")
    word = read.strip()
    if _LONG_RUN.search(word) or not _ACCENTS.sub("", word).isascii():
        raise UsageError(
            f"{place}: the name {shown(raw)} is not UTF-8, and its code page cannot be told from its bytes. "
            'Save the file as UTF-8 ("CSV UTF-8" in Excel).'
        )
    return read
