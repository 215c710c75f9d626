"""Which of a checkpoint's matrices make up each stage of the chain, and where their rows and columns go."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labkit.decode.chain.plan import Plan
from labkit.decode.model.config import embeddings
from labkit.decode.model.rotary import rotating_together

Places = NDArray[Any]


class Wiring(NamedTuple):
    rows: dict[str, Places]  # for each module of the checkpoint
    columns: Places
    norm: str = ""  # the module that comes before


def layer_wiring(plan: Plan, layer: int) -> dict[str, Wiring]:
    c, prefix = plan.config, f"layers.{layer}."
    hidden, inner = np.arange(c.hidden), np.arange(c.intermediate)
    queries = _heads(plan, 0, c.heads, rotating_places(plan))
    keys = _heads(plan, c.heads, c.kv_heads, rotating_places(plan))
    values = _heads(plan, c.heads + c.kv_heads, c.kv_heads, np.arange(c.head_size))
    if c.neox:
        qkv = {"attention.query_key_value": np.hstack([queries, keys, values])}
        out, up, down = "attention.dense", {"mlp.dense_h_to_4h": inner}, "mlp.dense_4h_to_h"
    else:
        qkv = {"self_attn.q_proj": queries, "self_attn.k_proj": keys, "self_attn.v_proj": values}
        gate = inner // 8 * 16 + inner % 8  # so that one thread gets a gate and its partner
        out, up, down = "self_attn.o_proj", {"mlp.gate_proj": gate, "mlp.up_proj": gate + 8}, "mlp.down_proj"

    def wired(rows: dict[str, Places], columns: Places, norm: str = "") -> Wiring:
        named = {prefix + name: places.ravel() for name, places in rows.items()}
        return Wiring(named, columns.ravel(), norm and prefix + norm)

    return {
        "qkv": wired(qkv, hidden, "input_layernorm"),
        "out": wired({out: hidden}, _heads(plan, 0, c.heads, np.arange(c.head_size))),
        "up": wired(up, hidden, "post_attention_layernorm"),
        "down": wired({down: hidden}, inner),
    }


def table_wiring(plan: Plan) -> tuple[Wiring, Wiring]:
    """Of the embedding and of the output head."""
    c = plan.config
    table, head = ({name.removesuffix(".weight"): np.arange(c.vocabulary)} for name in embeddings(c))
    columns = np.arange(c.hidden)
    return Wiring(table, columns), Wiring(head, columns, "final_layer_norm" if c.neox else "norm")


def rotating_places(plan: Plan) -> Places:
    """Where each dimension of a query or a key lies in its padded head."""
    return np.argsort(rotating_together(plan.config.rotary, plan.head))[: plan.config.head_size]


def unrotated_keys(plan: Plan) -> Places:
    c = plan.config
    return _heads(plan, c.heads, c.kv_heads, rotating_places(plan)[c.rotary :]).ravel()


def _heads(plan: Plan, first: int, count: int, places: Places) -> Places:
    return plan.head * np.arange(first, first + count)[:, None] + places
