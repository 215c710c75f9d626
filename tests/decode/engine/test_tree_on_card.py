"""A token on any branch of a tree gets the very logits that it gets at the end of a line."""

import numpy as np
import pytest

from labkit.decode import Decoder
from labkit.decode.engine import WIDTH, Chain
from labkit.decode.engine.table import PassTable, Row
from labkit.measure.contracts.guarded import GuardedGpu
from tests.decode.engine.test_chain_on_card import edited_kernels
from tests.decode.llama_models import ids, small
from tests.decode.neox_models import tiny
from tests.decode.on_host import on_host

MODELS = {
    "heads of 64": lambda: small("llama 3", vocabulary=64),
    "heads of 128": lambda: small("qwen3", "float16", vocabulary=64),
    "neox": tiny,
}


def random_tree(cached, vocabulary, rng):
    """Gives the table, and each row's tokens from the root on."""
    paths = [(0,)]
    for row in range(1, WIDTH):
        paths.append((*paths[row - 1 if rng.random() < 0.5 else rng.integers(row)], row))
    leaves = sorted(path for path in paths if not any(other[:-1] == path for other in paths))
    tokens = rng.integers(vocabulary, size=WIDTH).tolist()
    table = PassTable(cached, WIDTH, 0, 0)
    for row, path in enumerate(paths):
        branches = sum(1 << branch for branch, leaf in enumerate(leaves) if row in leaf)
        fork = 0 if branches & 1 else cached + len(set(path) & set(leaves[0]))
        table.rows[row] = Row(tokens[row], cached + len(path) - 1, branches, fork)
    return table, [[tokens[row] for row in path] for path in paths]


def trees_match_lines(gpu, model, starts, **options):
    chain = Chain(gpu, model, max(starts) + WIDTH, **options)
    chain.chunked = False
    decoder, rng = Decoder(gpu, model, engine=on_host(chain)), np.random.default_rng(0)
    text, vocabulary = list(ids(model, max(starts) + 1)), model.config.vocabulary
    for cached in starts:
        table, paths = random_tree(cached, vocabulary, rng)
        decoder.logits(text[: cached + 1], cached)  # which cuts the cache, or fills it, up to there
        chain.next_pass.table.set(np.frombuffer(table, np.uint32))
        for launch in chain.forward.launches():
            launch()
        found = chain.forward.logits.get()[:, :vocabulary]
        for row, path in enumerate(paths):
            if not np.array_equal(found[row], decoder.logits(text[:cached] + path, cached)[-1]):
                return False
    return True


@pytest.mark.long_kernel
@pytest.mark.parametrize("name", MODELS)
def test_a_branch_changes_no_bit_and_nothing_else_is_written(gpu, bands, name):
    model = MODELS[name]()
    starts = [
        start for start in (0, 5, 27, 31, 32, 61, 124, 381, 541) if start + WIDTH < model.config.positions
    ]
    with GuardedGpu(gpu, 0xFF) as guarded:  # NaN wherever a kernel reads what it never wrote
        assert trees_match_lines(guarded, model, starts)
        assert not guarded.trampled()


@pytest.mark.unsanitized
def test_that_check_catches_a_branch_that_sees_the_main_one(gpu, tmp_path):
    kernels = edited_kernels(tmp_path, "page_attention.cuh", "tree.row_at[branch][min", "tree.row_at[0][min")
    assert not trees_match_lines(gpu, MODELS["heads of 64"](), [5, 27], kernels=kernels)
