"""A kernel that lasts far longer than any call, which shows whether a call waits for the card."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from cuda.bindings import driver

from labkit.gpu import Gpu, Source, cu

_NS = 10_000_000
TRIES = 3


class LongKernel:
    """One block of occupy.cu."""

    def __init__(self, gpu: Gpu, source: Source) -> None:
        self._launch = gpu.load(source)["occupy"].bind(1, 32, _NS, gpu.empty(3, np.uint64))
        self._ended = gpu.event()

    @contextmanager
    def running_in(self, stream: Any) -> Iterator[None]:
        """Starts it, and on leaving waits for all the card's work."""
        self._launch(stream)
        cu.cuEventRecord(self._ended, stream)
        yield
        cu.cuCtxSynchronize()

    def has_ended(self) -> bool:
        [status] = driver.cuEventQuery(self._ended)
        return not status

    def holds_up(self, call: Callable[[], object], stream: Any) -> bool:
        """Tells whether `call` returns only after the kernel in every try. One try may meet a busy host."""

        def waited() -> bool:
            with self.running_in(stream):
                call()
                return self.has_ended()

        tries = [waited() for _ in range(TRIES)]
        return all(tries)
