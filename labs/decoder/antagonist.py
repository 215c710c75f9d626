"""A decoder's step beside an antagonist, which evicts its weights from L2."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np
from cuda.bindings import driver

from decoder.workload import Workload
from labkit.decode import Decoder
from labkit.gpu import DeviceArray, Gpu, Source, cu
from labkit.gpu.card import attribute
from labkit.measure import Timer, elapsed_us

_MOST_SWEEPS = 5000
_STOP, _STARTED = 0, 1  # the words of `flags`, in sweep.cu


def beside_antagonist(
    work: Workload,
    decoder: Decoder,
    setting: Callable[[], AbstractContextManager[object]],
    source: Source,
    gpu: Gpu,
    zeros: DeviceArray,
) -> Timer:
    """Times a step while half of the SMs read `zeros` over and over, on a stream of their own."""
    side = gpu.new_stream()
    blocks = attribute("MULTIPROCESSOR_COUNT") // 2
    flags = gpu.mapped(2, np.uint32)
    passes = gpu.empty(1, np.uint32)
    start = gpu.event()
    stop = gpu.event()
    arguments = zeros, zeros.nbytes // 16, _MOST_SWEEPS, flags, passes
    sweep = gpu.load(source)["sweep"].bind(blocks, 1024, *arguments, stream=side)

    def running() -> bool:
        return driver.cuStreamQuery(side)[0] == driver.CUresult.CUDA_ERROR_NOT_READY

    def sample() -> dict[str, float]:
        with setting():
            work.request(decoder, work.new_tokens)
            passes.set(np.zeros(1, np.uint32))
            flags.host[:] = 0
            cu.cuEventRecord(start, side)
            sweep()
            cu.cuEventRecord(stop, side)
            running()  # under WSL, asking is what submits it
            flags.wait(_STARTED)
            step_us = work.times(decoder)["step_us"]
            outlasted = running()
            flags.host[_STOP] = 1
        cu.cuStreamSynchronize(side)
        rate = zeros.nbytes * int(passes.get()[0]) / blocks / elapsed_us(start, stop) / 1000
        return {"step_us": step_us, "antagonist_gb_s": rate, "outlasted": outlasted}

    return sample
