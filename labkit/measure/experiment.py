"""Running one experiment on the card, between two readings of its state."""

import time
from collections.abc import Callable
from typing import Any

import pandas as pd

from labkit.gpu import Gpu
from labkit.measure.conditions import conditions


def run_experiment(
    experiment: Callable[[Gpu], pd.DataFrame], device: int, on_scope: Callable[[], object]
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Runs an experiment, and gives its table with the time, memory and conditions that a record keeps."""
    start = time.perf_counter()
    with Gpu(device, on_scope=on_scope) as gpu:
        before = conditions(gpu)
        with gpu.scope() as scope:
            table = experiment(scope)
        readings = [before, conditions(gpu)]
    seconds = round(time.perf_counter() - start, 2)
    return table, {"seconds": seconds, "peak_bytes": gpu.peak_bytes, "conditions": readings}
