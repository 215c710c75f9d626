"""The persisting-L2 set-aside, borrowed and given back."""

from collections.abc import Iterator
from contextlib import contextmanager

from cuda.bindings import driver

from labkit.errors import LabkitError, UsageError
from labkit.gpu.card import attribute
from labkit.gpu.driver import cu, refusal


class SetAsideRefused(LabkitError):
    """The driver refused the request or granted less. `ceiling` is the most it says it will grant."""

    def __init__(self, requested: int, ceiling: int, outcome: str) -> None:
        self.requested, self.ceiling = requested, ceiling
        super().__init__(
            f"A set-aside of {requested:,} bytes was not granted ({outcome}). This card's ceiling is "
            f"{ceiling:,} bytes ({ceiling / 2**20:g} MiB); under MIG or MPS it cannot be changed."
        )


@contextmanager
def set_aside(nbytes: int) -> Iterator[int]:
    """Sets at least `nbytes` of L2 aside in the current context, and yields the size granted.

    The driver may round up. Less is never accepted silently: that raises SetAsideRefused. On the way out
    persisting lines return to normal and the earlier limit is put back.
    """
    if not 0 <= nbytes < 2**64:
        raise UsageError(f"A set-aside is a number of bytes, not {nbytes}.")
    limit = cu.CUlimit.CU_LIMIT_PERSISTING_L2_CACHE_SIZE
    if refused := refusal(lambda: cu.cuCtxGetLimit(limit)):  # under MIG even asking may be refused
        raise SetAsideRefused(nbytes, attribute("MAX_PERSISTING_L2_CACHE_SIZE"), refused)
    earlier = cu.cuCtxGetLimit(limit)
    try:
        refused = refusal(lambda: cu.cuCtxSetLimit(limit, nbytes))
        granted = cu.cuCtxGetLimit(limit)
        if refused or granted < nbytes:
            ceiling = attribute("MAX_PERSISTING_L2_CACHE_SIZE")
            raise SetAsideRefused(nbytes, ceiling, refused or f"clamped to {granted:,}")
        yield granted
    finally:
        # Unchecked, so that a failure here cannot hide the exception that is on its way out.
        driver.cuCtxSynchronize()  # a kernel still running would mark lines again after the reset
        driver.cuCtxResetPersistingL2Cache()
        driver.cuCtxSetLimit(limit, earlier)
