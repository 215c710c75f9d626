"""The tree kernel with the tiles of other cards, and with a planted leak."""

import shutil
from functools import partial

import pytest

from labkit.errors import WrongResult
from labkit.gpu import Source
from labkit.gpu.card import attribute
from labkit.measure import check_contracts


@pytest.fixture
def lab(open_lab):
    return open_lab("tree_mask")


@pytest.mark.parametrize("tile", [32, 16])
@pytest.mark.parametrize("arm", ["BITS", "DENSE"])
def test_the_smaller_tiles_hold_the_contracts(lab, gpu, bands, arm, tile):
    if lab["shared_bytes"](tile) > attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"):
        pytest.skip("this card has too little shared memory for that tile")
    build = partial(lab["attention"], arm=lab[arm], tile=tile)
    table = check_contracts(gpu, lab["draft"].subject("small tiles", lab[arm], build))
    assert table.query("outcome == 'broken'").empty, table.to_string()


@pytest.mark.unsanitized
def test_a_node_that_sees_a_stranger_is_caught(lab, gpu, tmp_path):
    assert lab["leaks"](gpu).groupby("arm")["leaked to"].sum()[lab["BITS"]] == 0
    folder = shutil.copytree(lab["streaming"].path.parent, tmp_path / "kernels")
    masks = folder / "tree_problem.cuh"
    masks.write_text(masks.read_text().replace("first, p.ancestors(row))", "first, p.ancestors(row) | 32)"))
    lab["streaming"] = Source.read(folder / "tree_attention.cu")
    with pytest.raises(WrongResult, match="node 5 moves"):
        lab["leaks"](gpu)
