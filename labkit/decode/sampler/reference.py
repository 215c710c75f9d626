"""What the sampler must compute, in plain NumPy and float64."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def unpack(masks: NDArray[Any], vocabulary: int) -> NDArray[np.bool_]:
    """int32 bitmasks as one truth value a token."""
    return np.unpackbits(masks.view(np.uint8), axis=-1, count=vocabulary, bitorder="little") > 0


def argmax(scores: NDArray[Any], allowed: ArrayLike = True) -> NDArray[np.int32]:
    """The lowest best allowed token of each row, or -1. NaN and minus infinity are never chosen."""
    kept = np.where(np.logical_and(allowed, scores > -np.inf), scores, -np.inf)
    return np.where(kept.max(-1) > -np.inf, kept.argmax(-1), -1).astype(np.int32)


def truncated(
    scores: NDArray[Any], temperature: float, top_k: int | None = None, top_p: float = 1.0
) -> NDArray[np.float64]:
    """One row's exact probabilities: the best `top_k`, and of those the fewest that reach `top_p`."""
    scores = np.where(scores > -np.inf, scores, -np.inf).astype(np.float64)
    best = np.argsort(-scores, kind="stable")[: top_k or None]
    mass = np.exp((scores[best] - scores[best[0]]) / temperature)
    mass[np.cumsum(mass) - mass >= top_p * mass.sum()] = 0
    probabilities = np.zeros(len(scores))
    probabilities[best] = mass / mass.sum()
    return probabilities


def gumbel(seed: int, rows: int, step: int, vocabulary: int, epoch: int = 0) -> NDArray[np.float64]:
    """The noise that one step adds to each row's logits, before it is scaled by the temperature."""
    quad, row = np.meshgrid(np.arange(-(-vocabulary // 4)), np.arange(rows))
    bits = np.stack(philox((quad, step, row, epoch), seed), axis=-1).reshape(rows, -1)[:, :vocabulary]
    return -np.log(-np.log1p(-np.minimum((bits + 0.5) / 2**32, 1 - 2**-24)))


def philox(counter: tuple[ArrayLike, ...], seed: int) -> list[NDArray[np.uint64]]:
    """Philox4x32-10, on 32-bit words held in uint64."""
    words: list[Any] = [np.asarray(word, np.uint64) for word in counter]
    a, b, c, d = words
    low = seed % 2**32
    high = seed >> 32
    for _ in range(10):
        first = a * np.uint64(0xD2511F53)
        second = c * np.uint64(0xCD9E8D57)
        a = second >> 32 ^ b ^ low
        b = second % 2**32
        c = first >> 32 ^ d ^ high
        d = first % 2**32
        low = (low + 0x9E3779B9) % 2**32
        high = (high + 0xBB67AE85) % 2**32
    return [a, b, c, d]
