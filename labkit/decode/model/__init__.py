"""Models: their configs, their weights, what a token of each costs, and their NumPy references."""

from labkit.decode.model import cost, llama, neox
from labkit.decode.model.config import Config, embeddings, tensor_shapes
from labkit.decode.model.config_json import config_json
from labkit.decode.model.families import NEOX
from labkit.decode.model.files import whole_in_cache
from labkit.decode.model.narrowing import in_fp8, with_narrow_layers
from labkit.decode.model.rotary import angles
from labkit.decode.model.shapes import SHAPES, seeded, seeded_narrow

__all__ = [
    "NEOX",
    "SHAPES",
    "Config",
    "angles",
    "config_json",
    "cost",
    "embeddings",
    "in_fp8",
    "llama",
    "neox",
    "seeded",
    "seeded_narrow",
    "tensor_shapes",
    "whole_in_cache",
    "with_narrow_layers",
]
