"""The config.json of a GPT-NeoX model, and the variants of that architecture that are refused."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from labkit.decode.inputs.quoting import shown
from labkit.decode.inputs.text_file import read_object
from labkit.errors import UsageError

# What transformers takes for a key that is left out: the sizes are those of GPT-NeoX-20B.
_DEFAULTS = {
    "hidden_size": 6144,
    "num_attention_heads": 64,
    "num_hidden_layers": 44,
    "intermediate_size": 24576,
    "vocab_size": 50432,
    "max_position_embeddings": 2048,
    "rotary_pct": 0.25,
    "rotary_emb_base": 10000.0,
    "layer_norm_eps": 1e-5,
    "eos_token_id": 2,
    "hidden_act": "gelu",
    "use_parallel_residual": True,
    "attention_bias": True,
    "tie_word_embeddings": False,
}
_MAX_SIZE = 2**24  # float32 cannot tell positions apart beyond this
_MAX_LAYERS = 1024


@dataclass(frozen=True)
class Config:
    hidden: int
    heads: int
    layers: int
    intermediate: int
    vocabulary: int
    positions: int
    rotary: int  # how many dimensions of each head are rotated
    rotary_base: float
    epsilon: float
    end_tokens: tuple[int, ...]

    @property
    def head_size(self) -> int:
        return self.hidden // self.heads


@dataclass(frozen=True)
class ModelSpec:
    """A config, and which of its tensors the files leave out."""

    config: Config
    attention_bias: bool
    tied: bool


def read_spec(path: Path, name: str) -> ModelSpec:
    spec = _DEFAULTS | read_object(path)
    try:
        _refuse_variants(spec)
        return ModelSpec(_config(spec), _flag(spec, "attention_bias"), _flag(spec, "tie_word_embeddings"))
    except UsageError as error:
        raise UsageError(f"{name}, config.json: {error}") from None


def with_generation_ends(config: Config, path: Path) -> Config:
    """A chat model lists its end tokens in generation_config.json, which wins as it does in transformers."""
    listed = read_object(path).get("eos_token_id") if path.is_file() else None
    try:
        return replace(config, end_tokens=_end_tokens(listed, config.vocabulary) or config.end_tokens)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _refuse_variants(spec: dict[str, Any]) -> None:
    if spec.get("model_type") != "gpt_neox":
        found = shown(spec["model_type"]) if "model_type" in spec else "missing"
        raise UsageError(f"model_type is {found}. Only 'gpt_neox' models, such as Pythia, are supported.")
    if spec.get("quantization_config"):
        raise UsageError("it has a quantization_config. Use the model's unquantised weights.")
    if not _flag(spec, "use_parallel_residual"):
        raise UsageError("use_parallel_residual is false. Only the parallel residual is supported.")
    if spec["hidden_act"] not in ("gelu", "gelu_python"):
        raise UsageError(f"hidden_act is {shown(spec['hidden_act'])}. Only the exact 'gelu' is supported.")


def _config(spec: dict[str, Any]) -> Config:
    hidden, heads = _size(spec, "hidden_size"), _size(spec, "num_attention_heads")
    if hidden % heads:
        raise UsageError(f"hidden_size {hidden} is not a multiple of num_attention_heads {heads}.")
    if spec.get("head_dim") not in (None, hidden // heads):
        raise UsageError(f"head_dim is {shown(spec['head_dim'])}, not hidden_size / num_attention_heads.")
    rotary, base = _rotary(spec, hidden // heads)
    vocabulary = _size(spec, "vocab_size")
    return Config(
        hidden=hidden,
        heads=heads,
        layers=_size(spec, "num_hidden_layers", _MAX_LAYERS),
        intermediate=_size(spec, "intermediate_size"),
        vocabulary=vocabulary,
        positions=_size(spec, "max_position_embeddings"),
        rotary=rotary,
        rotary_base=base,
        epsilon=_number(spec, "layer_norm_eps", 1e-30, 1),
        end_tokens=_end_tokens(spec["eos_token_id"], vocabulary),
    )


def _rotary(spec: dict[str, Any], head_size: int) -> tuple[int, float]:
    """transformers 5 nests these settings, and lets the nested ones win over the flat ones of version 4."""
    key = "rope_scaling" if spec.get("rope_scaling") else "rope_parameters"
    nested = spec.get(key) or {}
    if not isinstance(nested, dict):
        raise UsageError(f"{key} is {shown(nested)}, not an object.")
    if (kind := nested.get("rope_type", nested.get("type", "default"))) != "default":
        raise UsageError(f"{key} asks for {shown(kind)} rope scaling, which is not supported.")
    share_key = "partial_rotary_factor" if "partial_rotary_factor" in nested else "rotary_pct"
    base_key = "rope_theta" if "rope_theta" in nested else "rotary_emb_base"
    rotary = int(head_size * _number(spec | nested, share_key, 0, 1))
    if rotary % 2:
        raise UsageError(f"{share_key} rotates {rotary} of a head's {head_size} dimensions, an odd number.")
    return rotary, _number(spec | nested, base_key, 1, 1e30)


def _end_tokens(value: Any, vocabulary: int) -> tuple[int, ...]:
    ids = [] if value is None else value if isinstance(value, list) else [value]
    if not all(type(id) is int and 0 <= id < vocabulary for id in ids):
        raise UsageError(f"eos_token_id is {shown(value)}, but token ids run from 0 to {vocabulary - 1}.")
    return tuple(dict.fromkeys(ids))


def _size(spec: dict[str, Any], key: str, most: int = _MAX_SIZE) -> int:
    if type(spec[key]) is not int or not 1 <= spec[key] <= most:
        raise UsageError(f"{key} is {shown(spec[key])}, not a whole number from 1 to {most}.")
    return spec[key]


def _number(spec: dict[str, Any], key: str, least: float, most: float) -> float:
    if type(spec[key]) not in (int, float) or not least <= spec[key] <= most:
        raise UsageError(f"{key} is {shown(spec[key])}, not a number from {least:g} to {most:g}.")
    return float(spec[key])


def _flag(spec: dict[str, Any], key: str) -> bool:
    if not isinstance(spec[key], bool):
        raise UsageError(f"{key} is {shown(spec[key])}, not true or false.")
    return spec[key]
