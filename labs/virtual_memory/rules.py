"""Trials of the documented rules on mapping, on pools, and on which calls wait for the card."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from cuda.bindings import driver

from common.long_kernel import TRIES, LongKernel
from labkit.gpu import DeviceArray, Gpu, Source, cu, refusal

_MIB = 2**20
_BLOCK_BYTES = 64 * _MIB  # large enough to show in the card's free memory


class _Addresses:
    """A reservation, whose scope undoes whatever the driver accepts."""

    def __init__(self, gpu: Gpu, nbytes: int, properties: Any, access: Any) -> None:
        self._gpu = gpu
        self._properties = properties
        self._access = access
        self.start = int(cu.cuMemAddressReserve(nbytes, 0, 0, 0))
        gpu.own(self.start, lambda start: driver.cuMemAddressFree(start, nbytes))

    def create(self, nbytes: int) -> Any:
        return self._gpu.own(cu.cuMemCreate(nbytes, self._properties, 0), driver.cuMemRelease)

    def map(self, at: int, nbytes: int, memory: Any, offset: int = 0) -> None:
        cu.cuMemMap(self.start + at, nbytes, offset, memory, 0)
        self._gpu.own(self.start + at, lambda address: driver.cuMemUnmap(address, nbytes))

    def open(self, at: int, nbytes: int) -> DeviceArray:
        cu.cuMemSetAccess(self.start + at, nbytes, [self._access], 1)
        return DeviceArray(self.start + at, (nbytes,), np.dtype(np.uint8), self._gpu.stream)


def _free_bytes() -> int:
    return cu.cuMemGetInfo()[0]


def mapping_rules(gpu: Gpu, properties: Callable[[], Any], read_write: Callable[[], Any]) -> pd.DataFrame:
    least = cu.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
    granule = cu.cuMemGetAllocationGranularity(properties(), least)
    reserve = partial(_Addresses, gpu, properties=properties(), access=read_write())
    found: dict[str, object] = {"granule": granule}

    free_before = _free_bytes()
    reserve(2**40)
    found["reserving_takes"] = free_before - _free_bytes()

    addresses = reserve(8 * granule)
    one, two = addresses.create(granule), addresses.create(2 * granule)
    addresses.map(0, 2 * granule, two)
    found["opens_closed"] = not cu.cuMemGetAccess(properties().location, addresses.start)
    attempts = {
        "create_needs_granules": partial(addresses.create, granule // 2),
        "map_needs_alignment": partial(addresses.map, 6 * granule + granule // 2, granule, one),
        "map_takes_no_offset": partial(addresses.map, 4 * granule, granule, two, offset=granule),
        "map_needs_bare_addresses": partial(addresses.map, 0, granule, one),
        "access_needs_mapping": partial(addresses.open, 0, 3 * granule),
        "unmap_needs_the_whole": partial(cu.cuMemUnmap, addresses.start, granule),
    }
    found |= {id: refusal(attempt) for id, attempt in attempts.items()}
    found |= _growth(reserve(2 * granule), granule)
    found |= _aliases(reserve(2 * granule), granule)
    found |= _lifetime(reserve(_BLOCK_BYTES), properties())
    return pd.DataFrame([found])


def _growth(addresses: _Addresses, granule: int) -> dict[str, object]:
    """Fills a granule, maps and fills the next, and reads both as one array."""
    values = np.random.default_rng(0).integers(256, size=(2, granule), dtype=np.uint8)
    for nth in range(2):
        addresses.map(nth * granule, granule, addresses.create(granule))
        addresses.open(nth * granule, granule).set(values[nth])
    return {"grows_in_place": np.array_equal(addresses.open(0, 2 * granule).get(), values.ravel())}


def _aliases(addresses: _Addresses, granule: int) -> dict[str, object]:
    """Maps one granule twice, as two conversations might share a prefix."""
    memory = addresses.create(granule)
    for at in (0, granule):
        addresses.map(at, granule, memory)
    written, read = addresses.open(0, granule), addresses.open(granule, granule)
    values = np.random.default_rng(0).integers(256, size=granule, dtype=np.uint8)
    written.set(values)
    return {"aliases_agree": np.array_equal(read.get(), values)}


def _lifetime(addresses: _Addresses, properties: Any) -> dict[str, object]:
    """Follows the card's free memory as a block is released, and only then unmapped."""
    memory = cu.cuMemCreate(_BLOCK_BYTES, properties, 0)
    addresses.map(0, _BLOCK_BYTES, memory)
    free = [_free_bytes()]
    cu.cuMemRelease(memory)
    free.append(_free_bytes())
    cu.cuMemUnmap(addresses.start, _BLOCK_BYTES)
    free.append(_free_bytes())
    by_release, by_unmap = np.diff(free)
    return {"lives_while_mapped": by_release < _BLOCK_BYTES / 2 < by_unmap}


def pool_rules(gpu: Gpu, source: Source, new_pool: Callable[[Gpu, bool], Any]) -> pd.DataFrame:
    stream, kernel = gpu.stream, LongKernel(gpu, source)

    def reserved(pool: Any) -> int:
        which = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT
        return int(cu.cuMemPoolGetAttribute(pool, which))

    def use(pool: Any) -> None:
        cu.cuMemFreeAsync(cu.cuMemAllocFromPoolAsync(_BLOCK_BYTES, pool, stream), stream)

    usual, keeping = new_pool(gpu, False), new_pool(gpu, True)
    with kernel.running_in(stream):
        use(usual)
        once = reserved(usual)
        use(usual)
        twice = reserved(usual)
        use(keeping)
    found = {"pool_reuses_in_stream": twice == once >= _BLOCK_BYTES, "pool_releases": reserved(usual) == 0}
    found["pool_keeps"] = reserved(keeping) >= _BLOCK_BYTES
    cu.cuMemPoolTrimTo(keeping, 0)
    found["pool_trims"] = reserved(keeping) == 0
    found["pool_does_not_block"] = not kernel.holds_up(partial(use, usual), stream)
    return pd.DataFrame([found])


def waiting_calls(
    gpu: Gpu, source: Source, properties: Callable[[], Any], read_write: Callable[[], Any]
) -> pd.DataFrame:
    """Tells which calls wait for a kernel that does not use their memory."""
    kernel = LongKernel(gpu, source)
    addresses = _Addresses(gpu, TRIES * _BLOCK_BYTES, properties(), read_write())
    places = range(0, TRIES * _BLOCK_BYTES, _BLOCK_BYTES)
    for at in places:
        addresses.map(at, _BLOCK_BYTES, addresses.create(_BLOCK_BYTES))
    closed, opened = iter(places), iter(places)
    blocks = [cu.cuMemAlloc(_BLOCK_BYTES) for _ in range(TRIES)]
    calls = {
        "cuMemSetAccess": lambda: addresses.open(next(closed), _BLOCK_BYTES),
        "cuMemUnmap": lambda: cu.cuMemUnmap(addresses.start + next(opened), _BLOCK_BYTES),
        "cuMemAlloc": lambda: gpu.empty(_BLOCK_BYTES, np.uint8),
        "cuMemFree": lambda: cu.cuMemFree(blocks.pop()),
    }
    return pd.DataFrame([{name: kernel.holds_up(call, gpu.stream) for name, call in calls.items()}])
