"""Rotary position embeddings (rope): each pair of a head's dimensions turns at its own rate."""

import numpy as np
from numpy.typing import NDArray

from labkit.decode.model.config import Config


def frequencies(config: Config) -> NDArray[np.float32]:
    """Radians a position, for each pair. Rounded to float32 at each step, as transformers does."""
    exponents = np.arange(0, config.rotary, 2, dtype=np.float32) / np.float32(config.rotary)
    # Through float64, because the last bit of a float32 power depends on the CPU.
    plain = np.reciprocal((config.rotary_base ** exponents.astype(np.float64)).astype(np.float32))
    if not (scaling := config.rope_scaling):
        return plain
    turns = plain.astype(np.float64) * scaling.trained_positions / (2 * np.pi)
    return (
        plain * np.interp(turns, [scaling.low_turns, scaling.high_turns], [1 / scaling.factor, 1])
    ).astype(np.float32)


def angles(config: Config, positions: int) -> NDArray[np.float32]:
    """[positions, pairs]. They are float32 in transformers at any precision."""
    return np.outer(np.arange(positions, dtype=np.float32), frequencies(config))


def rotating_together(rotary: int, head: int) -> NDArray[np.int64]:
    """An order of a head's dimensions in which each rotary pair is 8 apart, where one lane gets both.

    Queries and keys are shuffled alike, so their products do not change.
    """
    pairs = np.concatenate([np.arange(rotary).reshape(2, -1), np.arange(rotary, head).reshape(2, -1)], axis=1)
    return pairs.reshape(2, -1, 8).transpose(1, 0, 2).ravel()
