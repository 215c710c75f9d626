"""The time a token as the context grows, from one request that fills it."""

import time
from itertools import pairwise

import numpy as np

from decoder.workload import Workload
from labkit.decode import Decoder
from labkit.gpu import Gpu
from labkit.measure import Timer

_STRETCHES = 16


def to_the_end(work: Workload, engine: str, gpu: Gpu) -> Timer:
    """Times a token in each stretch of the request, and names each figure by the context in its middle."""
    decoder = Decoder(gpu, work.checkpoint, engine=engine)
    prompt = work.prompts[-1][:1]
    length = work.checkpoint.config.positions - 1
    ends = np.unique(np.linspace(0, length - 1, _STRETCHES + 1).astype(int))

    def sample() -> dict[str, float]:
        stream = decoder.stream(prompt, length, end_tokens=())
        arrivals = [(time.perf_counter_ns(), token) for token in stream]
        work.check(prompt, tuple(token for _, token in arrivals), length)
        gaps = np.diff([arrivals[end][0] for end in ends]) / np.diff(ends) / 1000
        middles = [(first + last) // 2 + 1 for first, last in pairwise(ends)]
        return dict(zip(map(str, middles), gaps, strict=True))

    return sample
