"""A model's sizes and variants, as the kernels and the NumPy references take them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

NEOX = "gpt_neox"


class RopeScaling(NamedTuple):
    """Llama 3's: slow rotations are slowed `factor` times more, and fast ones are left alone."""

    factor: float
    low_turns: float  # in `trained_positions`; between the two, the change is gradual
    high_turns: float
    trained_positions: float


@dataclass(frozen=True)
class Config:
    hidden: int
    heads: int
    layers: int
    intermediate: int
    vocabulary: int
    positions: int
    rotary: int  # how many dimensions of each head are rotated
    rotary_base: float
    epsilon: float
    end_tokens: tuple[int, ...]
    model_type: str = NEOX
    # The rest are the Llama family's, whose heads are rotated whole.
    group: int = 1  # query heads for each head of keys and values
    rope_scaling: RopeScaling | None = None
    biased: tuple[str, ...] = ()  # the matrices of a layer that have a bias
    tied: bool = False  # the embedding is also the output head

    @property
    def neox(self) -> bool:
        return self.model_type == NEOX

    @property
    def head_size(self) -> int:
        return self.hidden // self.heads if self.neox else self.rotary

    @property
    def kv_heads(self) -> int:
        return self.heads // self.group

    @property
    def head_norm(self) -> bool:
        """Queries and keys are normalised, head by head."""
        return self.model_type == "qwen3"

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, tensor_shapes(self).values()))


def tensor_shapes(config: Config) -> dict[str, tuple[int, ...]]:
    """Every weight's name and shape. A matrix is [outputs, inputs]."""
    return _neox_shapes(config) if config.neox else _llama_shapes(config)


def embeddings(config: Config) -> tuple[str, str]:
    """The names of the embedding and of the output head, which may be one."""
    if config.neox:
        return "embed_in.weight", "embed_out.weight"
    return "embed_tokens.weight", "embed_tokens.weight" if config.tied else "lm_head.weight"


def _neox_shapes(config: Config) -> dict[str, tuple[int, ...]]:
    hidden = config.hidden
    layer = {
        "input_layernorm": (hidden,),
        "post_attention_layernorm": (hidden,),
        "attention.query_key_value": (3 * hidden, hidden),  # rows by head, then query, key, value
        "attention.dense": (hidden, hidden),
        "mlp.dense_h_to_4h": (config.intermediate, hidden),
        "mlp.dense_4h_to_h": (hidden, config.intermediate),
    }
    modules = {f"layers.{n}.{name}": shape for n in range(config.layers) for name, shape in layer.items()}
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(embeddings(config), (config.vocabulary, hidden))
    for name, shape in (modules | {"final_layer_norm": (hidden,)}).items():
        shapes[f"{name}.weight"], shapes[f"{name}.bias"] = shape, shape[:1]
    return shapes


def _llama_shapes(config: Config) -> dict[str, tuple[int, ...]]:
    hidden, inner, head = config.hidden, config.intermediate, config.head_size
    layer: dict[str, tuple[int, ...]] = {
        "input_layernorm": (hidden,),
        "post_attention_layernorm": (hidden,),
        "self_attn.q_proj": (config.heads * head, hidden),
        "self_attn.k_proj": (config.kv_heads * head, hidden),
        "self_attn.v_proj": (config.kv_heads * head, hidden),
        "self_attn.o_proj": (hidden, config.heads * head),
        "mlp.gate_proj": (inner, hidden),
        "mlp.up_proj": (inner, hidden),
        "mlp.down_proj": (hidden, inner),
    }
    if config.head_norm:
        layer |= {"self_attn.q_norm": (head,), "self_attn.k_norm": (head,)}
    tensors = {f"{name}.weight": shape for name, shape in layer.items()}
    tensors |= {f"{name}.bias": shape[:1] for name, shape in layer.items() if name.endswith(config.biased)}
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(embeddings(config), (config.vocabulary, hidden))
    shapes |= {f"layers.{n}.{name}": shape for n in range(config.layers) for name, shape in tensors.items()}
    return shapes | {"norm.weight": (hidden,)}
