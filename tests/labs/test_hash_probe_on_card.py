"""The hash lab's hard cases, on the real kernels and on ones with a planted fault."""

import shutil

import numpy as np
import pytest

from hash_probe.reference import MISSING, key_of
from labkit.errors import WrongResult
from labkit.gpu import Source

FAULTS = {
    "ties in distance are left alone": (
        "hash_table.cuh",
        "place - hash_in(seen) < place - hash);",
        "(place - hash_in(seen)) >> 24 < (place - hash) >> 24);",
    ),
    "an evicted entry is dropped": ("hash_table.cuh", "same ? EMPTY : evicted", "EMPTY"),
    "a swap is not atomic": (
        "hash_table.cuh",
        "atomicCAS(my_slot(place), seen, carried) == seen",
        "(*my_slot(place) = carried, true)",
    ),
}


@pytest.fixture
def lab(open_lab):
    return open_lab("hash_probe")


def test_no_key_is_lost_or_doubled_in_the_hard_cases(lab, gpu):
    table = lab["hard"](gpu)
    assert not table[["lost or invented", "stored twice", "misplaced"]].any(axis=None)
    assert set(table.loc[table["handed back"] > 0, "case"]) == {"twice too many"}


@pytest.mark.unsanitized
@pytest.mark.parametrize("fault", FAULTS)
def test_the_hard_cases_catch_a_planted_fault(lab, gpu, tmp_path, fault):
    name, right, wrong = FAULTS[fault]
    folder = shutil.copytree(lab["table_kernels"].path.parent, tmp_path / "kernels")
    text = (folder / name).read_text()
    assert right in text
    (folder / name).write_text(text.replace(right, wrong))
    lab["table_kernels"] = Source.read(folder / "hash_kernels.cu")
    with pytest.raises(WrongResult):
        lab["hard"](gpu)


def test_a_bucket_overflows_into_the_next_as_worked_by_hand(lab, gpu):
    """Two buckets of 8. Nine keys want the second, so the last in order wraps round to the first."""
    hashes = np.array([2**31 + 10 * i for i in (8, 3, 0, 7, 1, 6, 2, 5, 4)] + [5], np.uint32)
    table = lab["Table"](gpu, "Robin Hood, 64 B", gpu.empty(16, np.uint64))
    pairs = np.column_stack([key_of(hashes), np.arange(10, dtype=np.uint32)])
    table.insert(gpu.array(pairs), gpu.empty(pairs.shape, np.uint32))()
    first, second = (set(bucket) for bucket in (table.entries.get() >> 32).reshape(2, 8).tolist())
    assert first == {5, 2**31 + 80, 2**32 - 1}
    assert second == {2**31 + 10 * i for i in range(8)}


@pytest.mark.parametrize("kind", ["ROBIN", "LINEAR"])
def test_an_insert_that_reaches_its_limit_hands_a_pair_back(lab, gpu, kind):
    pairs = np.column_stack([key_of(np.arange(100)), np.arange(100, dtype=np.uint32)])  # one home
    table = lab["Table"](gpu, lab[kind], gpu.empty(4096, np.uint64), limit=2)
    table.insert(gpu.array(pairs), spilled := gpu.empty(pairs.shape, np.uint32))()
    table.find(gpu.array(pairs[:, 0]), values := gpu.empty(100, np.uint32))()
    back, found = spilled.get()[: table.status.get()[0], 1], values.get()
    assert len(back) >= 100 - 2 * 16
    assert sorted([*back, *found[found != MISSING]]) == list(range(100))


@pytest.mark.parametrize("threads", [32, 96, 256])
def test_a_lookup_works_with_any_number_of_warps(lab, gpu, bands, threads):
    index = np.arange(20_000, dtype=np.uint32)
    table = lab["Table"](gpu, lab["ROBIN"], gpu.empty(32768, np.uint64))
    pairs = np.column_stack([3 * index, index])
    table.insert(gpu.array(pairs), gpu.empty(pairs.shape, np.uint32))()
    keys, values = gpu.array(index), gpu.zeros(len(index), np.uint32)
    find, blocks = gpu.load(lab["table_kernels"])[f"find_{table.name}"], -(-len(index) // (32 * threads))
    find.bind(blocks, threads, *table.view, keys, len(keys), values, MISSING, None)()
    assert values.get().tolist() == np.where(index % 3, MISSING, index // 3).tolist()
