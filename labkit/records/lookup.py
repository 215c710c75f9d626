"""Finding a stored record to replay, or to take figures from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from labkit.errors import LabkitError, UsageError
from labkit.notebook.places import results_to_read
from labkit.records.folder import CUSTOM, card_folders, is_earlier_driver, lab_folders, last_good
from labkit.records.moved import has_moved, origin, split_from
from labkit.records.record import RECORD, Record


def replayable(card: Path, lab: str) -> Record | None:
    """The lab's record, or else one of its origin's from before the split, which holds its samples."""
    if (folder := lab_folders(card).get(lab)) and (folder / RECORD).exists():
        return Record.read(folder / RECORD)
    record = last_good(card, origin(lab))
    return record if record and any(has_moved(lab, claim.id) for claim in record.claims) else None


def results_to_replay(results: Path, lab: str) -> Path:
    """Like `results_to_read`, where a lab's samples may also lie in its origin's record."""
    if origin(lab) != lab and any(replayable(card, lab) for card in card_folders(results)):
        return results
    return results_to_read(results, lab, shipped_as=origin(lab))


def figures_of(card: Path, lab: str) -> dict[str, float]:
    """The lab's numbers by claim, with those that have moved to other labs."""
    records = filter(None, (last_good(card, name) for name in (*split_from(lab), lab)))
    claims = (c for r in records for c in r.claims if r.lab == lab or has_moved(r.lab, c.id))
    return {claim.id: claim.measured for claim in claims if isinstance(claim.measured, int | float)}


def recorded(
    results: Path,
    lab: str,
    parameters: Mapping[str, Any],
    card: str = "",
    defaults: Mapping[str, Any] | None = None,
) -> Record:
    """A good record that was measured with `parameters`, on the first card that has one.

    A record from before a parameter existed stands for its default.
    """
    folders = [results, *sorted((results / CUSTOM).glob("[!.]*"))]
    cards = [path for folder in folders for path in card_folders(folder) if card.lower() in path.name.lower()]
    cards.sort(key=lambda path: (is_earlier_driver(path), path.name.lower() != card.lower()))
    others = []
    for record in filter(None, (replayable(path, lab) for path in cards)):
        others.append({**(defaults or {}), **record.settings})
        if all(others[-1].get(name) == value for name, value in parameters.items()):
            return record
    if not others:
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
