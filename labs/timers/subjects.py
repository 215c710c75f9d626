"""The kernels of known_length.cu as subjects of the contracts."""

from typing import Any

import numpy as np

from labkit.gpu import DeviceArray, Gpu, Source
from labkit.measure import INTEGER_WAIVERS, Subject, Values, Within


def subjects(source: Source) -> list[Subject]:
    def spin_inputs(values: Values, launches: int) -> dict[str, Any]:
        return {"tally": values(3, np.uint64), "launches": launches}

    def counted(tally: Any, launches: int) -> dict[str, Any]:
        return {"launches": tally[:1] + launches}

    def spin(gpu: Gpu, tally: DeviceArray, launches: int) -> dict[str, DeviceArray]:
        for _ in range(launches):
            gpu.load(source)["spin"].bind(1, 1, 2000, True, tally)()
        return {"launches": tally[:1]}

    def any_reading(count: int) -> dict[str, Within]:
        return dict.fromkeys(("steps", "slept"), Within(np.zeros(count), 1e9))

    def clocks(gpu: Gpu, count: int) -> dict[str, DeviceArray]:
        outputs = {"steps": gpu.empty(count, np.uint32), "slept": gpu.empty(count, np.uint32)}
        gpu.load(source)["ticks"].bind(1, 1, count, outputs["steps"])()
        gpu.load(source)["sleep"].bind(1, 1, 100, count, outputs["slept"])()
        return outputs

    unknowable = dict.fromkeys(("values", "ties", "repeatable", *INTEGER_WAIVERS), "it only reads a clock")
    return [
        Subject("spin", spin_inputs, counted, spin, [1, 3], INTEGER_WAIVERS, in_place=["tally"]),
        Subject("ticks, sleep", lambda _, count: {"count": count}, any_reading, clocks, [1, 7], unknowable),
    ]
