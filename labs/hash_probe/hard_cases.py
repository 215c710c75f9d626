"""The cases that break hash tables, and the count of what a table gets wrong in each."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from hash_probe.reference import MISSING, RESERVED, Array, MakeTable, buckets_in_order, key_of, largest_values
from labkit.errors import WrongResult
from labkit.gpu import Gpu

_CAPACITY = 4096
_FAULTS = ["lost or invented", "stored twice", "misplaced", "wrong lookups", "wrong status"]


def stress(gpu: Gpu, make: MakeTable, kinds: Iterable[str], seed: int) -> pd.DataFrame:
    """Tries every hard case on every kind of table, three times over. Any fault stops the lab."""
    rng = np.random.default_rng(seed)
    rows = []
    for _ in range(3):
        for case, batches in _hard_cases(rng).items():
            for kind in kinds:
                rows.append({"case": case, "kind": kind, **_faults(gpu, make, kind, batches, rng)})
    table = pd.DataFrame(rows)
    wrong = table[table[_FAULTS].any(axis=1)]
    if len(wrong):
        raise WrongResult(f"A table is wrong, so it gets no timing: {wrong.iloc[0].to_dict()}")
    return table


def _hard_cases(rng: np.random.Generator) -> dict[str, list[Array]]:
    """Draws the hashes of each case's batches."""

    def within(low: float, high: float, count: int) -> Array:
        return rng.integers(int(low * RESERVED), int(high * RESERVED), count)

    crowd = within(0, 1, 4050)
    settled = within(0.51, 0.6, 1500)
    pushers = within(0.5, 0.51, 1500)
    return {
        "one bucket's keys, spilling into the next": [within(0.25, 0.251, 17), within(0.25, 0.251, 40)],
        "wrap-around": [within(0, 0.01, 100), within(0.999, 1, 300)],
        "every key 64 times, at load 0.99": [rng.permutation(np.tile(crowd, 64))],
        "inserted again while displaced": [
            settled,
            rng.permutation(np.append(np.tile(settled, 20), pushers)),
        ],
        "the reserved key": [np.append(within(0.99, 1, 50), [RESERVED] * 3)],
        "exactly full": [np.arange(_CAPACITY) * 2**19],
        "twice too many": [within(0, 1, 4000), within(0, 1, 4200)],
    }


def _faults(
    gpu: Gpu, make: MakeTable, kind: str, hashes: list[Array], rng: np.random.Generator
) -> dict[str, Any]:
    """Inserts a batch of pairs for each array of `hashes`, reads the table back, and counts its faults."""
    table = make(gpu, kind, gpu.empty(_CAPACITY, np.uint64))
    batches = [np.column_stack([key_of(h), rng.integers(0, MISSING, len(h), np.uint32)]) for h in hashes]
    offered = np.concatenate(batches)
    spilled = gpu.empty(offered.shape, np.uint32)
    for batch in batches:
        table.insert(gpu.array(batch), spilled)()

    entries = table.entries.get()
    handed_back, reserved = table.status.get().tolist()
    slots = np.flatnonzero(entries >> 32 != RESERVED)
    slots = slots[np.argsort(entries[slots])]
    stored_hashes = entries[slots] >> 32
    stored = np.column_stack([key_of(stored_hashes), entries[slots].astype(np.uint32)])
    wanted = largest_values(offered)
    kept = largest_values(np.concatenate([stored, spilled.get()[:handed_back]]))

    keys = gpu.array(wanted[:, 0])
    answers = gpu.empty(len(wanted), np.uint32)
    table.find(keys, answers)()
    dictionary = dict(stored.tolist())
    right_answers = [dictionary.get(key, MISSING) for key in wanted[:, 0].tolist()]

    misplaced = 0
    if kind.startswith("Robin") and not handed_back:  # an overflow pushes every key further out
        right_buckets = buckets_in_order(stored_hashes, table.slots, _CAPACITY)
        misplaced = int(np.sum(slots // table.slots != right_buckets))
    miscounts_reserved = reserved != np.sum(offered[:, 0] == RESERVED)
    misreports_overflow = (handed_back > 0) != (len(wanted) > _CAPACITY)
    return {
        "lost or invented": len(set(map(tuple, wanted.tolist())) ^ set(map(tuple, kept.tolist()))),
        "stored twice": len(stored) - len(dictionary),
        "misplaced": misplaced,
        "wrong lookups": int(np.sum(answers.get() != right_answers)),
        "wrong status": int(miscounts_reserved) + int(misreports_overflow),
        "handed back": handed_back,
    }
