"""What a step in the load shows of NVML. A trace has a row a poll: `s`, `joules`, `watts` and `busy`."""

import numpy as np
import pandas as pd


def _changes(trace: pd.DataFrame, column: str) -> pd.DataFrame:
    return trace[trace[column].diff().fillna(0) != 0]


def tick(trace: pd.DataFrame) -> float:
    """Finds the counter's period in seconds, by a line through the times at which it was seen to move."""
    times = _changes(trace, "joules")["s"].to_numpy()
    gaps = np.diff(times)
    ticks = np.cumsum([0, *np.round(gaps / np.median(gaps))])
    return np.polyfit(ticks, times, 1)[0]


def in_whole_ticks(seconds: pd.Series, tick: float) -> pd.Series:
    """Corrects the times between moves of the counter: it keeps time, but a poll may see it late."""
    return (seconds / tick).round().clip(lower=1) * tick


def slopes(trace: pd.DataFrame) -> pd.DataFrame:
    """Gives the counter's watts as `slope`, at the end of each tick."""
    moves = _changes(trace, "joules")
    slope = moves["joules"].diff() / in_whole_ticks(moves["s"].diff(), tick(trace))
    return moves.assign(slope=slope).dropna(subset="slope")


def has_reading(trace: pd.DataFrame) -> bool:
    return trace["watts"].max() > 1.1 * trace["watts"].iloc[-1]


def steady(trace: pd.DataFrame) -> tuple[float, float]:
    """Gives the counter's watts over the load's last second, and the power reading at its end."""
    busy = slopes(trace).query("busy")
    last_second = busy[busy["s"] > busy["s"].max() - 0.95]
    return last_second["slope"].mean(), last_second["watts"].iloc[-1]


def window(trace: pd.DataFrame) -> float:
    """Finds the seconds that the power reading is a mean over, from its fall after the load ends.

    Such a mean falls in a straight line, so it takes 60% of its window from 80% down to 20%.
    """
    last_busy = trace[trace["busy"]].iloc[-1]
    falling = _changes(trace[trace["s"] > last_busy["s"] - 0.2], "watts")
    fallen = (last_busy["watts"] - falling["watts"]) / (last_busy["watts"] - trace["watts"].iloc[-1])
    start, end = np.interp([0.2, 0.8], fallen.cummax(), falling["s"])
    return (end - start) / 0.6
