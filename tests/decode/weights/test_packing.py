"""The packing kernel on the CPU, read back as the PTX manual lays out the operands of mma.m16n8k16."""

import numpy as np
import pytest

from labkit.decode.weights import Matrix
from tests.decode.on_cpu import compiled, needs_compiler

pytestmark = needs_compiler
HARNESS = """
#include "labkit/decode/weights/kernels/pack.cu"
extern "C" void pack(const unsigned short* rows, unsigned count, unsigned length, const unsigned* row_to,
                     const unsigned* column_to, Bits16::Fragment* packed, unsigned columns, unsigned tiles) {
    warps::launch({count, 1}, 32, [&] {
        pack_Bits16(rows, length, row_to, column_to, packed, columns, tiles);
    });
}
"""


def as_the_lanes_read_it(packed, matrix):
    """In the manual, register r of lane 4g + t holds row g + 8 (r % 2), and k = 2t + 8 (r // 2) and the next.

    The other operand is the lane's own 16 bytes of a vector: the columns from 8t on, four for each mma.
    """
    words = packed.reshape(matrix.blocks, matrix.columns // 32, matrix.tiles, 2, 8, 4, 4, 2)
    block, panel, tile, mma, g, t, register, pair = np.indices(words.shape)
    dense = np.zeros((16 * matrix.tiles * matrix.blocks, matrix.columns), packed.dtype)
    rows = 16 * (block * matrix.tiles + tile) + g + 8 * (register % 2)
    dense[rows, 32 * panel + 8 * t + 4 * mma + 2 * (register // 2) + pair] = words
    return dense


def packs_right(kernels, matrix):
    random = np.random.default_rng(0)
    rows = random.permutation(matrix.rows)[:-3].astype(np.uint32)
    columns = random.permutation(matrix.columns)[:-5].astype(np.uint32)
    values = random.integers(1, 2**16, (len(rows), len(columns)), np.uint16)
    packed = np.zeros(matrix.nbytes // 2, np.uint16)
    places = rows.ctypes, columns.ctypes
    kernels.pack(values.ctypes, *values.shape, *places, packed.ctypes, matrix.columns, matrix.tiles)
    found = as_the_lanes_read_it(packed, matrix)
    return np.array_equal(found[np.ix_(rows, columns)], values) and np.count_nonzero(found) == values.size


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    return compiled(HARNESS, tmp_path_factory.mktemp("pack"))


@pytest.mark.parametrize("matrix", [Matrix(16, 32, 1), Matrix(70, 96, 2), Matrix(130, 64, 4)], ids=str)
def test_each_weight_is_where_its_lane_reads_it(kernels, matrix):
    assert packs_right(kernels, matrix)


def test_that_check_can_fail(tmp_path):
    faulty = compiled(HARNESS, tmp_path, "weights/kernels/pack.cu", "column % 32", "column % 32 ^ 2")
    assert not packs_right(faulty, Matrix(70, 96, 2))
