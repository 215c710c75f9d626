"""Pictures among a notebook's outputs, and the one that stands for its lab."""

import base64
import json
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

FIGURE = "figure.png"
_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def pictures(cells: Iterable[dict[str, Any]], tag: str = "") -> list[bytes]:
    """Lists the pictures that `cells` drew. With a `tag`, only the cells that carry it count."""
    chosen = (cell for cell in cells if not tag or tag in cell.get("metadata", {}).get("tags", []))
    shown = (output.get("data", {}) for cell in chosen for output in cell.get("outputs", []))
    return [base64.b64decode("".join(data["image/png"])) for data in shown if "image/png" in data]


def key_figure(notebook: Path) -> bytes:
    """Finds the first picture of the cell tagged `key-figure` or `docs-figure`, or else of any cell."""
    try:
        cells = json.loads(notebook.read_text(encoding="utf-8"))["cells"]
        drawn = [picture for tag in ("key-figure", "docs-figure", "") for picture in pictures(cells, tag)]
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return b""  # no picture is worth a record or a report
    return next(filter(is_png, drawn), b"")


def stored_figure(path: Path) -> bytes:
    try:
        data = path.read_bytes()
    except OSError:
        return b""
    return data if is_png(data) else b""


def is_png(data: bytes) -> bool:
    """Tells whether `data` is a whole PNG file, in which every chunk passes its checksum."""
    at, kinds = len(_SIGNATURE), []
    while data.startswith(_SIGNATURE) and at < len(data):
        end = at + 8 + int.from_bytes(data[at : at + 4])
        if zlib.crc32(data[at + 4 : end]).to_bytes(4) != data[end : end + 4]:
            return False
        kinds.append(data[at + 4 : at + 8])
        at = end + 4
    return b"IDAT" in kinds and (kinds[0], kinds[-1]) == (b"IHDR", b"IEND")
