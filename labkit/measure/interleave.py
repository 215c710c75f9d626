"""Taking samples of several arms so that they can be compared in pairs."""

import gc
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import pandas as pd

from labkit.errors import UsageError
from labkit.gpu import Gpu
from labkit.measure.stats import AGAIN, MIN_REPLICATES, REPLICATE
from labkit.measure.timers import Timer


def interleave(
    gpu: Gpu,
    arms: Mapping[str, Callable[..., Timer]],
    *,
    seed: int,
    shared: Callable[[Gpu], object] | None = None,
    replicates: int = 9,
    rounds: int = 5,
    warm_ms: float = 20,
) -> pd.DataFrame:
    """Samples the arms in turn. A row has `block` (its replicate), `round`, `arm`, and `us` or a timer's own.

    An arm is a function that builds its timer in the scope it is given. Every replicate builds all arms
    afresh, because two builds of one graph can differ by more than their samples do. Every round takes one
    sample of each arm in random order. The first arm is the baseline, and runs twice as the A/A control.
    `shared` makes, once a replicate, what all its arms should use; they then get that as a second argument.
    """
    if not arms or replicates < MIN_REPLICATES or rounds < 1:
        raise UsageError(f"A comparison needs an arm, {MIN_REPLICATES} replicates and one round, or more.")
    baseline = next(iter(arms))
    builders = {**arms, baseline + AGAIN: arms[baseline]}
    names = list(builders)
    rng = np.random.default_rng(seed)
    rows = []

    def shuffled() -> list[str]:
        return [names[i] for i in rng.permutation(len(names))]

    for replicate in range(replicates):
        with gpu.scope() as scope, _no_collection():
            common = (shared(scope),) if shared else ()
            timers = {name: builders[name](scope, *common) for name in shuffled()}
            _warm(list(timers.values()), warm_ms if replicate == 0 else 0)
            for round_ in range(rounds):
                for name in shuffled():
                    sample = timers[name]()
                    figures = sample if isinstance(sample, Mapping) else {"us": sample}
                    rows.append({REPLICATE: replicate, "round": round_, "arm": name, **figures})
    return pd.DataFrame(rows).sort_values("arm", key=lambda arm: arm.map(names.index), kind="stable")


def _warm(timers: list[Timer], milliseconds: float) -> None:
    """Runs the arms for a while, and each at least once, so that all are checked before a sample is kept."""
    deadline = time.perf_counter() + milliseconds / 1000
    while True:
        for timer in timers:
            timer()
        if time.perf_counter() >= deadline:
            return


@contextmanager
def _no_collection() -> Iterator[None]:
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
