"""A GPT-NeoX checkpoint in safetensors, as one complete set of float16 arrays."""

import os
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.decode.inputs.quoting import shown
from labkit.decode.model.config import Config, ModelSpec, read_spec, with_generation_ends
from labkit.decode.model.files import WeightsUnavailable, model_folder, weight_files
from labkit.errors import UsageError

__all__ = ["DEFAULT_MODEL", "Checkpoint", "Config", "WeightsUnavailable", "load_checkpoint", "tensor_shapes"]

DEFAULT_MODEL = "EleutherAI/pythia-14m"
_EMBEDDINGS = ("embed_in.weight", "embed_out.weight")
_ATTENTION_BIASES = ("attention.query_key_value.bias", "attention.dense.bias")


@dataclass(frozen=True, eq=False)
class Checkpoint:
    name: str
    config: Config
    weights: dict[str, NDArray[np.float16]] = field(repr=False)  # all of `tensor_shapes(config)`
    folder: Path | None = None  # with config.json, the weights and, if the model has one, tokenizer.json


def load_checkpoint(source: str | os.PathLike[str] = DEFAULT_MODEL) -> Checkpoint:
    """From a name on Hugging Face or a local folder. A cached model is not checked for updates."""
    folder, name = model_folder(source), os.fspath(source)
    spec = read_spec(folder / "config.json", name)
    config = with_generation_ends(spec.config, folder / "generation_config.json")
    return Checkpoint(name, config, _read_weights(weight_files(folder), spec, name), folder)


def tensor_shapes(config: Config) -> dict[str, tuple[int, ...]]:
    """Every weight's name and shape. A matrix is [outputs, inputs]."""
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
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(_EMBEDDINGS, (config.vocabulary, hidden))
    for name, shape in (modules | {"final_layer_norm": (hidden,)}).items():
        shapes[f"{name}.weight"], shapes[f"{name}.bias"] = shape, shape[:1]
    return shapes


def _read_weights(paths: list[Path], spec: ModelSpec, model: str) -> dict[str, NDArray[np.float16]]:
    with ExitStack() as stack:
        stored: dict[str, tuple[Any, str]] = {}
        for path in paths:
            file = stack.enter_context(_open(path))
            for key in file.keys():  # noqa: SIM118 (not a dict)
                name = key.removeprefix("gpt_neox.").replace("lm_head.", "embed_out.")
                if name in stored:
                    raise UsageError(f"{model}: the tensor {shown(name)} is stored twice.")
                stored[name] = file, key
        if spec.tied:  # either name may be the one that was kept
            for name, twin in (_EMBEDDINGS, _EMBEDDINGS[::-1]):
                if twin in stored:
                    stored.setdefault(name, stored[twin])

        weights = {}
        for name, shape in tensor_shapes(spec.config).items():
            if not spec.attention_bias and name.endswith(_ATTENTION_BIASES):
                weights[name] = np.zeros(shape, np.float16)
            elif name in stored:
                weights[name] = _tensor(*stored[name], shape, f"{model}: the tensor {name}")
            else:
                raise UsageError(f"{model}: the tensor {name}, which config.json calls for, is missing.")
        return weights


def _open(path: Path) -> Any:
    import ml_dtypes  # noqa: F401 (gives NumPy the bfloat16 that safetensors asks it for)
    from safetensors import SafetensorError, safe_open

    try:
        with path.open("rb") as file:
            if file.read(64).startswith(b"version https://git-lfs"):
                raise UsageError(f"{path} is a Git LFS pointer. Run `git lfs pull` in its folder.")
        return safe_open(path, framework="numpy")
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror or error}.") from None
    except SafetensorError as error:
        raise UsageError(
            f"{path} is truncated or is not safetensors ({shown(str(error), 120)}). "
            "Delete it and download it again."
        ) from None


def _tensor(file: Any, key: str, shape: tuple[int, ...], subject: str) -> NDArray[np.float16]:
    header = file.get_slice(key)
    if (dtype := header.get_dtype()) not in ("F16", "BF16", "F32", "F64"):
        raise UsageError(f"{subject} is {dtype}. Quantised weights are not supported.")
    if (found := tuple(header.get_shape())) != shape:
        raise UsageError(f"{subject} has the shape {found}, where config.json calls for {shape}.")
    values = file.get_tensor(key)
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = values.astype(np.float16, copy=False)
    if not np.isfinite(rounded).all():
        fault = "too large for float16" if np.isfinite(values).all() else "that are not finite"
        raise UsageError(f"{subject} has values {fault}.")
    return rounded
