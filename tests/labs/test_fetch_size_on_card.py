"""The fetch lab's kernels at a size that the sanitizer can follow."""

import numpy as np
import pytest

from common.dram import everywhere, make_pairs, scramble
from labkit.gpu import cu


@pytest.mark.parametrize("size", [32, 256])
def test_random_reads_add_up_what_lies_at_their_places(open_lab, gpu, size):
    lab, total = open_lab("fetch_size"), gpu.zeros(1, np.uint32)
    pairs, read = make_pairs(gpu, lab["pair_kernels"], 2**20, 0), gpu.load(lab["kernels"])["read_randomly"]
    everywhere(read, pairs, 2**16 - 1, 100, (size // 16).bit_length() - 1, total)()
    pieces = pairs.get()[:, 1].reshape(-1, size // 8)
    assert total.get()[0] == pieces[scramble(np.arange(800, dtype=np.uint32)) % len(pieces)].sum() % 2**32


def test_the_hint_is_put_back_on_an_exception(open_lab, gpu):
    lab = open_lab("fetch_size")
    before = cu.cuCtxGetLimit(lab["GRANULARITY"])
    with pytest.raises(KeyError), lab["fetch_hint"]("128") as reported:
        raise KeyError
    assert cu.cuCtxGetLimit(lab["GRANULARITY"]) == before != reported
