import numpy as np
import pytest
from cuda.bindings import driver

from labkit.errors import LabkitError, UsageError
from labkit.gpu import CudaError, Source, cu
from labkit.gpu.card import attribute
from labkit.gpu.l2 import SetAsideRefused, set_aside
from labkit.measure import Hold, held_timer, optional, sm_mhz, timers

AXPY = Source("""extern "C" __global__ void axpy(float a, const float* x, double b, long long n, double* y) {
    if (threadIdx.x < n) y[threadIdx.x] = a * x[threadIdx.x] + b;
}""")
LIMIT = cu.CUlimit.CU_LIMIT_PERSISTING_L2_CACHE_SIZE


def test_arguments_are_packed_by_the_kernels_own_sizes(gpu):
    x, y = np.arange(8, dtype=np.float32), gpu.zeros(8, np.float64)
    gpu.load(AXPY)["axpy"].bind(1, 32, 2.0, gpu.array(x)[2:], 0.1, 5, y)()
    assert y.get().tolist() == [*(2 * x[2:7].astype(float) + 0.1), 0, 0, 0]


def test_wrong_arguments_are_refused_before_the_launch(gpu):
    kernel, x = gpu.load(AXPY)["axpy"], gpu.zeros(8, np.float32)
    for arguments, message in [
        ((1.0, x), "takes 5 arguments"),
        ((x, x, 0.0, 1, x), "argument 1"),
        ((1.0, np.zeros(8), 0.0, 1, gpu.zeros(8, np.float64)), "gpu.array"),
    ]:
        with pytest.raises(UsageError, match=message):
            kernel.bind(1, 1, *arguments)
    with pytest.raises(UsageError, match="no extern"):
        gpu.load(AXPY)["saxpy"]


def test_out_of_memory_says_how_much_was_needed(gpu):
    with pytest.raises(CudaError, match=r"Needed 4,194,304 MiB .* MiB are free"):
        gpu.empty(2**42, np.uint8)


def test_an_oversized_set_aside_names_the_ceiling_and_changes_nothing(gpu):
    ceiling, earlier = attribute("MAX_PERSISTING_L2_CACHE_SIZE"), cu.cuCtxGetLimit(LIMIT)
    with pytest.raises(SetAsideRefused, match=f"{ceiling:,} bytes"), set_aside(ceiling + 1):
        pytest.fail("it was granted")
    assert cu.cuCtxGetLimit(LIMIT) == earlier


def test_a_set_aside_is_given_back_on_an_exception(gpu):
    ceiling, earlier = attribute("MAX_PERSISTING_L2_CACHE_SIZE"), cu.cuCtxGetLimit(LIMIT)
    with pytest.raises(KeyError), set_aside(ceiling) as granted:
        assert granted == cu.cuCtxGetLimit(LIMIT) == ceiling != earlier
        raise KeyError
    assert cu.cuCtxGetLimit(LIMIT) == earlier


@pytest.mark.unsanitized
def test_a_held_stream_that_is_synchronised_gives_up(gpu, monkeypatch):
    monkeypatch.setattr(timers, "_HOLD_TIMEOUT_NS", 20_000_000)
    with pytest.raises(LabkitError, match="held stream timed out"), Hold(gpu)():
        gpu.sync()


@pytest.mark.unsanitized
def test_the_measured_clock_predicts_a_spin_as_events_time_it(gpu):
    source = Source("""extern "C" __global__ void spin(long long cycles) {
        for (const long long start = clock64(); clock64() - start < cycles;) {}
    }""")
    spin = held_timer(gpu, gpu.load(source)["spin"].bind(1, 1, round(5000 * sm_mhz(gpu))))
    assert min(spin() for _ in range(9)) == pytest.approx(5000, rel=0.03)


@pytest.mark.unsanitized
def test_a_consumer_of_the_array_interface_never_reads_early(gpu):
    torch = pytest.importorskip("torch")
    if reason := optional.missing("torch"):
        pytest.skip(reason)
    array = gpu.zeros(8, np.uint8)
    timers.timing_kernels(gpu)["count_clock"].bind(1, 1, 200_000_000, gpu.empty(2, np.uint64))()
    array.fill_bytes(7)
    assert torch.as_tensor(array, device="cuda").tolist() == [7] * 8
    assert array.__cuda_array_interface__["stream"] == int(gpu.stream)


@pytest.mark.unsanitized
def test_where_launches_are_batched_a_wait_first_asks_after_its_stream(gpu, monkeypatch):
    asked, query = [], driver.cuStreamQuery
    monkeypatch.setattr("labkit.gpu.arrays.BATCHES_LAUNCHES", True)
    monkeypatch.setattr(driver, "cuStreamQuery", lambda stream: asked.append(stream) or query(stream))
    word = gpu.mapped(1, np.float64)
    gpu.load(AXPY)["axpy"].bind(1, 1, 0.0, gpu.zeros(1, np.float32), 3.0, 1, word)()
    assert word.wait(0) == 3 and asked == [gpu.stream]
