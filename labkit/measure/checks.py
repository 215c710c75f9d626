"""Comparing what a kernel wrote with its reference."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labkit.errors import WrongResult


@dataclass(frozen=True)
class Within:
    """A float64 reference for an inexact result, with the absolute error that each element may have."""

    value: NDArray[np.float64]
    bound: NDArray[np.float64] | float


def mismatch(got: ArrayLike, expected: ArrayLike | Within) -> str:
    """Says where `got` first departs from `expected`; empty if nowhere. NaN matches only NaN."""
    actual: NDArray[Any] = np.asarray(got)
    wanted = np.asarray(expected.value if isinstance(expected, Within) else expected)
    if actual.shape != wanted.shape:
        return f"shape {actual.shape}, expected {wanted.shape}"
    with np.errstate(all="ignore"):
        floating = actual.dtype.kind == "f"
        # The nearest value that the output's type can hold is as exact as it can be.
        right = actual == (wanted.astype(actual.dtype) if floating else wanted)
        if floating:
            right &= np.signbit(actual) == np.signbit(wanted)
            right |= np.isnan(actual) & np.isnan(wanted)
        if isinstance(expected, Within):
            right |= np.isfinite(wanted) & np.isfinite(actual) & (np.abs(actual - wanted) <= expected.bound)
    if right.all():
        return ""
    first = tuple(map(int, np.argwhere(~right)[0]))
    example = f"at {list(first)} got {actual[first]!s}, expected {wanted[first]!s}"
    return f"{(~right).sum()} of {right.size} wrong; {example}"


def expect_equal(got: ArrayLike, expected: ArrayLike | Within, what: str) -> None:
    if found := mismatch(got, expected):
        raise WrongResult(f"{what} disagrees with its reference, so it gets no timing: {found}.")
