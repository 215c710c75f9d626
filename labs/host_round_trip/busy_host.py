"""A host whose cores are all taken, and a measure of how much of its core a thread then gets."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_DESCHEDULED_S = 1e-4  # a longer gap between two readings of the clock is time off the core
_SPIN = "import signal; signal.alarm(60); print(flush=True)\nwhile True: pass"


def core_share(seconds: float = 0.2) -> float:
    """Measures the share of the time that a spinning thread runs, by the gaps in its clock."""
    start = last = time.perf_counter()
    lost = 0.0
    while last - start < seconds:
        now = time.perf_counter()
        if now - last > _DESCHEDULED_S:
            lost += now - last
        last = now
    return 1 - lost / (last - start)


@contextmanager
def busy_host(most_cores: int = 16) -> Iterator[int]:
    """Pins this process to some cores, and spins another on each. Gives how many."""
    before = os.sched_getaffinity(0)
    cores = set(sorted(before)[:most_cores])
    with ExitStack() as stack:
        stack.callback(_pin_threads, before)
        _pin_threads(cores)
        for core in cores:
            rival = subprocess.Popen([sys.executable, "-IS", "-c", _SPIN], stdout=subprocess.PIPE)
            stack.enter_context(rival)
            stack.callback(rival.kill)
            os.sched_setaffinity(rival.pid, {core})
            assert rival.stdout
            rival.stdout.readline()
        yield len(cores)


def _pin_threads(cores: set[int]) -> None:
    for thread in os.listdir("/proc/self/task"):  # the driver's too
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cores)
