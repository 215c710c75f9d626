"""The documented statements and other people's figures of catalogue.toml, by key."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from labkit.errors import UsageError
from labkit.notebook.document import suggestion
from labkit.records.claims import Documented, Prior


@cache
def catalogue() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def cite(key: str, value: float | str | None = None) -> Documented:
    """Looks up a documented statement. Give `value` where it depends on the card or the arm."""
    entry = _entry("documented", key)
    document, section = entry["source"]
    title, address = catalogue()["sources"][document]
    return Documented(
        entry["value"] if value is None else value,
        entry["strength"],
        f"{title}, {section}, {address}",
        entry.get("tolerance", 0.0),
        entry.get("relation", "equal"),
        entry["says"],
        entry.get("remark", ""),
    )


def published(key: str) -> Prior:
    return Prior(**_entry("priors", key))


def _entry(part: str, key: str) -> dict[str, Any]:
    if key not in (entries := catalogue()[part]):
        raise UsageError(f"The catalogue has no {key} under {part}. {suggestion(key, list(entries))}")
    return entries[key]
