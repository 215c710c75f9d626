"""Models: their configs, their weights, what a token of each costs, and their NumPy references."""

from labkit.decode.model import cost, llama, neox
from labkit.decode.model.config import Config, embeddings
from labkit.decode.model.families import NEOX
from labkit.decode.model.files import whole_in_cache
from labkit.decode.model.rotary import angles
from labkit.decode.model.shapes import SHAPES, seeded

__all__ = [
    "NEOX",
    "SHAPES",
    "Config",
    "angles",
    "cost",
    "embeddings",
    "llama",
    "neox",
    "seeded",
    "whole_in_cache",
]
