"""What a hash table of `hash_probe` must hold, worked out in NumPy, and the cases that break such tables."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from labkit.errors import WrongResult
from labkit.gpu import DeviceArray, Gpu
from labkit.measure import INTEGER_WAIVERS, Subject, Values

RESERVED = MISSING = 2**32 - 1
Array = NDArray[Any]
MakeTable = Callable[[Gpu, str, DeviceArray], Any]


def largest_values(pairs: Array) -> Array:
    """One pair for each key that can be stored, in order of key."""
    pairs = pairs[pairs[:, 0] != RESERVED]
    pairs = pairs[np.lexsort(pairs.T[::-1])]
    return pairs[np.append(pairs[1:, 0] != pairs[:-1, 0], True)[: len(pairs)]]


def subject(kind: str, make: MakeTable) -> Subject:
    def inputs(values: Values, shape: tuple[int, int]) -> dict[str, Any]:
        pairs = values((shape[1], 2), np.uint32)
        return {"capacity": shape[0], "pairs": pairs, "keys": np.append(pairs[:, 0], values(777, np.uint32))}

    def reference(capacity: int, pairs: Array, keys: Array) -> dict[str, Array]:
        stored = dict(largest_values(pairs).tolist())
        return {
            "values": np.array([stored.get(key, MISSING) for key in keys.tolist()], np.uint32),
            "census": np.array([len(stored), sum(stored.values())], np.uint64),
            "status": np.array([0, np.sum(pairs[:, 0] == RESERVED)], np.uint32),
        }

    def run(gpu: Gpu, capacity: int, pairs: DeviceArray, keys: DeviceArray) -> dict[str, DeviceArray]:
        table, values = make(gpu, kind, gpu.empty(capacity, np.uint64)), gpu.empty(len(keys), np.uint32)
        table.insert(pairs, gpu.empty(pairs.shape, np.uint32))()
        table.find(keys, values)()
        return {"values": values, "census": table.census(), "status": table.status}

    shapes = [(32, 1), (32, 32), (1024, 1001), (8192, 8100)]  # entries, and pairs
    return Subject(kind, inputs, reference, run, shapes, INTEGER_WAIVERS)


def key_of(hashes: Array) -> Array:
    x = ~hashes.astype(np.uint32)
    x = (x ^ x >> 16) * np.uint32(pow(0xC2B2AE35, -1, 2**32))
    x = (x ^ x >> 13 ^ x >> 26) * np.uint32(pow(0x85EBCA6B, -1, 2**32))
    return ~(x ^ x >> 16)


def buckets_in_order(hashes: Array, slots: int, capacity: int) -> Array:
    """For sorted hashes: each takes the first free slot from its home on, after those that wrapped round."""
    rank, home = np.arange(len(hashes)), hashes.astype(np.int64) * (capacity // slots) // 2**32 * slots
    unwrapped = np.maximum.accumulate(home - rank) + rank
    return np.maximum(unwrapped, unwrapped[-1] + 1 - capacity + rank) % capacity // slots


def hard_cases(rng: np.random.Generator) -> dict[str, list[Array]]:
    """For a table of 4,096 entries: the hashes of each batch."""

    def within(low: float, high: float, count: int) -> Array:
        return rng.integers(int(low * RESERVED), int(high * RESERVED), count)

    crowd, settled, pushers = within(0, 1, 4050), within(0.51, 0.6, 1500), within(0.5, 0.51, 1500)
    return {
        "one bucket's keys, spilling into the next": [within(0.25, 0.251, 17), within(0.25, 0.251, 40)],
        "wrap-around": [within(0, 0.01, 100), within(0.999, 1, 300)],
        "every key 64 times, at load 0.99": [rng.permutation(np.tile(crowd, 64))],
        "inserted again while displaced": [
            settled,
            rng.permutation(np.append(np.tile(settled, 20), pushers)),
        ],
        "the reserved key": [np.append(within(0.99, 1, 50), [RESERVED] * 3)],
        "exactly full": [np.arange(4096) * 2**19],
        "twice too many": [within(0, 1, 4000), within(0, 1, 4200)],
    }


def faults(
    gpu: Gpu, make: MakeTable, kind: str, batches: list[Array], rng: np.random.Generator
) -> dict[str, Any]:
    table = make(gpu, kind, gpu.empty(4096, np.uint64))
    batches = [np.column_stack([key_of(h), rng.integers(0, MISSING, len(h), np.uint32)]) for h in batches]
    offered = np.concatenate(batches)
    spilled = gpu.empty(offered.shape, np.uint32)
    for batch in batches:
        table.insert(gpu.array(batch), spilled)()
    entries, (handed_back, reserved) = table.entries.get(), table.status.get().tolist()
    slot = np.flatnonzero(entries >> 32 != RESERVED)
    slot = slot[np.argsort(entries[slot])]
    stored = np.column_stack([key_of(entries[slot] >> 32), entries[slot].astype(np.uint32)])

    wanted, kept = (
        largest_values(offered),
        largest_values(np.concatenate([stored, spilled.get()[:handed_back]])),
    )
    table.find(gpu.array(wanted[:, 0]), answers := gpu.empty(len(wanted), np.uint32))()
    lookup, ordered = dict(stored.tolist()), buckets_in_order(entries[slot] >> 32, table.slots, 4096)
    in_order = kind.startswith("Robin") and not handed_back  # an overflow pushes every key further out
    return {
        "lost or invented": len(set(map(tuple, wanted.tolist())) ^ set(map(tuple, kept.tolist()))),
        "stored twice": len(stored) - len(lookup),
        "misplaced": int(np.sum(slot // table.slots != ordered)) if in_order else 0,
        "wrong lookups": int(
            np.sum(answers.get() != [lookup.get(key, MISSING) for key in wanted[:, 0].tolist()])
        ),
        "wrong status": (reserved != np.sum(offered[:, 0] == RESERVED))
        + 1 * ((handed_back > 0) != (len(wanted) > 4096)),
        "handed back": handed_back,
    }


def stress(gpu: Gpu, make: MakeTable, kinds: Iterable[str], seed: int) -> pd.DataFrame:
    """Every hard case on every kind of table, three times over. Any fault stops the lab."""
    rng = np.random.default_rng(seed)
    cases = (case for _ in range(3) for case in hard_cases(rng).items())
    table = pd.DataFrame(
        {"case": case, "kind": kind, **faults(gpu, make, kind, batches, rng)}
        for case, batches in cases
        for kind in kinds
    )
    if len(wrong := table[table.iloc[:, 2:-1].any(axis=1)]):
        raise WrongResult(f"A table is wrong, so it gets no timing: {wrong.iloc[0].to_dict()}")
    return table
