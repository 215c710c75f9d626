"""Ending a lab's run history at a date, for a change of meaning that is too small for the gate to see."""

from collections.abc import Collection
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from labkit.errors import UsageError
from labkit.records.folder import card_folders, lab_folders, last_good
from labkit.records.history import HISTORY, History, Run
from labkit.records.moved import home
from labkit.records.record import stamp
from labkit.records.writing import write_text, writing


def forget(results: Path, labs: Collection[str], before: datetime, only: str | None) -> dict[Path, list[Run]]:
    """Take the labs' earlier runs out of one card's history, or every card's. Gives what each card lost."""
    with writing(results):
        # All are read first, so that a damaged one stops the command before anything is written.
        histories = {card: History.read(card) for card in _chosen(results, only)}
        known = {home(r.lab, name) for h in histories.values() for r in h.runs for name in r.figures}
        if unknown := [lab for lab in labs if lab not in known]:
            hint = f" The labs that have one: {', '.join(sorted(known))}." if known else ""
            where = next(iter(histories)) if only else results
            raise UsageError(f"{where} has no run history of {', '.join(unknown)}.{hint}")
        lost = {}
        for card, history in histories.items():
            kept, lost[card] = _split(history, labs, stamp(before), _stored(card))
            if lost[card]:
                write_text(card / HISTORY, kept.text())
    return lost


def _chosen(results: Path, name: str | None) -> list[Path]:
    # The whole name, since nothing brings a run back and `h200` is part of `gh200`.
    cards = card_folders(results)
    if chosen := [card for card in cards if name is None or card.name.lower() == name.lower()]:
        return chosen
    raise UsageError(f"{results} has no card {name!r}. Its cards: {', '.join(card.name for card in cards)}.")


def _stored(card: Path) -> list[Run]:
    return [Run.of(record) for lab in lab_folders(card) if (record := last_good(card, lab))]


def _split(
    history: History, labs: Collection[str], cutoff: str, stored: list[Run]
) -> tuple[History, list[Run]]:
    # A stored record's figures are quoted whatever the history holds, and the next run would add them back.
    spared = {(run.lab, run.identity) for run in stored}
    kept, lost = [], []
    for run in history.runs:
        early = run.recorded_at < cutoff and (run.lab, run.identity) not in spared
        gone = {k: v for k, v in run.figures.items() if early and home(run.lab, k) in labs}
        if gone:
            lost.append(replace(run, figures=gone))
        if rest := {k: v for k, v in run.figures.items() if k not in gone}:
            kept.append(replace(run, figures=rest))
    return History(tuple(kept)), lost
