"""Student's prediction interval for the next run of a figure."""

import math
import statistics
from collections.abc import Sequence
from functools import cache

from labkit.records.claims import LEAST_FOR_A_RANGE, Reading

#: The range has this level, and reaches at least this share of the figure each way.
LEVEL, LEAST_REACH = 0.9, 0.02


def predicted(readings: Sequence[Reading], figure: float, figures_cards: int) -> tuple[float, float]:
    """Gives the range around `figure`. One card's runs agree closely, so it counts once."""
    by_card: dict[str | None, list[float]] = {}
    for _, unit, value in readings:
        by_card.setdefault(unit, []).append(value)
    values = list(map(statistics.fmean, by_card.values()))
    if len(values) < LEAST_FOR_A_RANGE:
        values = [value for _, _, value in readings]
    least = LEAST_REACH * abs(figure)
    if _is_stepped(values):
        return min(*values, figure - least), max(*values, figure + least)
    deviation = statistics.stdev(values)
    size = abs(statistics.fmean(values))
    if deviation < size / 4:  # a time's spread grows with the time; a difference near zero has no such scale
        deviation *= max(abs(figure) / size, 1)
    reach = _student(len(values) - 1) * deviation * math.sqrt(1 + 1 / figures_cards)
    reach = max(reach, least)
    return figure - reach, figure + reach


def _is_stepped(values: Sequence[float]) -> bool:
    """Tells whether most values are exactly alike, as for one of the sizes tried.

    No bell curve fits those.
    """
    return values.count(statistics.mode(values)) > max(len(values) / 2, LEAST_FOR_A_RANGE - 1)


@cache
def _student(freedom: int) -> float:
    from scipy.special import stdtrit  # not at the top: importing labkit.records stays quick

    return float(stdtrit(freedom, (1 + LEVEL) / 2))
