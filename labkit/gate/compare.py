"""Two sets of records, paired card by card and claim by claim."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from labkit.errors import LabkitError, UsageError
from labkit.gate.false_alarms import FalseAlarms, false_alarms
from labkit.gate.judge import Judgement, by_kind, by_size
from labkit.records.claims import Claim
from labkit.records.folder import (
    card_folders,
    good_records,
    is_earlier_driver,
    lab_folders,
    latest,
    stored_record,
)
from labkit.records.history import History
from labkit.records.record import Record, disturbances
from labkit.records.run import Run
from labkit.records.upgrade import with_rows_moved

_Records = dict[str, Record]


@dataclass(frozen=True)
class Finding:
    cards: str
    lab: str
    base: Claim | None
    new: Claim | None
    judgement: Judgement


def compare(base: Path, new: Path, tolerance: float | None = None) -> list[Finding]:
    """Judges each claim of `new` against `base`. Each is a results folder or a card's folder."""
    old_cards = {card: _last_good(card) for card in _cards(base)}
    new_cards = {card: latest(card) for card in _cards(new)}
    findings: list[Finding] = []
    for old, fresh in _pairs(old_cards, new_cards):
        label = old.name if old.name == fresh.name else f"{old.name} / {fresh.name}"
        same_card = _gpu(old_cards[old]) == _gpu(new_cards[fresh]) or old.name == fresh.name
        rows = _card(old_cards[old], new_cards[fresh], same_card, _history(old), tolerance)
        findings += sorted((Finding(label, *row) for row in rows), key=lambda finding: finding.lab)
    return findings


def own_record(base: Path, tolerance: float | None = None) -> FalseAlarms:
    """Counts how often this gate trips on unchanged code, in the history of `base`."""
    cards = (card for card in _cards(base) if card == base.resolve() or not is_earlier_driver(card))
    counts = [false_alarms(good_records(card), _history(card), tolerance) for card in cards]
    return FalseAlarms(sum(each.tripped for each in counts), sum(each.runs for each in counts))


def _history(card: Path) -> History:
    history = History.read(card)
    if history.damaged:
        raise UsageError(f"The base cannot be trusted: {history.damaged[0]}")
    return history


def _cards(folder: Path) -> list[Path]:
    cards = [folder.resolve()] if lab_folders(folder) else card_folders(folder)
    if not cards:
        raise UsageError(f"{folder} is neither a results folder nor a card's folder: it holds no records.")
    return cards


def _last_good(card: Path) -> dict[str, Record]:
    try:
        records = {lab: record for lab in lab_folders(card) if (record := stored_record(card, lab))}
        return with_rows_moved(records)
    except LabkitError as error:
        raise UsageError(f"The base cannot be trusted: {error}") from None


def _gpu(records: dict[str, Record]) -> str:
    return next((record.card["gpu"] for record in records.values()), "")


def _pairs(
    old: dict[Path, dict[str, Record]], new: dict[Path, dict[str, Record]]
) -> Iterator[tuple[Path, Path]]:
    """Pairs each new card with its namesake, or else with its model, or else with every card."""
    for fresh in new:
        namesakes = [card for card in old if card.name == fresh.name]
        models = [card for card in old if _gpu(old[card]) == _gpu(new[fresh])]
        others = models or list(old)
        # A folder kept from an earlier driver is history: it is compared only where it is named.
        current = [card for card in others if not is_earlier_driver(card)]
        if namesakes or len(new) == 1 or not is_earlier_driver(fresh):
            yield from ((card, fresh) for card in namesakes or current or others)


def _rows(records: _Records) -> dict[tuple[str, str], tuple[Record, Claim]]:
    """Indexes the claims of the records that did not fail, by lab and id."""
    good = (record for record in records.values() if not record.failed)
    return {(record.lab, claim.id): (record, claim) for record in good for claim in record.claims}


def _card(
    old: _Records, new: _Records, same_card: bool, history: History, tolerance: float | None
) -> Iterator[tuple[str, Claim | None, Claim | None, Judgement]]:
    old = {lab: replace(each, claims=history.annotate(each, each.claims)) for lab, each in old.items()}
    base_rows = _rows(old)
    new_rows = _rows(new)
    for lab, record in new.items():
        if record.failed and not any(lab == name for name, _ in base_rows):
            yield lab, None, record.headline, Judgement("missing", record.headline.note, trips=same_card)
    for lab, name in base_rows | new_rows:
        before, a = base_rows.get((lab, name), (None, None))
        after, b = new_rows.get((lab, name), (new.get(lab), None))
        ungated = _ungated(before, after) if same_card else "different cards"
        if not (a and b and before and after):
            failed = f"the lab failed: {after.headline.note}" if after and after.failed else ""
            why = failed or ("only in BASE" if a else "only in NEW")
            judgement = Judgement("missing", why, trips=bool(a) and not ungated)
        elif ungated:
            judgement = Judgement("ambiguous", f"not gated: {ungated}")
        elif kind := by_kind(a, b):
            judgement = kind
        elif flags := disturbances(before.flags, after.flags) | disturbances(after.flags, before.flags):
            judgement = Judgement("ambiguous", f"the card was {', '.join(sorted(flags))}")
        elif reason := _unlike(a, after, [Run.of(before), *history.of(lab, name)]):
            judgement = Judgement("ambiguous", reason)
        else:
            judgement = by_size(a, b, tolerance)
        yield lab, a, b, judgement


def _unlike(claim: Claim, new: Record, runs: list[Run]) -> str:
    """Says why `new` cannot be judged by `runs`, or nothing if it can.

    Cards of one model agree on a kernel's time, but not on their hosts' speed or on a small difference.
    """
    if claim.clock == "host" and new.card.get("cpu") not in {run.cpu for run in runs}:
        return "host-timed on a model of CPU that the history has not seen"
    is_new_card = new.card.get("unit") not in {run.unit for run in runs}
    covers_cards = claim.seen and claim.seen.covers_other_cards
    if is_new_card and (claim.clock == "host" or claim.slack) and not covers_cards:
        return "differs between cards, and has no range from several"
    return ""


def _ungated(before: Record | None, after: Record | None) -> str:
    """Says why two records are not gated against each other, or nothing if they are."""
    if not (before and after) or after.failed:
        return ""
    if before.card["gpu"] != after.card["gpu"]:
        return "different cards"
    if before.revision != after.revision:
        return "different revisions of the lab"
    # A release may add a parameter to a lab, or move one to another.
    shared = before.settings.keys() & after.settings.keys()
    if any(before.settings[name] != after.settings[name] for name in shared):
        return "different parameters"
    return ""
