"""How far each figure moves between runs of the same code: `<card>/spread.json`."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from labkit.errors import UsageError
from labkit.records.folder import card_folders, is_earlier_driver, latest, write_text, writing
from labkit.records.record import DamagedRecord, Record
from labkit.records.spread_file import SPREAD, read_spread, spread_text

MIN_RUNS = 3


def record_spread(results: Path, reruns: Sequence[Path]) -> dict[Path, dict[str, Any]]:
    """Keep the varying figures of each record in `results` and of its reruns."""
    cards = [card for folder in reruns for card in card_folders(folder) or [folder]]
    current = [card for card in cards if card in reruns or not is_earlier_driver(card)]
    others = [record for card in current for record in latest(card).values()]
    written = {}
    for card in card_folders(results):
        records = latest(card)
        # Runs under a later driver must not replace the spread that an earlier one was kept with.
        drivers = {record.card["driver"] for record in records.values()}
        fitting = [r for r in others if r.card["driver"] in drivers or not is_earlier_driver(card)]
        fresh = {lab: _figures(record, fitting) for lab, record in records.items()}
        if labs := {lab: figures for lab, figures in fresh.items() if len(figures["runs"]) >= MIN_RUNS}:
            kept = {lab: figures for lab, figures in read_spread(card).items() if lab in records}
            with writing(results):
                write_text(card / SPREAD, spread_text(kept | labs))
            written[card / SPREAD] = labs
    if not written:
        raise UsageError(
            f"A spread needs {MIN_RUNS - 1} or more reruns of a record in {results}: the same code, "
            "parameters and model of card, neither busy nor throttled."
        )
    return written


def _figures(record: Record, others: list[Record]) -> dict[str, Any]:
    same = [r for r in (record, *others) if _experiment(r) == _experiment(record) and r.steps and not r.flags]
    runs = list({(r.recorded_at, r.card.get("unit")): r for r in same}.values())  # a copy is not a rerun
    values: dict[str, list[Any]] = {}  # one for each run, or None where a run lacks it
    for index, run in enumerate(runs):
        for claim in (claim for claim in run.claims if claim.clock and not claim.withheld):
            values.setdefault(claim.id, [None] * len(runs))[index] = claim.measured
    about = [
        {"recorded_at": r.recorded_at, **{k: r.card.get(k) for k in ("unit", "driver", "cpu")}} for r in runs
    ]
    return {"fingerprint": record.fingerprint, "runs": about, "values": values}


def _experiment(record: Record) -> tuple[object, ...]:
    return record.lab, record.card["gpu"], record.fingerprint, record.analysis_parameters


@dataclass(frozen=True)
class Spread:
    deviations: dict[str, float] = field(default_factory=dict)  # each figure's, between all runs
    on_one_card: dict[str, float] = field(default_factory=dict)  # the same, between runs on the same card
    units: frozenset[str] = frozenset()  # the cards, and so the hosts, that those runs were on


def spread_of(card: Path, record: Record) -> Spread:
    """Empty unless it was measured for this very code."""
    figures = read_spread(card).get(record.lab, {})
    try:
        if figures.get("fingerprint") != record.fingerprint:
            return Spread()
        units = [run["unit"] for run in figures["runs"]]
        return Spread(_pooled(figures, [None] * len(units)), _pooled(figures, units), frozenset(units))
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise DamagedRecord(card / SPREAD, repr(error)) from None


def _pooled(figures: dict[str, Any], groups: list[Any]) -> dict[str, float]:
    """Each figure's standard deviation about the mean of its own group of runs."""
    deviations = {}
    for claim, values in figures["values"].items():
        pairs = [pair for pair in zip(groups, values, strict=True) if pair[1] is not None]
        parts = [[value for group, value in pairs if group == name] for name in dict(pairs)]
        if (freedom := len(pairs) - len(parts)) >= MIN_RUNS - 1:
            deviations[claim] = math.sqrt(
                sum(len(part) * statistics.pvariance(part) for part in parts) / freedom
            )
    return deviations
