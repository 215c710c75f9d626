"""The tensors of a checkpoint's safetensors files, checked against its config."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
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
#: No weights: earlier releases of transformers stored the causal mask and the rope's frequencies.
_BUFFERS = (".attention.bias", ".attention.masked_bias", "rotary_emb.inv_freq")
_TYPES = ("F16", "BF16", "F32", "F64")
_ROWS = 4096  # are compared at a time


class StoredTensors(Mapping[str, NDArray[Any]]):
    """Names and shapes are checked at once. Values are read on each use, so 8B need not fit the host."""

    def __init__(self, paths: list[Path], spec: ModelSpec, model: str) -> None:
        config, self._model = spec.config, model
        self._stored: dict[str, tuple[Any, str]] = {}
        embedding, head = embeddings(replace(config, tied=False))
        for file in map(_open, paths):
            for key in file.keys():  # noqa: SIM118 (not a dict)
                name = key.removeprefix(config.family.modules.prefix)
                name = head if name == "lm_head.weight" else name
                if name in self._stored:
                    raise UsageError(f"{model}: the tensor {shown(name)} is stored twice.")
                self._stored[name] = file, key
        if config.tied and {embedding, head} <= self._stored.keys() and not self._are_equal(embedding, head):
            config = replace(config, tied=False)  # a head that was trained wins, as in transformers
        elif spec.tied:  # either name may be the one that was kept
            for name, twin in ((embedding, head), (head, embedding)):
                if twin in self._stored:
                    self._stored.setdefault(name, self._stored[twin])
        #: The config that these tensors belong to.
        self.config = config
        self._shapes = tensor_shapes(config)
        self._zeros = () if spec.attention_bias else _NEOX_ATTENTION_BIASES
        types = {name: self._stored_type(name) for name in self if not name.endswith(self._zeros)}
        self._refuse_unused({*types, head})
        matrices = {kind for name, kind in types.items() if len(self._shapes[name]) == 2}
        self._dtype = np.dtype(np.float16 if config.family.float16_only or matrices == {"F16"} else bfloat16)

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

    def _are_equal(self, first: str, second: str) -> bool:
        one, other = (file.get_slice(key) for file, key in (self._stored[first], self._stored[second]))
        shape = one.get_shape()
        if len(shape) != 2 or shape != other.get_shape():
            return False
        if one.get_dtype() not in _TYPES or other.get_dtype() not in _TYPES:
            return False
        runs = (slice(row, min(row + _ROWS, shape[0])) for row in range(0, shape[0], _ROWS))
        return all(
            np.array_equal(one[rows].astype(np.float32), other[rows].astype(np.float32)) for rows in runs
        )

    def _refuse_unused(self, used: set[str]) -> None:
        unused = [
            key for name, (_, key) in self._stored.items() if name not in used and not name.endswith(_BUFFERS)
        ]
        if unused:
            some = ", ".join(map(shown, unused[:3]))
            more = f" and {len(unused) - 3:,} more" if unused[3:] else ""
            raise UsageError(
                f"{self._model}: config.json has no place for the stored {some}{more}, and leaving a tensor "
                "out would make it another model. Mend config.json, or remove the tensor."
            )

    def _stored_type(self, name: str) -> str:
        subject = f"{self._model}: the tensor {name}"
        shape = self._shapes[name]
        if name not in self._stored:
            raise UsageError(f"{subject}, which config.json calls for, is missing.")
        file, key = self._stored[name]
        header = file.get_slice(key)
        if (dtype := header.get_dtype()) not in _TYPES:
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
