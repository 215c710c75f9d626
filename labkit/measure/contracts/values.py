"""The inputs that the contracts feed to a kernel, by family."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import DTypeLike, NDArray

from labkit.errors import UsageError

#: For `Subject.waived`, where a kernel has no floating-point input.
INTEGER_WAIVERS = dict.fromkeys(("nonfinite", "subnormals", "precision"), "integers only")

_Draw = Callable[[Generator, int, Any], NDArray[Any]]  # the last argument is the type's finfo or iinfo


def _sprinkled(special: float) -> _Draw:
    """Draws with a few `special` values, so that some sums stay clean, and one last, where tails go wrong."""

    def draw(rng: Generator, n: int, _: Any) -> NDArray[Any]:
        values = rng.standard_normal(n)
        values[[*rng.integers(0, n, min(n // 8, 3)), n - 1]] = special
        return values

    return draw


def _wide(rng: Generator, n: int, info: Any) -> NDArray[Any]:
    reach = info.maxexp // 4  # products of two, and sums of those, stay finite
    return rng.standard_normal(n) * 2.0 ** rng.integers(-reach, reach, n)


_FLOATS: dict[str, _Draw] = {
    "ordinary": lambda rng, n, _: rng.standard_normal(n),
    "wide range": _wide,
    "negative": lambda rng, n, _: -1 - 50 * rng.random(n),
    "zeros": lambda rng, n, _: rng.choice([-0.0, 0.0], n),
    "few distinct": lambda rng, n, _: rng.integers(-2, 3, n),
    "all equal": lambda rng, n, _: np.full(n, 3.0),
    "NaN": _sprinkled(np.nan),
    "+inf": _sprinkled(np.inf),
    "-inf": _sprinkled(-np.inf),
    "all -inf": lambda rng, n, _: np.full(n, -np.inf),
    "subnormal": lambda rng, n, info: rng.uniform(-1, 1, n) * float(info.smallest_normal),
    # Neighbours in the last bits: a narrower type merges them, and a narrower accumulator drops them.
    "last bits": lambda rng, n, info: 1 + rng.integers(0, 2 ** (info.nmant // 2), n) * float(info.eps),
}
_INTEGERS: dict[str, _Draw] = {
    "ordinary": lambda rng, n, info: rng.integers(info.min, info.max, n, info.dtype, endpoint=True),
    "wide range": lambda rng, n, info: rng.choice(np.array([info.min, 0, 1, info.max], info.dtype), n),
    "negative": lambda rng, n, info: ~rng.integers(0, 50, n, info.dtype),
    "zeros": lambda rng, n, _: np.zeros(n),
    "few distinct": lambda rng, n, _: rng.integers(0, 3, n),
    "all equal": lambda rng, n, _: np.full(n, 3),
}


class Values:
    """`values(shape, dtype)` draws from the family under test; `values.rng` is for everything else."""

    def __init__(self, family: str, rng: Generator) -> None:
        self.family, self.rng = family, rng
        self.exercised = False  # whether anything was drawn from the family
        self.count = 0
        self.float_bytes: list[int] = []

    def __call__(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
        kind: Any = np.dtype(dtype)
        if kind.kind not in "fiu":
            raise UsageError(f"Test values are floats or integers, not {kind}.")
        draws, info = (_FLOATS, np.finfo(kind)) if kind.kind == "f" else (_INTEGERS, np.iinfo(kind))
        if not (size := int(np.prod(shape))):
            return np.empty(shape, kind)
        self.count += size
        if kind.kind == "f":
            self.float_bytes.append(kind.itemsize)
        self.exercised |= self.family in draws
        return draws.get(self.family, draws["ordinary"])(self.rng, size, info).astype(kind).reshape(shape)
