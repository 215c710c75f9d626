"""Single layers of the real SmolLM2, each with the hidden states that enter it as its embedding.

A cut is 7 MB. For a GPU host that cannot have the whole model, run `python -m tests.decode.engine.real_layers
FOLDER` elsewhere, and point LABKIT_REAL_LAYERS at a copy of that folder.
"""

import sys
from dataclasses import replace
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from ml_dtypes import bfloat16

from labkit.decode import Checkpoint, load_checkpoint
from labkit.decode.grammar.tokenizer import Tokenizer
from labkit.decode.model import llama
from tests.decode.llama_models import SMOLLM2, save

TOKENS = 160


def save_cuts(model, folder):
    """The first and last layers, and the two that add the most to an activation and take the most away."""
    tokens = next(Tokenizer(model.folder).encode([topics["class"]]))[:TOKENS]
    states = list(llama.residuals(model, tokens))
    growth = np.diff([np.abs(state).max() for state in states])
    for layer in {0, growth.argmax(), growth.argmin(), len(growth) - 1}:
        prefix = f"layers.{layer}."
        weights = {
            n.replace(prefix, "layers.0."): model.weights[n] for n in model.weights if n.startswith(prefix)
        }
        weights |= {
            "embed_tokens.weight": states[layer].astype(bfloat16),
            "norm.weight": model.weights["norm.weight"],
        }
        config = replace(model.config, layers=1, vocabulary=TOKENS, end_tokens=())
        save(Checkpoint("", config, weights), Path(folder, f"layer-{layer}"))
    return folder


if __name__ == "__main__":
    save_cuts(load_checkpoint(SMOLLM2), sys.argv[1])
