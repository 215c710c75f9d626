"""Constrained sampling in one launch."""

from labkit.decode.sampler.reference import argmax, gumbel, unpack
from labkit.decode.sampler.sampler import MAX_BLOCKS, REDUCTION_BYTES, Sampler

__all__ = ["MAX_BLOCKS", "REDUCTION_BYTES", "Sampler", "argmax", "gumbel", "unpack"]
