"""Timing a reader and an antagonist in the same period, for `l2_window`."""

from collections.abc import Callable

from l2_window.arena import Arena
from labkit.gpu import Gpu, cu
from labkit.measure import Hold, Timer, elapsed_us


def period_timer(
    gpu: Gpu,
    arena: Arena,
    prepare: Callable[[], object],
    reader: str,
    antagonist: str | None,
    concurrent: bool,
) -> Timer:
    """Times the fourth period after a flush. `prepare` sets the policy, and the two names are kernels."""
    read, check_read = arena.reader(gpu, reader)
    flush, _ = arena.antagonist(gpu)
    attack, check_attack = arena.antagonist(gpu, antagonist or "read")
    pause = gpu.load(arena.sweeps.source)["pause"]
    head_start = pause.bind(1, 1, arena.other.nbytes // 8192)  # part of a pass
    side = gpu.new_stream() if concurrent else gpu.stream
    hold = gpu.once(Hold)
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
        reader_us = elapsed_us(reading_from, reading_to)
        antagonist_us = elapsed_us(begun, attacked)
        read_ends_us = elapsed_us(begun, reading_to)
        return {
            "us": reader_us,
            "antagonist_us": antagonist_us,
            "cycle_us": max(antagonist_us, read_ends_us) if concurrent else antagonist_us + reader_us,
            "overlapped": read_ends_us < antagonist_us,
        }

    return sample
