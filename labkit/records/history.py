"""A card's run history: the figures of every live run of each lab. It is kept in `<card>/spread.json`."""

import json
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from labkit.errors import LabkitError
from labkit.records.claims import Claim, Seen
from labkit.records.moved import home
from labkit.records.record import DamagedRecord, Record

FORMAT = 1
HISTORY = "spread.json"
_ABOUT = ("recorded_at", "unit", "driver", "cpu", "fingerprint")


@dataclass(frozen=True)
class Run:
    lab: str
    recorded_at: str
    unit: str | None  # which card of the model
    driver: str | None
    cpu: str | None
    fingerprint: str
    figures: dict[str, float] = field(default_factory=dict)
    parameters: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, record: Record, claims: Sequence[Claim] | None = None) -> "Run":
        varying = (c for c in (record.claims if claims is None else claims) if c.clock and not c.withheld)
        figures = {c.id: c.measured for c in varying if isinstance(c.measured, int | float)}
        unit, driver, cpu = map(record.card.get, ("unit", "driver", "cpu"))
        return cls(
            record.lab, record.recorded_at, unit, driver, cpu, record.fingerprint, figures, record.settings
        )

    @property
    def identity(self) -> tuple[str, str | None]:
        """A copy of a record is no rerun."""
        return self.recorded_at, self.unit


#: Given a claim and its run, which of the claim's earlier runs still count.
Keeps = Callable[[Claim, Run, list[Run]], bool]


def same_code(claim: Claim, run: Run, earlier: list[Run]) -> bool:
    """Enough for a stored record, which its own run has already judged."""
    if own := [other for other in earlier if other.identity == run.identity]:
        return math.isclose(own[0].figures[claim.id], run.figures[claim.id], rel_tol=1e-9, abs_tol=1e-12)
    last = earlier[-1]
    # The hash leaves out the parameters of the analysis, on which a figure may also depend.
    alike = all(last.parameters.get(name, value) == value for name, value in run.parameters.items())
    return alike and (last.fingerprint, last.driver) == (run.fingerprint, run.driver)


@dataclass(frozen=True)
class History:
    runs: tuple[Run, ...] = ()

    def of(self, lab: str, claim: str) -> list[Run]:
        """The runs that gave this figure, under today's lab or the one that it was split from."""
        found = (r for r in self.runs if claim in r.figures and home(r.lab, claim) == home(lab, claim))
        return sorted(found, key=lambda run: run.recorded_at)

    def counted(self, record: Record, claim: Claim, keeps: Keeps = same_code) -> list[Run]:
        """The runs that stand behind this claim, its own included unless the card was disturbed."""
        if not (run := Run.of(record, [claim])).figures:
            return []
        earlier = self.of(record.lab, claim.id)
        settings = (other.parameters for other in earlier[-1:])
        changed = any(
            s.get(name, value) != value for s in settings for name, value in record.parameters.items()
        )
        kept = earlier if earlier and not changed and keeps(claim, run, earlier) else []
        return [other for other in kept if other.identity != run.identity] + [run] * (not record.flags)

    def seen(self, record: Record, claim: Claim, keeps: Keeps = same_code) -> Seen | None:
        if not (runs := self.counted(record, claim, keeps)):
            return None
        values = [run.figures[claim.id] for run in runs]
        cards = len({run.unit for run in runs})
        return Seen(statistics.median(values), min(values), max(values), len(runs), cards)

    def annotate(self, record: Record, claims: Sequence[Claim], keeps: Keeps = same_code) -> list[Claim]:
        """`claims` of `record`, each knowing what its runs have shown."""
        done: dict[str, Claim] = {}
        for claim in sorted(claims, key=lambda claim: bool(claim.follows)):
            base = done.get(claim.follows)
            if base and base.seen and base.measured and not claim.withheld:
                seen: Seen | None = base.seen.scaled(float(claim.measured or 0) / float(base.measured))
            else:
                seen = None if claim.follows else self.seen(record, claim, keeps)
            done[claim.id] = replace(claim, seen=seen)
        return [done[claim.id] for claim in claims]

    def adding(self, record: Record, keeps: Keeps = same_code) -> "History":
        """With this run, and without the earlier figures that it ends."""
        claims = [claim for claim in record.claims if not claim.follows]
        if record.flags or not (new := Run.of(record, claims)).figures:
            return self
        counted = {c.id: self.counted(record, c, keeps) for c in claims if c.id in new.figures}

        def stays(run: Run, name: str) -> bool:
            other_claim = name not in counted or home(run.lab, name) != home(record.lab, name)
            return other_claim or any(run is kept for kept in counted[name])

        pruned = [replace(r, figures={k: v for k, v in r.figures.items() if stays(r, k)}) for r in self.runs]
        own = [run for run in pruned if (run.lab, run.identity) == (record.lab, new.identity)]
        new = replace(new, figures={k: v for run in (*own, new) for k, v in run.figures.items()})
        return History((*(run for run in pruned if run.figures and run not in own), new))

    def text(self) -> str:
        labs = {}
        for lab in sorted({run.lab for run in self.runs}):
            runs = sorted((run for run in self.runs if run.lab == lab), key=lambda run: run.recorded_at)
            names = dict.fromkeys(name for run in runs for name in run.figures)
            labs[lab] = {
                "fingerprint": runs[-1].fingerprint,
                "parameters": runs[-1].parameters,
                "runs": [{key: getattr(run, key) for key in _ABOUT} for run in runs],
                "values": {name: [run.figures.get(name) for run in runs] for name in names},
            }
        return json.dumps({"format": FORMAT, "labs": labs}, indent=1, ensure_ascii=False) + "\n"

    @classmethod
    def read(cls, card: Path) -> "History":
        if not (path := card / HISTORY).exists():
            return cls()
        try:
            data, runs = json.loads(path.read_text(encoding="utf-8-sig")), []
            if data["format"] > FORMAT:
                raise LabkitError(
                    f"{path} has format {data['format']} and this labkit reads {FORMAT}: upgrade it."
                )
            for lab, stored in data["labs"].items():
                for at, about in enumerate(stored["runs"]):
                    figures = {k: float(v[at]) for k, v in stored["values"].items() if v[at] is not None}
                    facts = {key: {**stored, **about}[key] for key in _ABOUT}
                    runs.append(
                        Run(lab, **facts, figures=figures, parameters=dict(stored.get("parameters", {})))
                    )
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise DamagedRecord(path, repr(error)) from None
        return cls(tuple(runs))

    @classmethod
    def read_or_empty(cls, card: Path) -> "History":
        """For showing figures, which then say that they are one run's. The gate reports the damage."""
        try:
            return cls.read(card)
        except LabkitError:
            return cls()
