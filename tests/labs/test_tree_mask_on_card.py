"""The tree kernels at each step and with the tiles of other cards, and with a planted leak."""

import shutil
from dataclasses import replace
from functools import partial

import pytest

from labkit.errors import WrongResult
from labkit.gpu import Source
from labkit.gpu.card import attribute
from labkit.measure import check_contracts, expect_equal
from tree_mask.arms import EACH
from tree_mask.trees import chain, random_tree


@pytest.fixture
def lab(open_lab):
    return open_lab("tree_mask")


def holds(lab, gpu, arm, shapes=(), **how):
    if how["step"] > lab["LAST"]:
        pytest.skip("wgmma needs sm_90")
    subject = lab["draft"].subject(str(how), lab[arm], partial(lab["attention"], arm=lab[arm], **how))
    table = check_contracts(gpu, replace(subject, shapes=shapes or subject.shapes))
    assert table.query("outcome == 'broken'").empty, table.to_string()


@pytest.mark.parametrize("tile", [64, 32, 16])
@pytest.mark.parametrize("arm", ["BITS", "DENSE"])
def test_the_portable_kernel_holds_the_contracts_with_each_tile(lab, gpu, bands, arm, tile):
    if lab["shared_bytes"](tile) > attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"):
        pytest.skip("this card has too little shared memory for that tile")
    holds(lab, gpu, arm, step=lab["PORTABLE"], tile=tile)


@pytest.mark.parametrize("step", ["WGMMA", "PAIRS", "EVICT_FIRST"])
def test_each_step_holds_the_contracts_as_its_buffers_are_reused(lab, gpu, bands, step):
    """Two splits of many tiles. In the second shape a block with no rows fetches for its partner."""
    shapes = [(8, [(700, random_tree(16, 0))]), (4, [(450, random_tree(60, 1)), (600, chain(3))])]
    holds(lab, gpu, "BITS", shapes, step=lab[step], splits=2)


def test_an_odd_number_of_row_blocks_holds_the_contracts_with_a_dense_mask(lab, gpu, bands):
    shapes = [(8, [(450, random_tree(20, 0))]), (1, [(450, random_tree(20, 0))])]
    holds(lab, gpu, "DENSE", shapes, step=lab["LAST"], splits=2)


def test_paths_that_share_one_prefix_agree_with_float64(lab, gpu, bands):
    enqueue, out = lab["attention"](gpu, EACH, splits=2, **lab["draft"].upload(gpu, 450, EACH))
    enqueue()
    expect_equal(out.get(), lab["draft"].workload(450, EACH)[1], EACH)


@pytest.mark.unsanitized
@pytest.mark.parametrize(("step", "kernel"), [("PORTABLE", "streaming"), ("PROGRAMMATIC", "on_wgmma")])
def test_a_node_that_sees_a_stranger_is_caught(lab, gpu, tmp_path, step, kernel):
    if lab[step] > lab["LAST"]:
        pytest.skip("wgmma needs sm_90")
    assert lab["leaks"](gpu, lab[step]).groupby("arm")["leaked to"].sum()[lab["BITS"]] == 0
    folder = shutil.copytree(lab[kernel].path.parent, tmp_path / "kernels")
    masks = folder / "tree_problem.cuh"
    masks.write_text(masks.read_text().replace("first, p.ancestors(row))", "first, p.ancestors(row) | 32)"))
    lab[kernel] = Source.read(folder / lab[kernel].path.name)
    with pytest.raises(WrongResult, match="node 5 moves"):
        lab["leaks"](gpu, lab[step])
