"""Student's prediction interval for the next run of a figure."""

import math
import statistics
from collections.abc import Sequence
from functools import cache

from labkit.records.claims import LEAST_FOR_A_RANGE, Reading

#: The range has this level, and reaches at least this share of the figure each way.
LEVEL, LEAST_REACH = 0.9, 0.02
#: Values this many times apart may be a difference on its way through zero.
_APART = 3


def predicted(
    readings: Sequence[Reading], figure: float, figures_cards: int, clear_of_zero: bool
) -> tuple[float, float]:
    """Gives the range around `figure`. One card's runs agree closely, so it counts once.

    `clear_of_zero` says that the figure's own run shows its sign.
    """
    by_card: dict[str | None, list[float]] = {}
    for _, unit, value in readings:
        by_card.setdefault(unit, []).append(value)
    values = list(map(statistics.fmean, by_card.values()))
    if len(values) < LEAST_FOR_A_RANGE:
        values = [value for _, _, value in readings]
    deviations = _student(len(values) - 1) * math.sqrt(1 + 1 / figures_cards)
    if _is_stepped(values):
        ends = values
    elif clear_of_zero and _are_of_one_size(values, figure):
        # A slow host multiplies a time. A range that added its spread could reach below zero.
        factor = math.exp(deviations * statistics.stdev(math.log(value / figure) for value in values))
        ends = [figure / factor, figure * factor]
    else:
        reach = deviations * statistics.stdev(values)
        ends = [figure - reach, figure + reach]
    least = LEAST_REACH * abs(figure)
    return min(*ends, figure - least), max(*ends, figure + least)


def _are_of_one_size(values: Sequence[float], figure: float) -> bool:
    sizes = list(map(abs, values))
    return all(value * figure > 0 for value in values) and max(sizes) < _APART * min(sizes)


def _is_stepped(values: Sequence[float]) -> bool:
    """Tells whether most values are exactly alike, as for one of the sizes tried.

    No bell curve fits those.
    """
    return values.count(statistics.mode(values)) > max(len(values) / 2, LEAST_FOR_A_RANGE - 1)


@cache
def _student(freedom: int) -> float:
    from scipy.special import stdtrit  # not at the top: importing labkit.records stays quick

    return float(stdtrit(freedom, (1 + LEVEL) / 2))
