"""Adding runs to a card's history. After a change of code, the gate says which figures keep theirs."""

from collections.abc import Sequence
from pathlib import Path

from labkit.errors import UsageError
from labkit.gate.judge import passes
from labkit.records.folder import card_folders, is_earlier_driver, last_good, latest
from labkit.records.history import HISTORY, History, Run
from labkit.records.moved import home, split_from
from labkit.records.record import Record
from labkit.records.writing import write_text, writing


def remember(card: Path, lab: str) -> None:
    """Add the card's stored record of `lab` to its history, if it has one that can be read."""
    if not (record := last_good(card, lab)):
        return
    # A row that another lab has taken over is older here, and would end the history that it has there.
    taken = [name for name in split_from(lab) if last_good(card, name)]
    record.claims = [claim for claim in record.claims if home(lab, claim.id) not in taken]
    with writing(card.parent):
        if (grown := History.read(card).adding(record, passes)).runs:
            write_text(card / HISTORY, grown.text())


def add_reruns(results: Path, reruns: Sequence[Path]) -> dict[Path, dict[str, int]]:
    """Add other folders' runs of the same code. Gives the number of runs that each such lab now has."""
    cards = [card for folder in reruns for card in card_folders(folder) or [folder]]
    current = [card for card in cards if card in reruns or not is_earlier_driver(card)]
    others = [record for card in current for record in latest(card).values() if not record.flags]
    written: dict[Path, dict[str, int]] = {}
    for card in card_folders(results):
        with writing(results):
            history = History.read(card)
            for lab, record in latest(card).items():
                if fitting := [other for other in others if _repeats(other, record, is_earlier_driver(card))]:
                    history = history.adding(record, passes)
                    for other in fitting:
                        history = history.adding(other, lambda *_: True)
                    written.setdefault(card / HISTORY, {})[lab] = sum(run.lab == lab for run in history.runs)
            if card / HISTORY in written:
                write_text(card / HISTORY, history.text())
    if not written:
        raise UsageError(
            f"None of these are reruns of a record in {results}: that takes the same code, parameters "
            "and model of card, neither busy nor throttled."
        )
    return written


def _repeats(other: Record, record: Record, by_driver: bool) -> bool:
    """`by_driver` is for a folder that is kept as the history of one driver."""
    a, b = (
        (r.lab, r.card["gpu"], by_driver and r.card["driver"], r.fingerprint, r.settings)
        for r in (other, record)
    )
    return a == b and bool(other.steps) and Run.of(other).identity != Run.of(record).identity
