"""The reader's and the antagonist's buffers, and the checks on a launch over each."""

from collections.abc import Callable

import numpy as np

from l2_window.launches import Sweeps
from labkit.gpu import Gpu, Launch
from labkit.measure import expect_equal


class Arena:
    """The weights, and the antagonist's buffer."""

    def __init__(self, gpu: Gpu, nbytes: int, *, sweeps: Sweeps, swept_bytes: int, seed: int) -> None:
        host = np.random.default_rng(seed).integers(0, 2**32, nbytes // 16 * 4, np.uint32)
        self.sweeps = sweeps
        self.weights = gpu.array(host)
        self._totals = sweeps.warp_totals(host)
        self.other = gpu.empty(swept_bytes // 16 * 4, np.uint32)
        sweeps.writing(gpu, "write", self.other)()

    def reader(self, gpu: Gpu, kernel: str = "read") -> tuple[Launch, Callable[[], None]]:
        """Binds a read of the weights, and the check to make afterwards, which also wipes the output."""
        launch, totals = self.sweeps.reading(gpu, kernel, self.weights)

        def check() -> None:
            expect_equal(totals.get(), self._totals, kernel)
            totals.fill_bytes(0)

        return launch, check

    def antagonist(self, gpu: Gpu, kernel: str = "read") -> tuple[Launch, Callable[[], None]]:
        """Binds a pass over the other buffer, and the check to make afterwards."""
        size = self.other.size
        if kernel.startswith("read"):
            launch, totals = self.sweeps.reading(gpu, kernel, self.other)
            total = size * (size - 1) // 2 % 2**32  # 0 + 1 + 2 + ...
            return launch, lambda: expect_equal(totals.get().sum(dtype=np.uint32), total, kernel)
        launch = self.sweeps.writing(gpu, kernel, self.other)
        last = np.arange(size - 4, size)
        return launch, lambda: expect_equal(self.other[-4:].get(), last, kernel)
