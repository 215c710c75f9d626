"""Trials of the documented rules on when a copy waits, and on the order of a batch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cache_copy.pages import Pages
from common.long_kernel import LongKernel
from labkit.gpu import Gpu, Source, attribute, cu, refusal
from labkit.measure import elapsed_us

#: The notebook's `batch`, which also takes an `order`.
Batch = Callable[..., Callable[[], object]]
_PAGES, _PAGE_BYTES = 64, 32768
_BYTES = _PAGES * _PAGE_BYTES
_LONG_COPY_BYTES = 64 * 2**20


def rules(gpu: Gpu, source: Source, batch: Batch) -> pd.DataFrame:
    trials = _Trials(gpu, source, batch)
    return pd.DataFrame([trials.waits() | trials.orders() | trials.refusals() | _both_ways(gpu)])


def _paged(*copies: tuple[int, int]) -> Pages:
    """Cuts copies to a target from a source into pages. A page's copies follow one another."""
    offsets = range(0, _BYTES, _PAGE_BYTES)
    return Pages.of(*((target + at, source + at, _PAGE_BYTES) for at in offsets for target, source in copies))


class _Trials:
    def __init__(self, gpu: Gpu, source: Source, batch: Batch) -> None:
        self._gpu = gpu
        self._batch = batch
        self._kernel = LongKernel(gpu, source)
        self._card, self._other = (gpu.zeros(_BYTES, np.uint8) for _ in range(2))
        self._pinned, self._back = (gpu.mapped(_BYTES, np.uint8) for _ in range(2))
        self._pageable = np.ones(_BYTES, np.uint8)
        self._restore = _paged((self._card.pointer, self._pinned.pointer))
        gpu.sync()

    def waits(self) -> dict[str, bool]:
        """Tells which calls wait for a kernel that is ahead of them in their stream."""
        stream, other_stream = self._gpu.stream, self._gpu.new_stream()
        legacy = cu.CUstream(cu.CU_STREAM_LEGACY)
        card, pinned, pageable = self._card.pointer, self._pinned.pointer, self._pageable.ctypes.data

        def waits(call: Callable[..., object], *arguments: Any, behind: Any = stream) -> bool:
            return self._kernel.holds_up(partial(call, *arguments), behind)

        def overlapping_copy() -> None:
            cu.cuMemcpyHtoDAsync(card, pinned, _BYTES, other_stream)
            cu.cuStreamSynchronize(other_stream)

        return {
            "pinned_in_waits": waits(cu.cuMemcpyHtoDAsync, card, pinned, _BYTES, stream),
            "pinned_out_waits": waits(cu.cuMemcpyDtoHAsync, pinned, card, _BYTES, stream),
            "pageable_in_waits": waits(cu.cuMemcpyHtoDAsync, card, pageable, _BYTES, stream),
            "pageable_out_waits": waits(cu.cuMemcpyDtoHAsync, pageable, card, _BYTES, stream),
            "plain_pageable_waits": waits(cu.cuMemcpyHtoD, card, pageable, _BYTES, behind=legacy),
            "plain_on_card_waits": waits(cu.cuMemcpyDtoD, card, self._other.pointer, _BYTES, behind=legacy),
            "batch_waits": waits(self._batch(self._gpu, stream, self._restore)),
            "other_stream_waits": waits(overlapping_copy),
        }

    def orders(self) -> dict[str, object]:
        gpu, orders = self._gpu, cu.CUmemcpySrcAccessOrder
        # Behind the kernel come a write of the source, the batch, and a read of its target.
        self._other.fill_bytes(3)
        with self._kernel.running_in(gpu.stream):
            cu.cuMemcpyDtoHAsync(self._pinned.pointer, self._other.pointer, _BYTES, gpu.stream)
            self._batch(gpu, gpu.stream, self._restore)()
            cu.cuMemcpyDtoHAsync(self._back.pointer, self._card.pointer, _BYTES, gpu.stream)
        in_stream_order = (self._back.host == 3).all()

        def source_is_free(order: Any) -> bool:
            self._pinned.host[:] = 4
            with self._kernel.running_in(gpu.stream):
                self._batch(gpu, gpu.stream, self._restore, order=order)()
                self._pinned.host[:] = 5
            return (self._card.get() == 4).all()

        during_call = orders.CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL
        return {
            "in_stream_order": in_stream_order,
            "free_after_call": source_is_free(during_call),
            "free_in_stream_order": source_is_free(orders.CU_MEMCPY_SRC_ACCESS_ORDER_STREAM),
            "percent_in_order": self._dependent_copies(),
        }

    def refusals(self) -> dict[str, str]:
        gpu, unset = self._gpu, cu.CUmemcpySrcAccessOrder.CU_MEMCPY_SRC_ACCESS_ORDER_INVALID
        return {
            "null_stream": refusal(self._batch(gpu, 0, self._restore)),
            "no_order": refusal(self._batch(gpu, gpu.stream, self._restore, order=unset)),
        }

    def _dependent_copies(self) -> float:
        """Sends each page to the card and then back, in one batch. Gives the percentage that came back."""
        self._pinned.host[:] = 6
        there, back = (self._card.pointer, self._pinned.pointer), (self._back.pointer, self._card.pointer)
        self._batch(self._gpu, self._gpu.stream, _paged(there, back))()
        self._gpu.sync()
        return 100 * (self._back.host.reshape(_PAGES, -1) == 6).all(axis=1).mean()


def _both_ways(gpu: Gpu) -> dict[str, object]:
    """Starts a long copy to the card, then a short one to the host. That ends first only if they overlap."""
    host, card = gpu.mapped(2 * _LONG_COPY_BYTES, np.uint8), gpu.empty(2 * _LONG_COPY_BYTES, np.uint8)
    inward, outward = gpu.new_stream(), gpu.new_stream()
    long_ended, short_ended = gpu.event(), gpu.event()
    leads = []
    for _ in range(3):
        cu.cuMemcpyHtoDAsync(card.pointer, host.pointer, _LONG_COPY_BYTES, inward)
        cu.cuEventRecord(long_ended, inward)
        cu.cuMemcpyDtoHAsync(
            host.pointer + _LONG_COPY_BYTES, card[_LONG_COPY_BYTES:].pointer, _BYTES, outward
        )
        cu.cuEventRecord(short_ended, outward)
        cu.cuCtxSynchronize()
        leads.append(elapsed_us(short_ended, long_ended))
    return {"both_ways": max(leads) > 0, "engines": attribute("ASYNC_ENGINE_COUNT")}
