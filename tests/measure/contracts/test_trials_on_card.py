"""One deliberately wrong kernel for each contract is caught, and the correct one passes them all."""

from dataclasses import replace

import numpy as np
import pytest

from labkit.gpu import DeviceArray, Source
from labkit.measure import INTEGER_WAIVERS, Subject, Within, check_contracts

# One block doubles x, finds its first maximum and sums it. Each fault is a different value of `fault`.
SOURCE = Source(r"""
enum { NONE, VALUES, SHAPES, UNWRITTEN, GUARD, INPUT, UNSTABLE, TIES,
       NONFINITE, SUBNORMALS, PRECISION, NARROW_SUM };
__device__ unsigned calls;
__device__ float to_bfloat16(float v) { return __uint_as_float(__float_as_uint(v) & 0xFFFF0000u); }

extern "C" __global__ void three(int fault, float* x, int n, float* doubled, int* argmax, float* sum) {
    const int covered = fault == SHAPES ? n / 32 * 32 : fault == UNWRITTEN ? n - 1 : n;
    for (int i = threadIdx.x; i < covered; i += blockDim.x) {
        float v = x[i];
        if (fault == NONFINITE && isnan(v)) v = 0;
        if (fault == SUBNORMALS && fabsf(v) < 1.17549435e-38f) v = copysignf(0, v);
        doubled[i] = 2 * (fault == PRECISION ? to_bfloat16(v) : v);
    }
    __syncthreads();
    if (threadIdx.x) return;
    int at = 0;
    float best = fault == VALUES ? 0 : -__int_as_float(0x7F800000), total = 0;
    const int start = fault == UNSTABLE ? ++calls * 97 : 0;  // the order of the sum changes, as with atomics
    for (int i = 0; i < n; ++i) {
        if (fault == TIES ? x[i] >= best : x[i] > best) best = x[i], at = i;
        total += x[(start + i) % n];
        if (fault == NARROW_SUM) total = to_bfloat16(total);
    }
    *argmax = at, *sum = total;
    if (fault == GUARD) doubled[n] = 1;
    if (fault == INPUT) x[0] += 1;
}
""")
FAULTS = [
    *("values", "shapes", "outputs_written", "guard_bands", "inputs_unchanged", "repeatable", "ties"),
    *("nonfinite", "subnormals", "precision", "precision"),
]


def reference(x):
    wide = x.astype(np.float64)
    total = Within(wide.sum(keepdims=True), len(x) * 2.0**-24 * np.abs(wide).sum())
    return {"doubled": 2 * wide, "argmax": [np.argmax(np.where(np.isnan(x), -np.inf, x))], "sum": total}


def subject(fault=0, threads=64, doubled=lambda gpu, x: gpu.empty(len(x), np.float32)):
    def run(gpu, x):
        outputs = {
            "doubled": doubled(gpu, x),
            "argmax": gpu.empty(1, np.int32),
            "sum": gpu.empty(1, np.float32),
        }
        gpu.load(SOURCE)["three"].bind(1, threads, fault, x, len(x), *outputs.values())()
        return outputs

    return Subject("three", lambda values, n: {"x": values(n)}, reference, run, [33, 1, 1024])


def broken(gpu, subject):
    return set(check_contracts(gpu, subject).query("outcome == 'broken'")["contract"])


def test_the_correct_kernel_holds_every_contract(gpu):
    table = check_contracts(gpu, subject()).set_index("contract")
    assert table["outcome"].drop("gradients").eq("holds").all(), table
    assert table.loc["gradients", "outcome"] == "waived"


@pytest.mark.parametrize(("fault", "contract"), list(enumerate(FAULTS, 1)))
def test_a_wrong_kernel_breaks_its_contract(gpu, fault, contract):
    assert contract in broken(gpu, subject(fault))


@pytest.mark.parametrize(
    "contract", ["guard_bands", "inputs_unchanged", "repeatable", "nonfinite", "subnormals"]
)
def test_a_fault_that_ordinary_inputs_miss_breaks_nothing_else(gpu, contract):
    assert broken(gpu, subject(FAULTS.index(contract) + 1)) == {contract}


def test_an_output_that_is_the_input_is_aliased(gpu):
    assert "no_aliasing" in broken(gpu, subject(doubled=lambda gpu, x: x))


def test_an_output_in_mapped_host_memory_is_not_resident(gpu):
    def disguised(gpu, x):
        return DeviceArray(gpu.mapped(len(x), np.float32).pointer, x.shape, x.dtype, gpu.stream)

    assert "resident" in broken(gpu, subject(doubled=disguised))


def test_a_block_too_large_for_the_card_breaks_resources(gpu):
    assert "resources" in broken(gpu, subject(threads=2048))


def test_a_contract_that_was_never_exercised_needs_a_waiver(gpu):
    one_shape = replace(subject(), shapes=[64])
    assert broken(gpu, one_shape) == {"shapes"}
    assert broken(gpu, replace(one_shape, waived={"shapes": "the size is fixed"})) == set()


def test_ties_are_tried_on_the_largest_shape_whatever_its_place(gpu):
    assert "ties" in broken(gpu, replace(subject(FAULTS.index("ties") + 1), shapes=[1001, 1]))


def test_a_float_kernel_cannot_waive_contracts_as_integers_only(gpu):
    assert broken(gpu, replace(subject(), waived=INTEGER_WAIVERS)) == set(INTEGER_WAIVERS)


def test_a_copy_with_no_bounds_check_breaks_the_guard_bands(gpu):
    source = Source('extern "C" __global__ void copy(int* x, int* y) { y[threadIdx.x] = x[threadIdx.x]; }')

    def run(gpu, x):
        gpu.load(source)["copy"].bind(1, 64, x, y := gpu.empty(len(x), np.int32))()
        return {"y": y}

    copy = Subject(
        "copy", lambda v, n: {"x": v(n, np.int32)}, lambda x: {"y": x}, run, [64, 33], INTEGER_WAIVERS
    )
    assert broken(gpu, copy) == {"guard_bands"}
