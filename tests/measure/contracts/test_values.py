"""Each family of test values has the property that its name promises."""

import numpy as np
import pytest

from labkit.errors import UsageError
from labkit.measure.contracts.values import Values

FLOATS = {
    "ordinary": lambda x: np.isfinite(x).all() and x.min() < 0 < x.max(),
    "wide range": lambda x: (
        np.isfinite(x * x).all() and np.ptp(np.frexp(x)[1]) > np.finfo(x.dtype).maxexp / 3
    ),
    "negative": lambda x: (x < 0).all(),
    "zeros": lambda x: not x.any() and 0 < np.signbit(x).mean() < 1,
    "few distinct": lambda x: 1 < len(np.unique(x)) < 10,
    "all equal": lambda x: len(np.unique(x)) == 1,
    "NaN": lambda x: np.isnan(x[-1, -1]) and np.isnan(x).mean() < 0.05,
    "+inf": lambda x: np.isposinf(x[-1, -1]) and np.isinf(x).mean() < 0.05,
    "-inf": lambda x: np.isneginf(x[-1, -1]) and np.isinf(x).mean() < 0.05,
    "all -inf": lambda x: np.isneginf(x).all(),
    "subnormal": lambda x: (abs(x) <= np.finfo(x.dtype).smallest_normal).all() and (x != 0).mean() > 0.9,
    "last bits": lambda x: len(np.unique(x)) > 10 and np.ptp(x) <= np.sqrt(np.finfo(x.dtype).eps),
}
INTEGERS = {
    "ordinary": lambda x: int(x.max()) - int(x.min()) > 0.9 * 2 ** (8 * x.itemsize),
    "wide range": lambda x: (x.min(), x.max()) == (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max),
    "negative": lambda x: (x.view(f"i{x.itemsize}") < 0).all(),
    "zeros": lambda x: not x.any(),
    "few distinct": FLOATS["few distinct"],
    "all equal": FLOATS["all equal"],
}


def draw(family, dtype, shape=(7, 59), seed=0):
    values = Values(family, np.random.default_rng(seed))(shape, dtype)
    assert (values.shape, values.dtype) == (shape, dtype)
    return values


@pytest.mark.parametrize("family", FLOATS)
def test_float_families(family):
    for dtype in (np.float16, np.float32, np.float64):
        assert FLOATS[family](draw(family, dtype)), dtype


@pytest.mark.parametrize("family", INTEGERS)
def test_integer_families(family):
    for dtype in (np.int8, np.int32, np.uint32, np.uint64):
        assert INTEGERS[family](draw(family, dtype)), dtype


def test_a_seed_repeats_its_values():
    first, again, other = (draw("ordinary", np.float32, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_a_family_counts_as_exercised_only_once_its_values_were_drawn():
    values = Values("NaN", np.random.default_rng(0))
    values(5, np.int32)
    values((0, 3), np.float32)
    assert not values.exercised
    assert np.isnan(values(1, np.float32)).all() and values.exercised


def test_other_types_are_refused():
    with pytest.raises(UsageError, match="complex64"):
        draw("ordinary", np.complex64)
