"""Timing a token from the card's clock to the host's, for `graph_loop`."""

import time

import numpy as np
from cuda.bindings import driver

from graph_loop.toy_decoder import Request, Run, Words
from labkit.measure import expect_equal


def clock_offset(r: Request, pings: int = 32) -> tuple[int, float]:
    """Measures the host's clock minus the card's, and how far off that may be, in nanoseconds.

    The second figure is negative if no offset fits every ping.
    """
    ping = r.gpu.mapped(1, np.uint32)
    pong = r.gpu.mapped(pings, np.uint64)
    r.gpu.load(r.source)["echo_clock"].bind(1, 1, ping, pong, pings)()
    bounds = []
    for i in range(pings):
        sent = time.perf_counter_ns()
        ping.host[0] = i + 1
        card = pong.wait(i)
        bounds.append((sent - card, time.perf_counter_ns() - card))
    low = max(low for low, _ in bounds)
    high = min(high for _, high in bounds)
    return (low + high) // 2, (high - low) / 2


def listen(r: Request, run: Run, expected: Words, cancel_at: int = 50) -> dict[str, float]:
    """Takes tokens as they come, and cancels on seeing the one at `cancel_at`."""
    r.reset()
    offset, doubt = clock_offset(r)
    run()
    seen = []
    for position in range(cancel_at + 1):
        r.outbox.wait(position)
        seen.append(time.perf_counter_ns())
        if position == 0:
            running = driver.cuStreamQuery(r.gpu.stream)[0] == driver.CUresult.CUDA_ERROR_NOT_READY
    r.cancel.host[0] = 1
    count = len(r.emitted())
    posted = r.posted_ns.get().tolist()
    expect_equal(r.outbox.host[:count] % 2**31 - 1, expected[:count], "The streamed sequence")
    delays = [(host - offset - card) / 1000 for host, card in zip(seen, posted, strict=False)]
    return {
        "delay_us": float(np.median(delays)),
        "worst_us": max(delays),
        "doubt_us": doubt / 1000,
        "late_steps": count - len(seen),
        "running": running,
    }
