"""Real weights and real activations, a few of which are thousands of times the rest."""

import os
from pathlib import Path

import numpy as np
import pytest

from labkit.decode import Decoder, load_checkpoint
from labkit.decode.engine import Chain, chain_engine
from labkit.decode.model import llama
from llama.in_transformers import InTransformers
from tests.decode.engine.real_layers import TOKENS, save_cuts

TEXT = list(range(TOKENS))


def ours(gpu, cut):
    """What leaves the layer, and the logits."""
    chain = Chain(gpu, cut, TOKENS)
    decoder = Decoder(gpu, cut, engine=chain_engine(chain))
    passes = [(decoder.logits(TEXT[: at + 16], at), chain.forward.residual.get()) for at in TEXT[::16]]
    return np.vstack([left for _, left in passes])[:, : cut.config.hidden], np.vstack(
        [rows for rows, _ in passes]
    )


def theirs(cut, dtype):
    model, left = InTransformers(cut, "cuda", dtype), []
    model.model.model.norm.register_forward_pre_hook(
        lambda _, inputs: left.append(inputs[0][0].float().cpu())
    )
    logits = model(TEXT)
    return left[0].numpy(), logits


def errors(found, expected):
    """The typical one and the worst, each relative to its own token, so that no large one hides the rest."""
    relative = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
    return np.array([relative.mean(), relative.max()])


@pytest.mark.unsanitized
def test_our_error_on_real_layers_is_no_worse_than_that_of_transformers_in_bfloat16(
    gpu, transformers, tmp_path, request
):
    folder = os.environ.get("LABKIT_REAL_LAYERS") or save_cuts(request.getfixturevalue("smollm2"), tmp_path)
    largest = 0
    for path in sorted(Path(folder).glob("layer-*")):
        cut = load_checkpoint(path)
        truths = theirs(cut, "float32")
        assert errors(llama.logits(cut, TEXT), truths[1]).max() < 1e-3
        for mine, rounded, truth in zip(ours(gpu, cut), theirs(cut, "bfloat16"), truths, strict=True):
            print(path.name, errors(mine, truth), errors(rounded, truth))
            assert (errors(mine, truth) <= errors(rounded, truth)).all()
        largest = max(largest, np.abs(truths[0]).max())
    assert largest > 10_000
