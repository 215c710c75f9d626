"""Small random GPT-NeoX models, made with NumPy alone."""

import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from labkit.decode.model.checkpoint import Checkpoint
from labkit.decode.model.config import Config, tensor_shapes

TINY = Config(
    hidden=64,
    heads=2,
    layers=2,
    intermediate=256,
    vocabulary=320,
    positions=256,
    rotary=8,
    rotary_base=10000.0,
    epsilon=1e-5,
    end_tokens=(0,),
)


def tiny(seed=0, **config_overrides):
    """Overrides are fields of Config. Unless given, `rotary` is about a quarter of a head."""
    config = replace(TINY, **config_overrides)
    if "rotary" not in config_overrides:
        config = replace(config, rotary=config.head_dim // 8 * 2)
    random, weights = np.random.default_rng(seed), {}
    for name, shape in tensor_shapes(config).items():
        values = random.standard_normal(shape, np.float32)
        if name.endswith(".bias"):
            values *= 0.1
        elif "norm" in name:
            values = 1 + 0.1 * values
        elif name != "embed_in.weight":
            # At the usual scale attention is a flat average, and a kernel that ignored the keys would pass.
            values *= (1.7 if "query_key_value" in name else 1) / math.sqrt(shape[1])
        weights[name] = values.astype(np.float16)
    return Checkpoint(f"tiny-{seed}", config, weights)


def stored_tensors(checkpoint):
    """The weights under the names that they have in a file."""
    return {
        name if name == "embed_out.weight" else f"gpt_neox.{name}": values
        for name, values in checkpoint.weights.items()
    }


def save(checkpoint, folder):
    """As Pythia is published, but with no tokenizer. Returns the folder."""
    config, folder = checkpoint.config, Path(folder)
    share = config.rotary / config.head_dim
    if int(config.head_dim * share) < config.rotary:  # readers round down
        share = math.nextafter(share, 1)
    spec = {
        "model_type": "gpt_neox",
        "hidden_size": config.hidden,
        "num_attention_heads": config.heads,
        "num_hidden_layers": config.layers,
        "intermediate_size": config.intermediate,
        "vocab_size": config.vocabulary,
        "max_position_embeddings": config.positions,
        "rotary_pct": share,
        "rotary_emb_base": config.rotary_base,
        "layer_norm_eps": config.epsilon,
        "eos_token_id": list(config.end_tokens) or None,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(spec, indent=2))
    save_file(stored_tensors(checkpoint), folder / "model.safetensors", metadata={"format": "pt"})
    return folder
