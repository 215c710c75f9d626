"""One run of one lab on one card: `record.json`, and a CSV of raw samples for each experiment."""

import csv
import hashlib
import io
import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, get_origin

import pandas as pd

from labkit.errors import LabkitError, UsageError
from labkit.records.claims import Claim
from labkit.records.decisions import Decision
from labkit.records.upgrade import upgraded_record

FORMAT = 4
RECORD = "record.json"
#: How a notebook's outputs say that they are no replay.
LIVE = "Measured live on"
#: In place of a card's name, where a lab could only be checked.
NO_CARD = "no card"
_BUSY_SHARE = 0.02
_AT_POWER_CAP = "throttled by power cap"
_DTYPES = ("bool", "int64", "uint64", "float64", "str")


class DamagedRecord(LabkitError):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"{path} is damaged ({cause}). Restore it from git, or run the lab again.")


def stamp(moment: datetime) -> str:
    """Formats a time for a record. These are compared as text, and `strftime` would not pad a year."""
    return moment.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def now() -> str:
    return stamp(datetime.now(UTC))


def card_slug(gpu: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", gpu.lower()).strip("-").removeprefix("nvidia-")


@dataclass
class Record:
    lab: str
    card: dict[str, Any]
    recorded_at: str = field(default_factory=now)
    seconds: float = 0.0  # the whole lab's wall time, as the runner saw it
    notebook: str = ""  # relative to the project where it lies inside it
    fingerprint: str = ""  # of the code that measured
    analysis: str = ""  # the same for the code that made the claims
    revision: int = 1  # which a lab's author raises when its rows change meaning
    parameters: dict[str, Any] = field(default_factory=dict)  # those that measurements depend on
    analysis_parameters: dict[str, Any] = field(default_factory=dict)
    steps: dict[str, dict[str, Any]] = field(default_factory=dict)  # the experiments
    claims: list[Claim] = field(default_factory=list)
    #: Each experiment's CSV text.
    samples: dict[str, str] = field(default_factory=dict, repr=False)
    decisions: list[Decision] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)  # the text to paste, with [claim] for each figure
    path: Path | None = field(default=None, compare=False)  # where it was read from

    @property
    def settings(self) -> dict[str, Any]:
        return self.parameters | self.analysis_parameters

    @property
    def headline(self) -> Claim:
        return next(claim for claim in self.claims if claim.headline)

    @property
    def failed(self) -> bool:
        return self.headline.withheld == "failed"

    @property
    def is_only_checked(self) -> bool:
        return self.card["gpu"] == NO_CARD

    @property
    def flags(self) -> list[str]:
        """What was wrong with the card while it was measured."""
        readings = [reading for step in self.steps.values() for reading in step.get("conditions", [])]
        # Once could be the hypervisor or a monitoring tool; a neighbour shows again and again.
        busy = sum(reading["lost_to_others"] > _BUSY_SHARE for reading in readings) > 1
        reasons = sorted({reason for reading in readings for reason in reading.get("throttled_by", [])})
        throttles = [f"throttled by {reason}" for reason in reasons]
        return ["busy", *throttles] if busy else throttles

    def add_table(self, name: str, table: pd.DataFrame, **about: Any) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
            raise UsageError(f"An experiment's name is snake_case, not {name!r}.")
        if not isinstance(table, pd.DataFrame) or table.empty:
            raise LabkitError(f"The experiment {name} must return a DataFrame with at least one row.")
        text = table.to_csv(index=False, float_format="%.7g", lineterminator="\n", quoting=_quoting(table))
        columns = {str(column): _dtype(values) for column, values in table.items()}
        self.samples[name] = text
        self.steps[name] = {"columns": columns, "sha256": _digest(text), **about}

    def table(self, name: str) -> pd.DataFrame:
        columns = self.steps[name]["columns"]
        return pd.read_csv(
            io.StringIO(self.samples[name], newline=""),
            dtype=columns,
            keep_default_na=False,  # "NA" and "null" are text
            na_values={column: [""] for column, dtype in columns.items() if dtype == "float64"},
            skip_blank_lines=False,
        )

    def files(self) -> dict[str, str]:
        data = {"format": FORMAT, **asdict(self)}
        del data["samples"], data["path"]
        defaults = {f.name: f.default for f in fields(Claim)}
        data["claims"] = [{k: v for k, v in claim.items() if v != defaults[k]} for claim in data["claims"]]
        text = json.dumps(data, indent=1, ensure_ascii=False) + "\n"
        return {**{f"{name}.csv": samples for name, samples in self.samples.items()}, RECORD: text}

    @classmethod
    def read(cls, path: Path) -> "Record":
        """Reads the JSON file at `path`, and the samples beside it, which must match their digests."""
        try:
            data = json.loads(path.read_text(encoding="utf-8-sig"))
            if (version := data.pop("format")) > FORMAT:
                raise LabkitError(f"{path} has format {version} and this labkit reads {FORMAT}: upgrade it.")
            data = upgraded_record(data, version)
            data["claims"] = [Claim.from_json(claim) for claim in data["claims"]]
            data["decisions"] = [Decision(**decision) for decision in data["decisions"]]
            record = cls(**data, path=path)
            record._check()
            for name, step in record.steps.items():
                samples = path.with_name(f"{name}.csv")
                record.samples[name] = samples.read_bytes().decode("utf-8-sig", errors="replace")
                if _digest(record.samples[name]) != step["sha256"]:
                    raise DamagedRecord(samples, "it has changed since it was recorded")
        except KeyError as error:
            raise DamagedRecord(path, f"{error} is missing") from None
        except (OSError, ValueError, TypeError, AttributeError, UsageError) as error:
            raise DamagedRecord(path, error) from None
        return record

    def _check(self) -> None:
        """Refuses what a hand edit or a bad merge left, so that nothing fails later while showing it."""
        sources = [source for claim in self.claims for source in (claim.documented, claim.prior) if source]
        for part in (self, *self.claims, *sources):
            for f in fields(part):
                kind: Any = get_origin(f.type) or f.type
                if kind in (str, bool, dict) and not isinstance(getattr(part, f.name), kind):
                    raise ValueError(f"{f.name} has the wrong type")
        if sum(claim.headline for claim in self.claims) != 1:
            raise ValueError("it needs exactly one headline")
        for decision in self.decisions:
            decision.outcome(self.claims)
        texts = (self.card["gpu"], self.card["driver"], *self.flags, *self.summary)
        if not all(isinstance(text, str) for text in texts):
            raise ValueError("the card's name, its driver and the summary must be text")
        if any(dtype not in _DTYPES for step in self.steps.values() for dtype in step["columns"].values()):
            raise ValueError("a column has an unknown type")


def failure(lab: str, card: dict[str, Any], reason: str, headline: str = "run") -> Record:
    """Makes the record of a run that produced no numbers."""
    claim = Claim(headline, "The lab did not finish", headline=True, withheld="failed", note=reason)
    return Record(lab, card, claims=[claim])


def disturbances(flags: Sequence[str], beside: Sequence[str]) -> set[str]:
    """Gives those of a run's `flags` that bar it from standing beside a run with the flags `beside`.

    A lab that loads the tensor cores takes a healthy card to its power cap, so two runs may share that flag.
    """
    return {flag for flag in flags if flag != _AT_POWER_CAP or flag not in beside}


def _dtype(column: pd.Series) -> str:
    """Picks the type that a column is read back as. Only a float can hold a gap."""
    kind = column.dtype.kind
    if kind in "iu" and not column.hasnans:
        return "uint64" if int(column.max()) >= 2**63 else "int64"
    if kind == "b" and not column.hasnans:
        return "bool"
    return "float64" if kind in "iuf" else "str"


def _digest(text: str) -> str:
    """Hashes a sample file without regard to line endings, which git may convert."""
    return hashlib.sha256(text.replace("\r\n", "\n").encode()).hexdigest()


def _quoting(table: pd.DataFrame) -> int:
    """Picks the CSV quoting. Some csv versions leave a lone carriage return bare, which splits its row."""
    text = table.select_dtypes(exclude=["number", "bool"])
    return csv.QUOTE_ALL if any("\r" in str(cell) for cell in text.to_numpy().flat) else csv.QUOTE_MINIMAL
