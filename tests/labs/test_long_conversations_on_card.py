"""The kernels of cache_copy, virtual_memory and energy, and that the checks around their timings can fail."""

import time
from functools import partial

import numpy as np
import pytest

from cache_copy.arms import IN, KERNEL, OUT
from cache_copy.pages import Pages, Route
from cache_copy.timers import on_the_host
from common.batch_job import THREADS, blocks_that_fit
from common.long_kernel import LongKernel
from common.watched import Watched
from energy import loads
from energy.arms import SLEEPING, SPINNING
from labkit.errors import WrongResult
from labkit.gpu import Source, cu
from tests.on_card import LABS
from virtual_memory.timers import growing

MiB = 2**20


@pytest.mark.parametrize("direction", [IN, OUT])
def test_the_copy_kernel_moves_the_smallest_pages_and_nothing_else(open_lab, gpu, direction):
    way, route, pages = open_lab("cache_copy")["copies"](gpu, direction, 2048)[KERNEL]
    route.clear()
    way(gpu, gpu.stream, pages)()
    route.check_all(pages)
    with pytest.raises(WrongResult, match="512 of"):
        route.check_all(pages.part(1, len(pages.sizes)))


@pytest.mark.parametrize("direction", [IN, OUT])
@pytest.mark.parametrize("fault", ["a page left out", "pages cut short", "the wrong sources"])
def test_a_faulty_copy_gets_no_timing_though_a_right_one_came_before(open_lab, gpu, direction, fault):
    batch, route = open_lab("cache_copy")["batch"], Route(gpu, direction, pinned=True)
    pages = route.scattered(2**19, seed=0)
    faulty = {
        "a page left out": pages.part(0, len(pages.sizes) - 1),
        "pages cut short": pages._replace(sizes=pages.sizes - 4),
        "the wrong sources": Pages(pages.targets, pages.sources[::-1].copy(), pages.sizes),
    }[fault]
    assert on_the_host(gpu, batch, route, pages)() > 0
    with pytest.raises(WrongResult, match="A page's copy"):
        on_the_host(gpu, lambda gpu, stream, _: batch(gpu, stream, faulty), route, pages)()


@pytest.mark.unsanitized
def test_a_call_that_waits_for_a_kernel_is_told_from_one_that_does_not(gpu):
    kernel = LongKernel(gpu, Source.read(LABS / "common/occupy.cu"))
    assert kernel.holds_up(gpu.sync, gpu.stream)
    assert not kernel.holds_up(partial(cu.cuStreamSynchronize, gpu.new_stream()), gpu.stream)


@pytest.mark.unsanitized
def test_the_watched_decoder_sees_a_planted_stall_and_a_changed_reply(gpu):
    watched, other = Watched(gpu, Source.read(LABS / "common/stamp.cu"), 10, seed=0), gpu.new_stream()
    occupy = gpu.load(Source.read(LABS / "common/occupy.cu"))["occupy"]
    blocks = blocks_that_fit(occupy)
    fill_the_card = occupy.bind(blocks, THREADS, 50_000_000, gpu.empty((blocks, 3), np.uint64))
    assert watched.during(lambda: fill_the_card(other))["longest_us"] > 25_000
    cu.cuCtxSynchronize()
    assert min(watched.during(lambda: None)["longest_us"] for _ in range(3)) < 25_000
    watched._decoder._usual.mailbox._weights.lm_head.matrix.fill_bytes(0)
    with pytest.raises(WrongResult, match="ran meanwhile"):
        watched.during(lambda: None)


@pytest.fixture
def mapping(open_lab):
    return open_lab("virtual_memory", GRANULE=2 * MiB, HAS_POOLS=True)


@pytest.mark.unsanitized
def test_a_graph_is_served_as_it_runs_and_touches_nothing_if_the_host_is_late(mapping, gpu, monkeypatch):
    assert mapping["under_a_graph"](gpu)["served"][0] == 16
    grow = mapping["InPlace"].grow
    monkeypatch.setattr(mapping["InPlace"], "grow", lambda *given: (time.sleep(0.005), grow(*given)))
    mapping["PATIENCE_NS"] = 1000
    assert mapping["under_a_graph"](gpu)["served"][0] < 16


def test_a_growth_that_loses_the_contents_gets_no_timing(mapping, gpu, monkeypatch):
    sample = growing(gpu, mapping["Copied"], 4 * MiB, 2 * MiB, None)
    assert sample()["us"] > 0
    copy = cu.cuMemcpyDtoDAsync
    monkeypatch.setattr(cu, "cuMemcpyDtoDAsync", lambda to, source, _, stream: copy(to, source, MiB, stream))
    with pytest.raises(WrongResult, match="The grown cache"):
        sample()


@pytest.mark.unsanitized
def test_a_wait_that_does_not_sleep_is_not_measured_as_one_that_does(gpu):
    source = Source.read(LABS / "energy/wait.cu")
    honest = loads.waits(gpu, source, 4)
    assert honest[SPINNING]() == honest[SLEEPING]() > 0
    restless = Source(source.text.replace("__nanosleep(sleep_ns)", "__nanosleep(0)"), source.path)
    with pytest.raises(WrongResult, match="sleeps for 10 µs"):
        loads.waits(gpu, restless, 4)[SLEEPING]()
