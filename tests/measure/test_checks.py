"""`mismatch` against NumPy's own comparisons."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from labkit.errors import WrongResult
from labkit.measure.checks import Within, expect_equal, mismatch

awkward = arrays(np.float32, 2, elements=st.sampled_from([0.0, -0.0, 1.0, 1.5, np.nan, np.inf, -np.inf]))


@settings(derandomize=True, deadline=None, max_examples=200)
@given(awkward, awkward)
def test_it_agrees_with_numpy_on_awkward_values(got, expected):
    same_signs = (np.signbit(got) == np.signbit(expected))[expected == 0].all()
    assert (not mismatch(got, expected)) == (np.array_equal(got, expected, equal_nan=True) and same_signs)
    close = np.allclose(got, expected, rtol=0, atol=0.5, equal_nan=True)
    assert (not mismatch(got, Within(expected.astype(float), 0.5))) == close


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_no_bound_lets_a_nonfinite_value_pass(bad):
    assert mismatch([bad], Within(np.array([1.0]), np.inf))
    assert mismatch([1.0], Within(np.array([bad]), np.inf))


def test_each_element_has_its_own_bound():
    reference = Within(np.array([1.0, 1.0]), np.array([0.5, 0.1]))
    assert not mismatch([1.25, 1.0], reference)
    assert "at [1]" in mismatch([1.0, 1.25], reference)


def test_the_nearest_float_is_exact_and_its_neighbour_is_not():
    third = np.float32([1 / 3])
    assert not mismatch(third, [1 / 3])
    assert mismatch(np.nextafter(third, 1), [1 / 3])


def test_integers_are_neither_rounded_nor_wrapped():
    assert mismatch(np.int32([1]), [1.5])
    assert mismatch(np.uint8([0]), [256])
    assert mismatch(np.int64([2**60]), [2**60 + 1])


def test_shapes_do_not_broadcast():
    assert mismatch(np.zeros((3, 1)), np.zeros(3)) == "shape (3, 1), expected (3,)"


def test_the_error_counts_the_wrong_elements_and_shows_the_first():
    with pytest.raises(WrongResult, match=r"argmax .*2 of 4 wrong; at \[0, 1\] got 9, expected 2"):
        expect_equal([[1, 9], [3, 9]], [[1, 2], [3, 4]], "argmax")
