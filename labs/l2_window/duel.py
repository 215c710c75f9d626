"""Timing a reader and an antagonist in the same period, for `l2_window`."""

from collections.abc import Callable

from l2_window.sweeps import Arena
from labkit.gpu import Gpu, cu
from labkit.measure import Hold, Timer, elapsed_us


def duel(
    gpu: Gpu,
    arena: Arena,
    prepare: Callable[[], object],
    reader: str,
    antagonist: str | None,
    concurrent: bool,
) -> Timer:
    """The fourth period after a flush. `prepare` sets the policy, and the two names are kernels."""
    (read, check_read), (flush, _) = arena.reader(gpu, reader), arena.antagonist(gpu)
    attack, check_attack = arena.antagonist(gpu, antagonist or "read")
    head_start = gpu.load(arena.sweeps.source)["pause"].bind(
        1, 1, arena.other.nbytes // 8192
    )  # part of a pass
    side, hold = gpu.new_stream() if concurrent else gpu.stream, gpu.once(Hold)
    begun, attacked, reading_from, reading_to = (gpu.event() for _ in range(4))

    def period() -> None:
        cu.cuEventRecord(begun, gpu.stream)
        if concurrent:
            cu.cuStreamWaitEvent(side, begun, 0)
        if antagonist:
            attack(side)
        cu.cuEventRecord(attacked, side)
        if concurrent:
            head_start()
        cu.cuEventRecord(reading_from, gpu.stream)
        read()
        cu.cuEventRecord(reading_to, gpu.stream)
        if concurrent:
            cu.cuStreamWaitEvent(gpu.stream, attacked, 0)

    def sample() -> dict[str, float]:
        prepare()
        with hold():
            flush()
            for _ in range(4):
                period()
        check_read()
        if antagonist:
            check_attack()
        us, theirs, until = (
            elapsed_us(reading_from, reading_to),
            elapsed_us(begun, attacked),
            elapsed_us(begun, reading_to),
        )
        whole = max(theirs, until) if concurrent else theirs + us
        return {"us": us, "antagonist_us": theirs, "cycle_us": whole, "overlapped": until < theirs}

    return sample
