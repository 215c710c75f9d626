"""Writes the checkpoints beside this file with their makers' code, from SmolLM2-135M-Instruct (Apache-2.0).

Each expected.json has digests of the 16-bit weights that the makers' code gets back from the tensors.
Their packages ask for other releases of torch, so add them to a copy of the tests' environment:

    pip install --no-deps autoawq==0.2.9 auto-gptq==0.7.1 gptqmodel==7.7.0 compressed-tensors==0.10.2 \
        accelerate datasets defuser device-smi dill logbar multiprocess ninja protobuf pyarrow pypcre \
        threadpoolctl tokenicer torchao xxhash
    PYTHONPATH=labs python -m tests.decode.quantised.write
"""

import importlib.util
import json
import sys
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import torch
from safetensors.torch import save_file

from labkit.decode import load_checkpoint
from labkit.decode.model import config_json
from llama.in_transformers import InTransformers
from tests.decode.llama_models import SMOLLM2, ids
from tests.decode.quantised_models import FOLDER, cut, digest

SIZES = {"hidden": 128, "heads": 2, "group": 2, "intermediate": 192}


def awq(linear, inputs):
    from awq.models._config import AwqConfig
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.quantize.quantizer import AwqQuantizer
    from awq.utils.packing_utils import dequantize_gemm

    quantiser = SimpleNamespace(group_size=64, zero_point=True, w_bit=4)
    linear.weight.data, scales, zeros = AwqQuantizer.pseudo_quantize_tensor(quantiser, linear.weight.data)
    packed = WQLinear_GEMM.from_linear(linear, 4, 64, False, scales.T.contiguous(), zeros.T.contiguous())
    unpacked = dequantize_gemm(packed.qweight, packed.qzeros, packed.scales, 4, 64).T
    return AwqConfig(q_group_size=64).to_transformers_dict(), packed.state_dict(), unpacked


def calibrated(linear, inputs, group, sym, desc_act):
    """Runs GPTQ itself, which rounds the weights in place. Gives the scales, zeros and groups."""
    from auto_gptq.quantization import GPTQ

    gptq = GPTQ(linear)
    gptq.quantizer.configure(4, perchannel=True, sym=sym)
    gptq.add_batch(inputs, None)
    with patch("torch.cuda.synchronize"):
        return gptq.fasterquant(group_size=group, actorder=desc_act)


def auto_gptq(linear, inputs, group, sym, desc_act):
    from auto_gptq.nn_modules.qlinear.qlinear_cuda import QuantLinear
    from transformers import GPTQConfig

    packed = QuantLinear(4, group, linear.in_features, linear.out_features, bias=True)
    packed.pack(linear, *calibrated(linear, inputs, group, sym, desc_act))
    unpacked = packed(torch.eye(linear.in_features, dtype=torch.float16)).T
    settings = GPTQConfig(4, group_size=group, sym=sym, desc_act=desc_act).to_dict()
    return settings, packed.state_dict(), unpacked


def gptq_model(linear, inputs, group, version):
    from gptqmodel import QuantizeConfig
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.utils import model as convert

    linear.weight.data[::5] = linear.weight.data[::5].abs()  # so that some zeros are 0
    config = QuantizeConfig(bits=4, group_size=group, sym=False, format=version, offload_to_disk=False)
    packed = TorchLinear(4, group, False, False, linear.in_features, linear.out_features)
    packed.pack_original(linear, *calibrated(linear, inputs, group, sym=False, desc_act=False))
    if version == "gptq":
        convert.convert_gptq_v2_to_v1_format_module(packed, config)
    tensors = {part: getattr(packed, part).clone() for part in ("qweight", "qzeros", "scales", "g_idx")}
    if version == "gptq":
        convert.convert_gptq_v1_to_v2_format_module(packed, 4, torch.int32)
    packed.post_init()
    return config.to_dict() | {"meta": None}, tensors, packed.dequantize_weight().T


def compressed_actorder(linear, inputs):
    """Later releases of compressed-tensors have no weight_g_idx."""
    from compressed_tensors.compressors import PackedQuantizationCompressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationConfig, QuantizationScheme
    from compressed_tensors.quantization.utils import calculate_qparams

    args = QuantizationArgs(num_bits=4, group_size=32, actorder="group")
    order = inputs.square().sum(0).argsort(descending=True)
    groups = linear.weight[:, order].unflatten(1, (-1, 32))
    scales, zeros = calculate_qparams(groups.amin(-1), groups.amax(-1), args)
    tensors = {"weight_scale": scales, "weight_g_idx": (order.argsort() // 32).int()}
    compressor = PackedQuantizationCompressor()
    tensors |= compressor.compress_weight(linear.weight, scales, args, zeros, tensors["weight_g_idx"])
    config = QuantizationConfig(
        config_groups={"group_0": QuantizationScheme(targets=["Linear"], weights=args)},
        format="pack-quantized",
        quantization_status="compressed",
        ignore=["lm_head"],
    )
    return config.model_dump(), tensors, compressor.decompress_weight(tensors, args)


def fp8(linear, inputs, block):
    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Quantize, _dequantize_fp8_weight

    config = FineGrainedFP8Config(weight_block_size=block)
    rows, columns = linear.weight.shape
    # It takes only whole blocks, and zeros change no block's scale.
    padding = (0, -columns % block[1], 0, -rows % block[0]) if block else (0, 0)
    padded = torch.nn.functional.pad(linear.weight, padding)
    made = Fp8Quantize(SimpleNamespace(quantization_config=config)).convert({"matrix.weight": padded})
    codes = made["matrix.weight"][:rows, :columns]
    scales = made["matrix.weight_scale_inv"]
    unpacked = _dequantize_fp8_weight(codes, scales, block, torch.float32).bfloat16()
    return config.to_dict(), {"weight": codes, "weight_scale_inv": scales}, unpacked


#: Each takes a Linear and its inputs, and gives a quantization_config, the tensors, and their weights.
WRITERS = {
    "awq": ("float16", awq),
    "gptq": ("float16", partial(auto_gptq, group=128, sym=True, desc_act=False)),
    "gptq_desc_act": ("float16", partial(auto_gptq, group=32, sym=False, desc_act=True)),
    "gptq_borrowing": ("float16", partial(gptq_model, group=64, version="gptq")),
    "gptq_v2": ("float16", partial(gptq_model, group=-1, version="gptq_v2")),
    "compressed_actorder": ("bfloat16", compressed_actorder),
    "fp8_block": ("bfloat16", partial(fp8, block=[128, 128])),
    "fp8_tensor": ("bfloat16", partial(fp8, block=None)),
}


def inputs_of_matrices(model):
    """Gives what each of a layer's matrices is multiplied by, on seeded tokens."""
    theirs = InTransformers(model, "cpu", "float32")
    seen = {}

    def keep(name, module, arguments):
        seen[name] = arguments[0][0]

    for name, module in theirs.model.named_modules():
        if name.endswith("_proj"):
            module.register_forward_pre_hook(partial(keep, name))
    theirs(ids(model, 512))
    return seen


def write(model, dtype, quantise, folder):
    theirs = InTransformers(model, "cpu", dtype).model
    tensors = theirs.state_dict()
    del tensors["lm_head.weight"]
    expected = {}
    for module, inputs in inputs_of_matrices(model).items():
        settings, parts, unpacked = quantise(theirs.get_submodule(module), inputs)
        assert unpacked.dtype == getattr(torch, dtype)
        del tensors[f"{module}.weight"]
        tensors |= {f"{module}.{part}": values.contiguous() for part, values in parts.items()}
        expected[f"{module.removeprefix('model.')}.weight"] = digest(unpacked.view(torch.int16).numpy())
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    config = config_json(model.config) | {"quantization_config": settings}
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    (folder / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")


def main():
    # Their __init__ files import every model, some of which transformers no longer has.
    for package in ("awq", "awq.models", "auto_gptq"):
        sys.modules[package] = importlib.util.module_from_spec(importlib.util.find_spec(package))
    smollm2 = load_checkpoint(SMOLLM2)
    for name, (dtype, quantise) in WRITERS.items():
        write(cut(smollm2, dtype, **SIZES), dtype, quantise, FOLDER / name)


if __name__ == "__main__":
    main()
