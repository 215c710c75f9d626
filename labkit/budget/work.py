"""The work in a pass and in a prompt, as amounts that the budget lab fits a cost to.

Each term's cost is in µs, and is that lab's row `cost_<term>`. The tables give the words for one unit.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

from labkit.budget.footprint import Footprint
from labkit.decode.engine.chunks import Chunk, Chunker, attention_jobs
from labkit.decode.engine.plan import Plan, rounded_up
from labkit.decode.model import cost
from labkit.decode.model.config import Config
from labkit.decode.weights import TILE_ROWS, Format, Tiler, Tiling

#: What narrow weights add to the time of their bytes. A kernel lasts as long as its busiest SM, so each SM
#: counts as if it had that one's share.
TOKEN_TERMS = {
    "fp8": "a billion FP8 weights in a pass",
    "int4": "a billion int4 weights in a pass",
    "idle": "a GB of narrow weights that idle SMs could have read in a pass",
}
#: What a pass of 16 tokens adds to a pass of one.
WIDE_TERMS = {
    "wide_layer": "a layer of a wide pass",
    "wide_weights": "a billion of the layers' weights in a wide pass",
    "wide_attention": "a billion keys times query dimensions in a wide pass",
}
#: A round is a job for each SM.
PROMPT_TERMS = {
    "layer": "a layer of a prompt's chunk",
    "layer_narrow": "narrow weights in a layer of a prompt's chunk",
    "layer_split": "split keys in a layer of a prompt's chunk",
    "bytes": "a GB of weights in a prompt's chunk",
    "columns": "a thousand columns in a round of a prompt's products",
    "product": "a million columns times tokens in a round of a prompt's products",
    "attention": "ten thousand keys times dimensions in a round of a prompt's attention",
    "activations": "a billion of a prompt's activations",
}
_FORMATS = {8: "fp8", 4: "int4"}


def config_of(model: Footprint) -> Config:
    assert model.config, "only the engine's own models get a prediction"
    return model.config


def token_work(model: Footprint, tiler: Tiler) -> dict[str, float]:
    *matrices, _ = _plan(model, tiler).matrices().values()
    weights = idle_bytes = 0
    for matrix in matrices:
        blocks = rounded_up(matrix.blocks, tiler.multiprocessors)
        if_all_were_busy = blocks * matrix.tiles * TILE_ROWS * matrix.columns
        weights += model.layers * if_all_were_busy
        idle_bytes += model.layers * (matrix.format.nbytes(if_all_were_busy) - matrix.nbytes)
    return {_FORMATS[_bits(model)]: weights / 1e9, "idle": idle_bytes / 1e9}


def wide_work(model: Footprint, context: int) -> dict[str, float]:
    config = config_of(model)
    return {
        "wide_layer": model.layers,
        "wide_weights": (cost.weight_bytes(config) - cost.head_bytes(config)) / 2e9,
        "wide_attention": model.layers * context * config.heads * config.head_dim / 1e9,
    }


def prompt_work(model: Footprint, tiler: Tiler, start: int, end: int) -> tuple[dict[str, float], int]:
    """Counts the prompt pass's work on those positions, as the engine cuts it up, and the tokens it reads."""
    plan = _plan(model, tiler)
    chunks = Chunker(plan, tiler, end + 1).chunks(start, end)
    work = defaultdict[str, float](float)
    for chunk in chunks:
        for term, amount in _in_a_layer(plan, tiler, chunk):
            work[term] += amount * model.layers
    layers = len(chunks) * model.layers
    whole = {
        "layer": layers,
        "layer_narrow": layers if model.narrow else 0,
        "bytes": len(chunks) * (model.weight_bytes - model.head_bytes) / 1e9,
    }
    return whole | work, sum(chunk.count for chunk in chunks)


def _bits(model: Footprint) -> int:
    """Gives the commonest narrow width, which all the layers' matrices are taken to have."""
    return max(model.narrow, key=lambda bits: model.narrow[bits])


def _plan(model: Footprint, tiler: Tiler) -> Plan:
    card = config_of(model), tiler.multiprocessors, tiler.shared_bytes
    if not model.narrow:
        return Plan(*card)
    *matrices, _ = Plan(*card).matrices().values()
    formats = tuple(Format(_bits(model), math.gcd(each.columns, 128)) for each in matrices)
    return Plan(*card, (formats,) * model.layers)


def _in_a_layer(plan: Plan, tiler: Tiler, chunk: Chunk) -> Iterator[tuple[str, float]]:
    config = plan.config
    for name in ("qkv", "out", "up", "down"):
        matrix = plan.matrices()[name]
        tiling = Tiling(*getattr(chunk, name))
        columns = tiler.rounds(matrix, chunk.count, tiling) * matrix.columns / tiling.splits
        yield "columns", columns / 1e3
        yield "product", columns * tiling.tokens / 1e6

    rounds = math.ceil(attention_jobs(plan, chunk.count) * chunk.key_splits / tiler.blocks)
    keys = (chunk.cached + chunk.count / 2) / chunk.key_splits
    yield "attention", rounds * keys * config.head_dim / 1e4
    yield "layer_split", chunk.key_splits > 1
    yield "activations", chunk.count * config.hidden / 1e9
