"""Finding a stored record to replay, or to take figures from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from labkit.errors import LabkitError, UsageError
from labkit.notebook.places import results_to_read
from labkit.records.folder import (
    CUSTOM,
    card_folders,
    is_earlier_driver,
    lab_folders,
    last_good,
    stored_record,
)
from labkit.records.record import RECORD, Record


def figures_of(card: Path, lab: str) -> dict[str, float]:
    """Gives the lab's numbers by claim, or none if it has no good record."""
    record = last_good(card, lab)
    return figures_in(record) if record else {}


def figures_in(record: Record) -> dict[str, float]:
    return {claim.id: claim.measured for claim in record.claims if isinstance(claim.measured, int | float)}


def recorded_cards(results: Path, lab: str) -> list[str]:
    """Names the card folders that have the lab, among the results that a replay would read."""
    return [card.name for card in card_folders(results_to_read(results, lab)) if lab in lab_folders(card)]


def has_record(results: Path, lab: str, revision: int = 1) -> bool:
    """Tells whether the lab was recorded at that revision or a later one, on any card."""
    for path in results.rglob(f"{lab}/{RECORD}"):
        try:
            if Record.read(path).revision >= revision:
                return True
        except LabkitError:
            return True  # so that a replay says what is wrong with it
    return False


def recorded(
    results: Path,
    lab: str,
    parameters: Mapping[str, Any],
    card: str = "",
    defaults: Mapping[str, Any] | None = None,
) -> Record:
    """Finds a good record that was measured with `parameters`, on the first card that has one.

    A record from before a parameter existed stands for its default.
    """
    folders = [results, *sorted((results / CUSTOM).glob("[!.]*"))]
    cards = [path for folder in folders for path in card_folders(folder) if card.lower() in path.name.lower()]
    cards.sort(key=lambda path: (is_earlier_driver(path), path.name.lower() != card.lower()))
    others = []
    for record in filter(None, (stored_record(path, lab) for path in cards)):
        others.append({**(defaults or {}), **record.settings})
        if all(others[-1].get(name) == value for name, value in parameters.items()):
            return record
    if not others:
        if card and (names := [path.name for path in card_folders(results) if stored_record(path, lab)]):
            raise LabkitError(
                f"There is no record of {lab} for a card named like {card!r}. "
                f"Choose from: {', '.join(names)}."
            )
        where = f" for a card named like {card!r}" if card else ""
        raise LabkitError(f"{results} has no record of {lab}{where} to replay: run it on a GPU first.")
    theirs = others[0]
    changed = [
        f"{name} = {parameters.get(name)!r} (recorded: {theirs.get(name)!r})"
        for name in parameters
        if parameters.get(name) != theirs.get(name)
    ]
    raise NotRecorded(f"{lab} was never recorded with {', '.join(changed)}. Measuring that needs a GPU.")


class NotRecorded(UsageError):
    """A replay was asked about parameters that nobody measured."""
