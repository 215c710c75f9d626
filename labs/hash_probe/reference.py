"""What a hash table of `hash_probe` must hold, worked out in NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.gpu import DeviceArray, Gpu
from labkit.measure import INTEGER_WAIVERS, Subject, Values

RESERVED = MISSING = 2**32 - 1
Array = NDArray[Any]
MakeTable = Callable[[Gpu, str, DeviceArray], Any]


def largest_values(pairs: Array) -> Array:
    """Keeps the pair with the largest value for each key that can be stored, in order of key."""
    pairs = pairs[pairs[:, 0] != RESERVED]
    pairs = pairs[np.lexsort(pairs.T[::-1])]
    last_of_its_key = np.append(pairs[1:, 0] != pairs[:-1, 0], True)[: len(pairs)]
    return pairs[last_of_its_key]


def subject(kind: str, make: MakeTable) -> Subject:
    """Sets a kind of table against a Python dictionary, for the contracts."""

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
        table = make(gpu, kind, gpu.empty(capacity, np.uint64))
        values = gpu.empty(len(keys), np.uint32)
        table.insert(pairs, gpu.empty(pairs.shape, np.uint32))()
        table.find(keys, values)()
        return {"values": values, "census": table.census(), "status": table.status}

    shapes = [(32, 1), (32, 32), (1024, 1001), (8192, 8100)]  # entries, and pairs
    return Subject(kind, inputs, reference, run, shapes, INTEGER_WAIVERS)


def key_of(hashes: Array) -> Array:
    """Inverts the table's hash."""
    x = ~hashes.astype(np.uint32)
    x = (x ^ x >> 16) * np.uint32(pow(0xC2B2AE35, -1, 2**32))
    x = (x ^ x >> 13 ^ x >> 26) * np.uint32(pow(0x85EBCA6B, -1, 2**32))
    return ~(x ^ x >> 16)


def buckets_in_order(hashes: Array, slots: int, capacity: int) -> Array:
    """Gives each sorted hash's bucket: the first with room from its home on, after any that wrapped."""
    rank = np.arange(len(hashes))
    home = hashes.astype(np.int64) * (capacity // slots) // 2**32 * slots
    unwrapped = np.maximum.accumulate(home - rank) + rank
    return np.maximum(unwrapped, unwrapped[-1] + 1 - capacity + rank) % capacity // slots
