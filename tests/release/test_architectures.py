"""Every kernel compiles, with no GPU, for the cards that we cannot run on."""

import pytest

from labkit.gpu import Source
from tests.conftest import CHECKOUT
from tests.labs.kernels import KERNELS, assert_compiles

#: The driver's routine for bulk copies on sm_120. It is reported to reserve 3.5 GB.
BULK_ROUTINE = b"__cuda_syscall_cp_async_bulk"


@pytest.mark.parametrize("path", KERNELS, ids=lambda path: path.name)
def test_a_kernel_compiles_for_each_architecture_it_declares_and_needs_no_bulk_routine(path):
    source = Source.read(path)
    assert_compiles(path, source.targets)
    if 120 in source.targets:
        assert BULK_ROUTINE not in source.cubin(120)


def test_a_bulk_copy_to_the_cluster_would_need_it():
    source = Source.read(CHECKOUT / "labs/weight_stream/bulk_rules.cu")
    to_cluster = source.text.replace("bulk.shared::cta", "bulk.shared::cluster")
    assert BULK_ROUTINE in Source(to_cluster, source.path).cubin(120)
