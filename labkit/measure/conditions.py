"""The state that the card is in: clocks, throttling and other people's work. Read, never changed."""

from contextlib import suppress
from typing import Any

import numpy as np
from cuda.bindings import nvml

from labkit.gpu import Gpu, cu
from labkit.measure.timers import timing_kernels

# NVML's reasons that slow a working card; idling and application clocks do not.
_THROTTLES = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x20: "software thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}
_WATCH_NS = 10_000_000  # several time slices
_JUMP_NS = 50_000


def conditions(gpu: Gpu) -> dict[str, Any]:
    """Reads the card's state once. The NVML entries are missing where NVML cannot be asked."""
    reading: dict[str, Any] = {}
    with suppress(nvml.NvmlError, RuntimeError):
        nvml.init_v2()
        card = nvml.device_get_handle_by_pci_bus_id_v2(gpu.device.pci_bus_id)
        reading["throttled_by"] = throttle_reasons(nvml.device_get_current_clocks_event_reasons(card))
        reading["sm_mhz"] = nvml.device_get_clock_info(card, nvml.ClockType.CLOCK_SM)
        reading["memory_mhz"] = nvml.device_get_clock_info(card, nvml.ClockType.CLOCK_MEM)
    with gpu.scope() as scope:
        # Process lists are empty or foreign inside containers, so the card itself is asked.
        result = scope.empty(2, np.uint64)
        timing_kernels(scope)["watch"].bind(1, 1, _WATCH_NS, _JUMP_NS, result)()
        watched, lost = result.get().tolist()
    free, total = cu.cuMemGetInfo()
    return {**reading, "lost_to_others": round(lost / watched, 4), "used_bytes": total - free}


def throttle_reasons(bits: int) -> list[str]:
    return [name for bit, name in _THROTTLES.items() if bits & bit]
