"""The tensors of a checkpoint's safetensors files, checked against its config."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_dtypes import bfloat16
from numpy.typing import NDArray

from labkit.decode.inputs.quoting import shown
from labkit.decode.model.config import embeddings, tensor_shapes
from labkit.decode.model.spec import ModelSpec
from labkit.errors import UsageError

_NEOX_ATTENTION_BIASES = ("attention.query_key_value.bias", "attention.dense.bias")


class StoredTensors(Mapping[str, NDArray[Any]]):
    """Names and shapes are checked at once. Values are read on each use, so 8B need not fit the host."""

    def __init__(self, paths: list[Path], spec: ModelSpec, model: str) -> None:
        config, self._model, self._shapes = spec.config, model, tensor_shapes(spec.config)
        self._stored: dict[str, tuple[Any, str]] = {}
        pair = embeddings(config)[0], "embed_out.weight" if config.neox else "lm_head.weight"
        for file in map(_open, paths):
            for key in file.keys():  # noqa: SIM118 (not a dict)
                name = key.removeprefix("gpt_neox." if config.neox else "model.")
                name = pair[1] if name == "lm_head.weight" else name
                if name in self._stored:
                    raise UsageError(f"{model}: the tensor {shown(name)} is stored twice.")
                self._stored[name] = file, key
        if spec.tied:  # either name may be the one that was kept
            for name, twin in (pair, pair[::-1]):
                if twin in self._stored:
                    self._stored.setdefault(name, self._stored[twin])
        self._zeros = () if spec.attention_bias else _NEOX_ATTENTION_BIASES
        types = {name: self._stored_type(name) for name in self if not name.endswith(self._zeros)}
        matrices = {kind for name, kind in types.items() if len(self._shapes[name]) == 2}
        self._dtype = np.dtype(np.float16 if config.neox or matrices == {"F16"} else bfloat16)

    def __iter__(self) -> Iterator[str]:
        return iter(self._shapes)

    def __len__(self) -> int:
        return len(self._shapes)

    def __contains__(self, name: object) -> bool:
        return name in self._shapes

    def __getitem__(self, name: str) -> NDArray[Any]:
        shape = self._shapes[name]
        if name.endswith(self._zeros):
            return np.zeros(shape, self._dtype)
        file, key = self._stored[name]
        values = file.get_tensor(key)
        with np.errstate(over="ignore", invalid="ignore"):
            rounded = values.astype(self._dtype, copy=False)
        # As bits, because isfinite takes seconds for each billion.
        if (rounded.view(np.uint16) & 0x7FFF).max() >= np.array(np.inf, self._dtype).view(np.uint16):
            fault = f"too large for {self._dtype}" if np.isfinite(values).all() else "that are not finite"
            raise UsageError(f"{self._model}: the tensor {name} has values {fault}.")
        return rounded

    def _stored_type(self, name: str) -> str:
        subject, shape = f"{self._model}: the tensor {name}", self._shapes[name]
        if name not in self._stored:
            raise UsageError(f"{subject}, which config.json calls for, is missing.")
        file, key = self._stored[name]
        header = file.get_slice(key)
        if (dtype := header.get_dtype()) not in ("F16", "BF16", "F32", "F64"):
            raise UsageError(f"{subject} is {dtype}. Quantised weights are not supported.")
        if (found := tuple(header.get_shape())) != shape:
            raise UsageError(f"{subject} has the shape {found}, where config.json calls for {shape}.")
        return dtype


def _open(path: Path) -> Any:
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
