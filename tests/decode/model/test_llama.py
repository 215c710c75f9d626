"""The Llama family's NumPy forward pass against transformers."""

from dataclasses import replace
from pydoc_data.topics import topics

import numpy as np
import pytest

from labkit.decode import Checkpoint, load_checkpoint
from labkit.decode.grammar.tokenizer import Tokenizer
from labkit.decode.model import config_json, llama
from labkit.decode.model.shapes import SHAPES
from llama.in_transformers import InTransformers
from tests.decode.llama_models import FAMILY, GRANITE, ids, save, small

BOUND = 1e-4


def their_logits(transformers, folder, tokens):
    import torch

    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


def test_the_real_smollm2_agrees_at_every_position(transformers, smollm2):
    tokens = list(next(Tokenizer(smollm2.folder).encode([topics["class"]]))[:150])
    theirs = their_logits(transformers, smollm2.folder, tokens)
    assert np.abs(llama.logits(smollm2, tokens) - theirs).max() < 2e-3 < theirs.std() / 100
    assert replace(smollm2.config, end_tokens=()) == SHAPES["135m"]


@pytest.mark.parametrize("name", FAMILY)
def test_a_model_agrees_when_saved_here_and_when_sharded_by_transformers(transformers, tmp_path, name):
    model = small(name)
    tokens, folder = ids(model, 150), save(model, tmp_path / "ours")
    theirs = their_logits(transformers, folder, tokens)
    resaved = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="bfloat16")
    resaved.save_pretrained(tmp_path / "theirs", max_shard_size="100KB")
    assert len(list(tmp_path.glob("theirs/*.safetensors"))) > 1
    for loaded in map(load_checkpoint, (folder, tmp_path / "theirs")):
        assert loaded.config == model.config
        assert np.abs(llama.logits(loaded, tokens) - theirs).max() < BOUND
    assert np.abs(InTransformers(model, "cpu", "float32")(tokens, 140) - theirs[140:]).max() < BOUND


@pytest.mark.parametrize(
    ("name", "mistake"),
    [
        ("llama 3", {"rope_scaling": None}),
        ("llama", {"rotary_base": 1.1e4}),
        ("llama", {"epsilon": 1e-4}),
        ("qwen3", {"model_type": "llama"}),
        ("smollm3", {"unrotated_layers": ()}),
        ("smollm3", {"unrotated_layers": (1,)}),
        ("granite", {"multipliers": GRANITE._replace(embedding=1)}),
        ("granite", {"multipliers": GRANITE._replace(scores=None)}),
        ("granite", {"multipliers": GRANITE._replace(residual=1)}),
        ("granite", {"multipliers": GRANITE._replace(logits=1)}),
    ],
    ids=str,
)
def test_the_bound_catches_a_mistake(name, mistake):
    model = small(name)
    wrong, tokens = Checkpoint("wrong", replace(model.config, **mistake), model.weights), ids(model, 150)
    assert np.abs(llama.logits(wrong, tokens) - llama.logits(model, tokens)).max() > 10 * BOUND


@pytest.mark.parametrize("shape", SHAPES)
def test_a_shape_has_the_parameters_that_transformers_counts(transformers, shape):
    import torch

    with torch.device("meta"):
        config = transformers.AutoConfig.for_model(**config_json(SHAPES[shape]))
        assert (
            transformers.AutoModelForCausalLM.from_config(config).num_parameters() == SHAPES[shape].parameters
        )
