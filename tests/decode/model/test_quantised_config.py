"""Which matrices a quantization_config makes narrow, and which schemes are refused by name."""

import pytest

from labkit.decode import load_checkpoint
from labkit.decode.model import config_json
from labkit.decode.model.spec import spec_of
from labkit.errors import UsageError
from tests.decode.llama_models import FAMILY, save, small

AWQ = {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "GEMM", "zero_point": True}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32}
FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic"}
INT4 = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 32}
E4M3 = {"num_bits": 8, "type": "float", "strategy": "channel"}
ATTENTION = "q k v o"
MLP = "gate up down"
ALL = f"{ATTENTION} {MLP}"


def compressed(weights=INT4, targets=("Linear",), **changes):
    group = {"targets": list(targets), "weights": weights}
    usual = {"quant_method": "compressed-tensors", "format": "pack-quantized", "ignore": ["lm_head"]}
    return usual | {"config_groups": {"group_0": group}} | changes


def schemes(settings, key="quantization_config"):
    return spec_of(config_json(FAMILY["llama 3"]) | {"num_hidden_layers": 11, key: settings}).schemes


def narrow_in(found, layer):
    names = [name for name in found if name.startswith(f"layers.{layer}.")]
    return " ".join(name.split(".")[-2].removesuffix("_proj") for name in names)


@pytest.mark.parametrize(
    ("settings", "in_layer_1", "in_layer_10", "head"),
    [
        (AWQ, ALL, ALL, False),
        (AWQ | {"modules_to_not_convert": ["mlp"]}, ATTENTION, ATTENTION, False),
        (AWQ | {"modules_to_not_convert": ["model.layers.1"]}, "", ALL, False),
        (GPTQ, ALL, ALL, False),
        (GPTQ | {"lm_head": True}, ALL, ALL, True),
        (
            GPTQ | {"modules_in_block_to_quantize": [["self_attn.o_proj"], ["mlp.up_proj"]]},
            "o up",
            "o up",
            False,
        ),
        (GPTQ | {"dynamic": {"+:.*": {"group_size": 64}, r"-:.*\.1\.mlp": {}}}, ATTENTION, ALL, False),
        (FP8, ALL, ALL, False),
        (FP8 | {"ignored_layers": ["lm_head", "model.layers.1.self_attn"]}, MLP, ALL, False),
        (FP8 | {"modules_to_not_convert": ["model.layers.*.mlp"]}, ATTENTION, ATTENTION, True),
        (compressed(), ALL, ALL, False),
        (compressed(ignore=[r"re:.*\.1\.mlp", "q_proj"]), ATTENTION, ALL, True),
        (compressed(targets=["re:.*mlp", "model.layers.1.self_attn.v_proj"]), f"v {MLP}", MLP, False),
        (compressed(sparsity_config={"format": "dense"}, transform_config={}), ALL, ALL, False),
        (compressed(None), "", "", False),
        (compressed(config_groups=None, kv_cache_scheme=E4M3), "", "", False),
    ],
)
def test_the_config_decides_which_matrices_are_narrow(settings, in_layer_1, in_layer_10, head):
    found = schemes(settings)
    assert (narrow_in(found, 1), narrow_in(found, 10)) == (in_layer_1, in_layer_10)
    assert ("lm_head.weight" in found) == head


def test_a_dynamic_rule_changes_its_own_modules_and_the_first_wins():
    found = schemes(GPTQ | {"dynamic": {"+:.*down": {"group_size": -1}, ".*mlp": {"group_size": 64}}})
    parts = ("mlp.down_proj", "mlp.up_proj", "self_attn.q_proj")
    assert [found[f"layers.0.{part}.weight"].group for part in parts] == [0, 64, 32]


def test_compressed_tensors_may_have_its_early_key():
    assert schemes(compressed(), "compression_config") == schemes(compressed())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "quant_method is 'bitsandbytes'"),
        ({"quant_method": "mxfp4"}, "quant_method is 'mxfp4'"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "quant_method is 'modelopt'"),
        ({"bits": 4}, "quant_method is missing"),
        ("awq", "'awq', not an object"),
        (AWQ | {"version": "gemv"}, "version is 'gemv'"),
        (AWQ | {"version": "marlin"}, "version is 'marlin'"),
        (AWQ | {"backend": "llm-awq"}, "backend is 'llm-awq'"),
        (AWQ | {"bits": 8}, "bits is 8"),
        (AWQ | {"modules_to_not_convert": "mlp"}, "not a list of names"),
        (GPTQ | {"bits": 3}, "bits is 3"),
        (GPTQ | {"bits": 8}, "bits is 8"),
        (GPTQ | {"group_size": 16}, "group_size is 16, not a multiple of 32"),
        (GPTQ | {"group_size": "128"}, "group_size is '128'"),
        (GPTQ | {"sym": "false"}, "sym is 'false'"),
        (GPTQ | {"checkpoint_format": "marlin"}, "checkpoint_format is 'marlin'"),
        (GPTQ | {"is_marlin_format": True}, "is_marlin_format"),
        (GPTQ | {"pack_dtype": "int16"}, "pack_dtype is 'int16'"),
        (GPTQ | {"rotation": "hadamard"}, "rotation is 'hadamard'"),
        (GPTQ | {"dynamic": {"+:.*down": {"bits": 8}}}, "bits is 8"),
        (GPTQ | {"dynamic": {"-:*down": {}}}, "not a regular expression"),
        (FP8 | {"fmt": "e5m2"}, "fmt is 'e5m2'"),
        (FP8 | {"weight_scale_semantics": "inverse"}, "weight_scale_semantics is 'inverse'"),
        (FP8 | {"weight_block_size": [128, 16]}, "not a multiple of 32"),
        (FP8 | {"weight_block_size": [128]}, "not two whole numbers"),
        (compressed(INT4 | {"num_bits": 8}), "type 'int', num_bits 8"),
        (compressed(INT4 | {"type": "float"}, format="nvfp4-pack-quantized"), "'nvfp4-pack-quantized'"),
        (compressed(E4M3, format="mxfp8-quantized"), "'mxfp8-quantized'"),
        (compressed(format="marlin-24"), "'marlin-24'"),
        (compressed(format="dense"), "'dense'"),
        (compressed(INT4 | {"strategy": "tensor_group"}), "strategy is 'tensor_group'"),
        (compressed(E4M3 | {"symmetric": False}, format="float-quantized"), "symmetric is False"),
        (compressed(targets=["Linear", "Embedding"]), "embed_tokens is quantised"),
        (compressed(transform_config={"config_groups": {"R1": {}}}), "transform_config"),
        (compressed(sparsity_config={"format": "sparse-24-bitmask"}), "'sparse-24-bitmask'"),
    ],
)
def test_another_scheme_is_refused_by_name(settings, message):
    with pytest.raises(UsageError, match=f"quantization_config.*{message}"):
        schemes(settings)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"quantization_config": GPTQ | {"bits": 3}}, "bits is 3"), ({"quantization": {"bits": 4}}, "MLX")],
)
def test_it_is_refused_before_any_weights_are_fetched(hub, changes, message):
    save(small(), hub.folder, **changes)
    with pytest.raises(UsageError, match=f"lab/tiny, config.json: .*{message}"):
        load_checkpoint("lab/tiny")
    assert hub.downloads() == {"config.json"}
