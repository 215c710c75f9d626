"""What loading takes and refuses in the Llama family. test_checkpoint.py has what all models share."""

import json

import numpy as np
import pytest

from labkit.decode import load_checkpoint
from labkit.decode.model.files import check_model, whole_in_cache
from labkit.errors import UsageError
from tests.decode.llama_models import save, small

LLAMA3 = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}


@pytest.mark.parametrize(("stored", "kept"), [("bfloat16",) * 2, ("float16",) * 2, ("float32", "bfloat16")])
def test_weights_keep_their_16_bit_type(tmp_path, stored, kept):
    model = small("qwen2", stored)
    loaded = load_checkpoint(save(model, tmp_path))
    assert loaded.weights.keys() == model.weights.keys()
    for name, values in model.weights.items():
        assert loaded.weights[name].dtype == kept
        assert np.array_equal(loaded.weights[name], values.astype(kept))


def test_sliding_window_settings_that_are_switched_off_are_no_obstacle(tmp_path):
    off = {"sliding_window": 32768, "use_sliding_window": False, "layer_types": ["full_attention"] * 2}
    assert load_checkpoint(save(small("qwen2"), tmp_path, **off)).config == small("qwen2").config


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "qwen3_moe"}, "model_type is 'qwen3_moe'. The supported ones are llama, qwen2"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "not a causal language model"),
        ({"architectures": 5}, "architectures is 5"),
        ({"hidden_act": "gelu"}, "hidden_act is 'gelu'"),
        ({"use_sliding_window": True}, "use_sliding_window"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "'sliding_attention'"),
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, "'yarn' rope scaling"),
        ({"rope_scaling": LLAMA3}, "has no original_max_position_embeddings"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"head_dim": 256}, "head_dim is 256"),
        ({"num_key_value_heads": 4}, "not a multiple of num_key_value_heads 4"),
        ({"quantization_config": {"quant_method": "awq"}}, "unquantised"),
        ({"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80}, "most is 8.5 billion"),
    ],
)
def test_what_is_not_supported_is_refused_before_any_weights_are_fetched(hub, changes, message):
    save(small(), hub.folder, **changes)
    with pytest.raises(UsageError, match=f"lab/tiny, config.json: .*{message}"):
        load_checkpoint("lab/tiny")
    assert hub.downloads() == {"config.json"}


def test_a_head_that_the_config_calls_for_must_be_there(tmp_path):
    with pytest.raises(UsageError, match=r"lm_head\.weight, which config\.json calls for, is missing"):
        load_checkpoint(save(small(), tmp_path, tie_word_embeddings=False))


def test_a_lab_may_take_only_some_types(tmp_path):
    check_model(save(small(), tmp_path), ["llama"])
    with pytest.raises(UsageError, match="model_type is 'llama', and this lab takes gpt_neox"):
        check_model(tmp_path, ["gpt_neox"])


def test_looking_for_a_whole_model_asks_no_network(hub):
    save(small(), hub.folder)
    check_model("lab/tiny")
    hub.requests.clear()
    assert whole_in_cache("lab/tiny") is None and not hub.requests
    load_checkpoint("lab/tiny")
    assert json.loads((whole_in_cache("lab/tiny") / "config.json").read_text())["model_type"] == "llama"
