"""Trials of the documented rules on mapping, on pools, and on which calls hold up the card."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from cuda.bindings import driver

from common.long_kernel import LongKernel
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
    return pd.DataFrame(
        [found | _aliases(reserve(2 * granule), granule) | _lifetime(reserve(_BLOCK_BYTES), properties())]
    )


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


def allocation_rules(gpu: Gpu, source: Source) -> pd.DataFrame:
    """Tells whether a kernel that is queued after a call waits for another stream's kernel from before."""
    kernel, other = LongKernel(gpu, source), gpu.new_stream()
    short = gpu.load(source)["occupy"].bind(1, 32, 0, gpu.empty(3, np.uint64))
    blocks = [cu.cuMemAlloc(_BLOCK_BYTES) for _ in range(3)]

    def synchronises(call: Callable[[], object]) -> bool:
        def then_a_kernel() -> None:
            call()
            short(other)
            cu.cuStreamSynchronize(other)

        return kernel.holds_up(then_a_kernel, gpu.stream)

    found = {
        "nothing": synchronises(lambda: None),
        "cuMemAlloc": synchronises(partial(gpu.empty, _BLOCK_BYTES, np.uint8)),
        "cuMemFree": synchronises(lambda: cu.cuMemFree(blocks.pop())),
    }
    for block in blocks:
        cu.cuMemFree(block)
    return pd.DataFrame([found])
