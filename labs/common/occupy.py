"""How long a block waits on a card that the long blocks of occupy.cu fill."""

import time
from typing import Any

import numpy as np

from common.batch_job import THREADS, blocks_that_fit
from labkit.gpu import Gpu, Source, cu


def wait_behind(gpu: Gpu, source: Source, urgent: Any, other: Any, spare: int = 0) -> dict[str, float]:
    """Times when a block of the stream `urgent` starts, and when the first block of `other` ends.

    Those of `other` come first, last 5 ms, and leave `spare` places free.
    """
    kernel = gpu.load(source)["occupy"]
    blocks = blocks_that_fit(kernel) - spare
    theirs = gpu.empty((blocks, 3), np.uint64)  # each block's SM, start and end
    ours = gpu.empty(3, np.uint64)
    short = kernel.bind(1, THREADS, 0, ours)
    kernel.bind(blocks, THREADS, 5_000_000, theirs)(other)
    time.sleep(0.001)
    short(urgent)
    for stream in (urgent, other):
        cu.cuStreamSynchronize(stream)

    _, starts, ends = theirs.get().astype(np.int64).T
    our_start = int(ours.get()[1])
    origin = starts.min()
    return {"started_us": (our_start - origin) / 1000, "first_free_us": (ends.min() - origin) / 1000}
