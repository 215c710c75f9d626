"""Copying other folders' runs into a card's history. Each names its code and driver, so all are taken."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from labkit.errors import UsageError
from labkit.records.folder import card_folders, good_records, is_earlier_driver, lab_folders
from labkit.records.history import History, add_runs
from labkit.records.run import Run
from labkit.records.writing import writing


def merge(results: Path, sources: Sequence[Path]) -> dict[Path, Counter[str]]:
    """Gives each card's folder with how many runs of each lab were new to it. A source may be one card's."""
    targets = {_model(card): card for card in reversed(card_folders(results)) if not is_earlier_driver(card)}
    found: dict[Path, list[Run]] = {}
    for source in sources:  # all are read first, so that a fault stops the command before it writes
        cards = [source] if lab_folders(source) else card_folders(source)
        if not cards:
            raise UsageError(f"{source} holds no records.")
        for card in cards:
            history = History.read(card)
            if history.damaged:
                raise UsageError(str(history.damaged[0]))
            model = _model(card)
            if not model or model not in targets:
                raise UsageError(
                    f"{results} has no record from the model of card of {card}: copy that folder in."
                )
            stored = [Run.of(record) for record in good_records(card)]
            found.setdefault(targets[model], []).extend([*history.runs, *stored])
    added = {}
    with writing(results):
        for card, runs in found.items():
            known = {
                (run.lab, run.identity)
                for run in [*History.read(card).runs, *map(Run.of, good_records(card))]
            }
            new = {(run.lab, run.identity) for run in add_runs(card, runs)} - known
            added[card] = Counter(sorted(lab for lab, _ in new))
    return added


def _model(card: Path) -> str:
    return next((record.card["gpu"] for record in good_records(card)), "")
