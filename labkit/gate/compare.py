"""Comparing two sets of records, claim by claim. docs/method.md gives the rule."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from labkit.errors import LabkitError, UsageError
from labkit.records.claims import Claim, verdict
from labkit.records.folder import card_folders, is_earlier_driver, lab_folders, latest
from labkit.records.record import RECORD, Record
from labkit.records.spread import MIN_RUNS, Spread, spread_of

TOLERANCE = {"device": 3.0, "host": 5.0}  # percent
# Two runs differ by sqrt(2) deviations. Four of those, because the deviation comes from a handful of runs
# and a check judges some sixty figures at once.
_DEVIATIONS = 4 * math.sqrt(2)


@dataclass(frozen=True)
class Judgement:
    outcome: str  # same, better, worse, changed, ambiguous or missing
    note: str = ""
    trips: bool = False
    limit: float | None = None  # how far a timing had to move to count; None if it was not judged


@dataclass(frozen=True)
class Finding:
    cards: str
    lab: str
    base: Claim | None
    new: Claim | None
    judgement: Judgement


def compare(base: Path, new: Path, tolerance: float | None = None) -> list[Finding]:
    """`base` and `new` are results folders or card folders."""
    old_cards = {card: _last_good(card) for card in _cards(base)}
    new_cards = {card: latest(card) for card in _cards(new)}
    findings: list[Finding] = []
    for old, fresh in _pairs(old_cards, new_cards):
        label = old.name if old.name == fresh.name else f"{old.name} / {fresh.name}"
        same_card = _gpu(old_cards[old]) == _gpu(new_cards[fresh]) or old.name == fresh.name
        for lab in sorted({*old_cards[old], *new_cards[fresh]}):
            before, after = old_cards[old].get(lab), new_cards[fresh].get(lab)
            spread = spread_of(old, before) if before else Spread()
            findings += (
                Finding(label, lab, *row) for row in _lab(before, after, same_card, spread, tolerance)
            )
    return findings


def _cards(folder: Path) -> list[Path]:
    if not (cards := [folder.resolve()] if lab_folders(folder) else card_folders(folder)):
        raise UsageError(f"{folder} is neither a results folder nor a card's folder: it holds no records.")
    return cards


def _last_good(card: Path) -> dict[str, Record]:
    paths = {lab: folder / RECORD for lab, folder in lab_folders(card).items()}
    try:
        return {lab: Record.read(path) for lab, path in paths.items() if path.exists()}
    except LabkitError as error:
        raise UsageError(f"The base cannot be trusted: {error}") from None


def _gpu(records: dict[str, Record]) -> str:
    return next((record.card["gpu"] for record in records.values()), "")


def _pairs(
    old: dict[Path, dict[str, Record]], new: dict[Path, dict[str, Record]]
) -> Iterator[tuple[Path, Path]]:
    """Each new card with its namesake, or else its model, or else every card. Nobody reruns on all cards."""
    for fresh in new:
        namesakes = [card for card in old if card.name == fresh.name]
        models = [card for card in old if _gpu(old[card]) == _gpu(new[fresh])]
        others = models or list(old)
        # A folder kept from an earlier driver is history: it is compared only where it is named.
        current = [card for card in others if not is_earlier_driver(card)]
        if namesakes or len(new) == 1 or not is_earlier_driver(fresh):
            yield from ((card, fresh) for card in namesakes or current or others)


def _lab(
    before: Record | None, after: Record | None, same_card: bool, spread: Spread, tolerance: float | None
) -> Iterator[tuple[Claim | None, Claim | None, Judgement]]:
    failed = after.headline.note if after and after.failed else ""
    ungated = _ungated(before, None if failed else after) if same_card else "different cards"
    old = {claim.id: claim for claim in before.claims} if before else {}
    new = {claim.id: claim for claim in after.claims} if after and not failed else {}
    if failed and after and not old:
        yield None, after.headline, Judgement("missing", failed, trips=not ungated)
    for name in {**old, **new}:
        a, b = old.get(name), new.get(name)
        if not (a and b and before and after):
            why = f"the lab failed: {failed}" if failed else "only in BASE" if a else "only in NEW"
            yield a, b, Judgement("missing", why, trips=bool(a) and not ungated)
        elif ungated:
            yield a, b, Judgement("ambiguous", f"not gated: {ungated}")
        elif judgement := _by_kind(a, b):
            yield a, b, judgement
        elif disturbed := _disturbed(before, after, a, spread):
            yield a, b, Judgement("ambiguous", disturbed)
        else:
            same_unit = before.card.get("unit") == after.card.get("unit")
            deviations = spread.deviations | (spread.on_one_card if same_unit else {})
            yield a, b, _by_size(a, b, deviations.get(name), tolerance)


def _ungated(before: Record | None, after: Record | None) -> str:
    if not (before and after):
        return ""
    if before.card["gpu"] != after.card["gpu"]:
        return "different cards"
    same = (before.parameters, before.analysis_parameters) == (after.parameters, after.analysis_parameters)
    return "" if same else "different parameters"


def _disturbed(before: Record, after: Record, claim: Claim, spread: Spread) -> str:
    """Why a timing of these two runs says nothing about the card."""
    if flags := sorted({*before.flags, *after.flags}):
        return f"the card was {', '.join(flags)}"
    seen = after.card.get("unit") in {before.card.get("unit"), *spread.units}
    if claim.clock != "host":
        # Two cards of one model agree on a time, but not on a small difference between two times.
        unknown = claim.slack and not seen and len(spread.units) < 2
        return "a small figure on another card of this model, with no spread across cards" if unknown else ""
    if before.card.get("cpu") != after.card.get("cpu"):
        return "different host CPUs"
    # Hosts with one model of CPU still differ by more than the tolerance.
    known = seen or len(spread.units) >= MIN_RUNS
    return "" if known else f"host-timed on a new host, with a spread from fewer than {MIN_RUNS} hosts"


def _by_kind(a: Claim, b: Claim) -> Judgement | None:
    """Everything but two readings of a figure that varies."""
    if a.withheld == b.withheld == "unsupported":
        return Judgement("same")
    if b.withheld == "unsupported" and not b.optional:
        return Judgement("missing", b.note, trips=True)
    if a.withheld or b.withheld:
        return Judgement("ambiguous", (b if b.withheld else a).note)
    if a.unit != b.unit:
        return Judgement("changed", f"the unit was {a.unit or 'none'}", trips=True)
    if a.clock and not (a.is_behaviour or b.is_behaviour):
        return None
    if verdict(a) != verdict(b):
        return Judgement("changed", f"{verdict(a)} to {verdict(b)}", trips=True)
    return Judgement("same") if a.measured == b.measured else Judgement("changed", trips=True)


def _by_size(a: Claim, b: Claim, deviation: float | None, tolerance: float | None) -> Judgement:
    was, moved = float(a.measured or 0), float(b.measured or 0) - float(a.measured or 0)
    percent = TOLERANCE[a.clock or "device"] if tolerance is None else tolerance
    allowed = max(abs(was) * percent / 100, a.slack)
    within_runs = math.hypot(_reach(a, moved), _reach(b, -moved))
    noise = 2 * within_runs if deviation is None else max(within_runs, _DEVIATIONS * deviation)
    unmeasured = " (spread not measured)" if deviation is None else ""
    note, limit = f"{moved:+.3g}; tolerance {allowed:.2g}, noise {noise:.2g}{unmeasured}", allowed + noise

    if len(verdicts := {verdict(a), verdict(b)}) > 1:
        flip = f"{verdict(a)} to {verdict(b)}"
        # A figure beside its documented limit may cross it by chance.
        if "inconclusive" not in verdicts and (abs(moved) > noise or a.documented != b.documented):
            return Judgement("changed", flip, True, limit)
        if abs(moved) <= limit or not a.better:
            return Judgement("ambiguous", flip, limit=limit)
    if abs(moved) <= (allowed if a.better else limit):
        return Judgement("same", limit=limit)
    if not a.better or abs(moved) <= limit:
        return Judgement("ambiguous", note, limit=limit)
    improved = (moved > 0) == (a.better == "higher")
    return Judgement("better" if improved else "worse", note, not improved, limit)


def _reach(claim: Claim, direction: float) -> float:
    """How far the claim's interval extends in that direction."""
    end = claim.high if direction > 0 else claim.low
    return abs(end - claim.measured) if end is not None and isinstance(claim.measured, int | float) else 0.0
