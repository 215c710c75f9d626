"""Timers, interleaved comparison, statistics and correctness contracts."""

from labkit.measure.checks import Within, expect_equal
from labkit.measure.contracts.subject import Subject
from labkit.measure.contracts.trials import check_contracts
from labkit.measure.contracts.values import INTEGER_WAIVERS, Values
from labkit.measure.interleave import interleave
from labkit.measure.stats import Comparison, Estimate, median_interval, savings, summarise
from labkit.measure.timers import (
    Hold,
    Timer,
    elapsed_us,
    evictor,
    graph_timer,
    held_timer,
    sm_mhz,
    wall_timer,
)

__all__ = [
    "INTEGER_WAIVERS",
    "Comparison",
    "Estimate",
    "Hold",
    "Subject",
    "Timer",
    "Values",
    "Within",
    "check_contracts",
    "elapsed_us",
    "evictor",
    "expect_equal",
    "graph_timer",
    "held_timer",
    "interleave",
    "median_interval",
    "savings",
    "sm_mhz",
    "summarise",
    "wall_timer",
]
