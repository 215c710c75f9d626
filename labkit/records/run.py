"""One live run's figures, as the history keeps them: a small file that is written once."""

import hashlib
import json
import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from labkit.records.record import Record

FORMAT = 2


@dataclass(frozen=True)
class Run:
    lab: str
    recorded_at: str
    unit: str | None  # which card of the model
    driver: str | None
    cpu: str | None
    fingerprint: str  # of the code that measured
    analysis: str  # of the code that worked the figures out; empty where that is not known
    revision: int
    parameters: dict[str, Any]
    flags: list[str]
    figures: dict[str, float]

    def __post_init__(self) -> None:
        texts = (
            self.lab,
            self.recorded_at,
            self.fingerprint,
            self.analysis,
            self.unit or "",
            self.driver or "",
        )
        if not all(isinstance(text, str) for text in texts) or not isinstance(self.parameters, dict):
            raise TypeError("a field has the wrong type")
        if not all(map(math.isfinite, self.figures.values())):
            raise ValueError("a figure is not finite")

    @classmethod
    def of(cls, record: Record) -> "Run":
        """Takes the figures that vary between runs. One that rescales another shares its history."""
        varying = (claim for claim in record.claims if claim.clock and not (claim.withheld or claim.follows))
        return cls(
            lab=record.lab,
            recorded_at=record.recorded_at,
            unit=record.card.get("unit"),
            driver=record.card.get("driver"),
            cpu=record.card.get("cpu"),
            fingerprint=record.fingerprint,
            analysis=record.analysis,
            revision=record.revision,
            parameters=record.settings,
            flags=record.flags,
            figures={c.id: c.measured for c in varying if isinstance(c.measured, int | float)},
        )

    @property
    def identity(self) -> tuple[str, str | None]:
        """The run's time and card. A copy of a record is no rerun, and neither is a new analysis of it."""
        return self.recorded_at, self.unit

    @property
    def code(self) -> tuple[str, str | None]:
        """The fingerprint covers the parameters that were measured with."""
        return self.fingerprint, self.driver

    def has_parameters(self, others: Mapping[str, Any]) -> bool:
        """Tells whether the parameters that both sides have are equal. A lab may gain or lose some."""
        return all(self.parameters.get(name, value) == value for name, value in others.items())

    def text(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=1, ensure_ascii=False) + "\n"

    def filename(self) -> str:
        """Derives the file's name from its contents, so that folders merge by copying."""
        digest = hashlib.sha256(self.text().encode()).hexdigest()[:12]
        return f"{re.sub('[^0-9A-Z]', '', self.recorded_at)}-{digest}.json"
