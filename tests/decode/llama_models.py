"""Small seeded models of the Llama family, of awkward sizes."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from labkit.decode.model import config_json
from labkit.decode.model.config import Config, Multipliers, RopeScaling
from labkit.decode.model.shapes import seeded

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PLAIN = Config(96, 6, 2, 200, 333, 700, 16, 1e4, 1e-5, (0,), "llama", group=3, tied=True)
_ALL = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")
GRANITE = Multipliers(embedding=3.0, scores=0.15, residual=0.6, logits=0.4)
FAMILY = {
    "llama": _PLAIN,
    "llama 3": replace(_PLAIN, rotary=64, group=2, rope_scaling=RopeScaling(8, 1, 4, 64), tied=False),
    "llama with biases": replace(_PLAIN, hidden=130, heads=5, rotary=26, group=1, biased=_ALL, layers=1),
    "qwen2": replace(_PLAIN, model_type="qwen2", hidden=112, heads=7, group=7, biased=_ALL[:3]),
    "qwen3": replace(_PLAIN, model_type="qwen3", heads=4, rotary=128, group=2, vocabulary=5003),
    "mistral": replace(_PLAIN, model_type="mistral", rotary=32, group=2, tied=False),
    "smollm3": replace(_PLAIN, model_type="smollm3", unrotated_layers=(0,)),
    "granite": replace(_PLAIN, model_type="granite", multipliers=GRANITE),
}


def small(name="llama", dtype="bfloat16", **changes):
    return seeded(replace(FAMILY[name], **changes), 1, dtype, name)


def ids(model, length, seed=0):
    return np.random.default_rng(seed).integers(1, model.config.vocabulary, length).tolist()


def save(checkpoint, folder, **changes):
    """As such a model is published, but with no tokenizer. `changes` go into config.json."""
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config_json(checkpoint.config) | changes, indent=2))
    tensors = {
        name if name == "lm_head.weight" else f"model.{name}": np.ascontiguousarray(values)
        for name, values in checkpoint.weights.items()
    }
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder
