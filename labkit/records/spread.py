"""How far each figure moves between runs of the same code: `<card>/spread.json`."""

import json
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from labkit.errors import LabkitError, UsageError
from labkit.records.folder import card_folders, latest, write_text, writing
from labkit.records.record import DamagedRecord, Record

FORMAT = 1
SPREAD = "spread.json"
MIN_RUNS = 3


def record_spread(results: Path, reruns: Sequence[Path]) -> dict[Path, dict[str, Any]]:
    """Keep the varying figures of each record in `results` and of its reruns."""
    others = [
        r for folder in reruns for card in card_folders(folder) or [folder] for r in latest(card).values()
    ]
    written = {}
    for card in card_folders(results):
        records = latest(card)
        fresh = {lab: _figures(record, others) for lab, record in records.items()}
        if labs := {lab: figures for lab, figures in fresh.items() if len(figures["runs"]) >= MIN_RUNS}:
            kept = {lab: figures for lab, figures in _read(card).items() if lab in records}
            text = json.dumps({"format": FORMAT, "labs": {**kept, **labs}}, indent=1)
            with writing(results):
                write_text(card / SPREAD, text + "\n")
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
    figures = _read(card).get(record.lab, {})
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


def _read(card: Path) -> dict[str, Any]:
    if not (path := card / SPREAD).exists():
        return {}
    try:
        data = json.loads(path.read_text(encoding="utf-8-sig"))
        if data["format"] > FORMAT:
            raise LabkitError(
                f"{path} has format {data['format']} and this labkit reads {FORMAT}: upgrade it."
            )
        return dict(data["labs"])
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedRecord(path, repr(error)) from None
