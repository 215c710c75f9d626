"""A claim sets one measurement beside the documentation, and `verdict` compares the two."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from labkit.errors import UsageError

Strength = Literal["guarantee", "hint", "description", "example"]
Relation = Literal["equal", "at least", "at most"]
Better = Literal["lower", "higher"]
#: "device" and "host" name the clock behind a figure that varies from run to run.
Clock = Literal["device", "host"]
Withheld = Literal["inconclusive", "unsupported", "failed"]
#: The verdicts of a documented statement that did not hold.
MISMATCHING = ("differs", "contradicts")
#: Runs for any range, and cards for one that holds on another card.
LEAST_FOR_A_RANGE = 3
#: One run's value of a figure, after the run's time and its card.
Reading = tuple[str, str | None, float]


def _one_of(value: object, choices: Any, what: str) -> None:
    if value is not None and value not in get_args(choices):
        raise UsageError(f"{what} is one of {', '.join(get_args(choices))}, not {value!r}.")


@dataclass(frozen=True)
class Documented:
    """What NVIDIA says: a number in the claim's unit, or a behaviour ("ignored or clamped" allows both)."""

    value: float | str
    strength: Strength
    source: str
    tolerance: float = 0.0  # in the claim's unit
    relation: Relation = "equal"
    says: str = ""  # the statement, in our words
    remark: str = ""  # our own, on what the text leaves open

    def __post_init__(self) -> None:
        if self.value is None:
            raise UsageError("A documented value is a number or a word; where there is none, leave it out.")
        _one_of(self.strength, Strength, "A documented value's strength")
        _one_of(self.relation, Relation, "A documented value's relation")


@dataclass(frozen=True)
class Prior:
    """Someone else's measurement. It is context, and takes no part in the verdict."""

    value: float | str
    source: str


@dataclass(frozen=True)
class Seen:
    """What the runs of a figure's own code have shown, and where the next run should fall."""

    median: float
    low: float
    high: float
    runs: int
    cards: int
    expect_low: float | None = None  # None while the runs are too few
    expect_high: float | None = None
    range_runs: int = 0  # behind that range, with those of earlier code
    range_cards: int = 0
    readings: Sequence[Reading] = field(default=(), compare=False)  # of those runs

    @property
    def expected(self) -> tuple[float, float] | None:
        if self.expect_low is None or self.expect_high is None:
            return None
        return self.expect_low, self.expect_high

    @property
    def covers_other_cards(self) -> bool:
        return self.range_cards >= LEAST_FOR_A_RANGE

    def scaled(self, factor: float) -> "Seen":
        low, high = sorted((self.low * factor, self.high * factor))
        readings = [(time, unit, value * factor) for time, unit, value in self.readings]
        scaled = replace(self, median=self.median * factor, low=low, high=high, readings=readings)
        if self.expected:
            low, high = sorted(end * factor for end in self.expected)
            return replace(scaled, expect_low=low, expect_high=high)
        return scaled


@dataclass(frozen=True)
class Claim:
    id: str
    statement: str
    measured: float | str | None = None
    unit: str = ""
    low: float | None = None
    high: float | None = None
    headline: bool = False
    documented: Documented | None = None
    prior: Prior | None = None
    driver_reported: float | str | None = None
    clock: Clock | None = None
    better: Better | None = None
    slack: float = 0.0  # a move this small, in the claim's unit, is no regression
    method: str = ""
    withheld: Withheld | None = None  # why no comparison can be made; `note` gives the reason
    note: str = ""
    optional: bool = False  # unsupported only for want of an optional package
    follows: str = ""  # the claim of which this one is a multiple, and whose history it shares
    measurable: bool = True  # in its own run: it lay beyond what the A/A control allows
    seen: Seen | None = None  # from the history; a results folder does not store it

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9_]*", self.id):
            raise UsageError(f"A claim's id is snake_case, not {self.id!r}.")
        _one_of(self.clock, Clock, f"{self.id}: clock")
        _one_of(self.better, Better, f"{self.id}: better")
        _one_of(self.withheld, Withheld, f"{self.id}: withheld")
        if self.measured is None and not self.withheld:
            raise UsageError(f"{self.id} has no measured value.")
        values = [self.measured, self.driver_reported, *(p.value for p in (self.documented, self.prior) if p)]
        numbers = [n for n in values if not isinstance(n, str | None)]
        numbers += [n for n in (self.low, self.high) if n is not None]
        for number in (*numbers, self.documented.tolerance if self.documented else 0):
            if not math.isfinite(number):
                raise UsageError(f"{self.id} holds {number}, which is not a finite number.")
        comparable = self.documented and self.measured is not None
        if comparable and self.documented and isinstance(self.documented.value, str) != self.is_behaviour:
            raise UsageError(f"{self.id} compares a word with a number.")

    @property
    def is_behaviour(self) -> bool:
        return isinstance(self.measured, str)

    @property
    def neutral(self) -> int:
        """The figure that means no effect: 1 for a ratio, and 0 for anything else."""
        return int(self.unit == "×")

    @property
    def clear_of_zero(self) -> bool:
        """Tells whether its own run's interval, if it has one, leaves zero out."""
        return self.low is None or self.high is None or not self.low <= 0 <= self.high

    @property
    def expected(self) -> tuple[float, float] | None:
        return self.seen.expected if self.seen else None

    @property
    def quoted(self) -> float | str | None:
        """The median of its code's runs, or else its own."""
        return self.seen.median if self.seen else self.measured

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Claim":
        parts = {"documented": Documented, "prior": Prior, "seen": Seen}
        return cls(**{**data, **{key: kind(**data[key]) for key, kind in parts.items() if data.get(key)}})


def verdict(claim: Claim) -> str:
    """Sets a claim against the documentation.

    Gives `agrees`, `differs`, `contradicts`, `undocumented`, `inconclusive`, `unsupported` or `failed`.
    """
    if claim.withheld or claim.measured is None:
        return claim.withheld or "failed"
    if (documented := claim.documented) is None:
        return "undocumented"
    mismatch = "contradicts" if documented.strength == "guarantee" else "differs"
    if isinstance(claim.measured, str) or isinstance(documented.value, str):
        allowed = [documented.value, *str(documented.value).split(" or ")]
        return "agrees" if claim.measured in allowed else mismatch
    floor = -math.inf if documented.relation == "at most" else documented.value - documented.tolerance
    ceiling = math.inf if documented.relation == "at least" else documented.value + documented.tolerance
    low = claim.measured if claim.low is None else claim.low
    high = claim.measured if claim.high is None else claim.high
    if floor <= low and high <= ceiling:
        return "agrees"
    return mismatch if high < floor or low > ceiling else "inconclusive"
