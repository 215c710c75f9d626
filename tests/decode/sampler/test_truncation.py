"""The NumPy account of top-k and top-p, against transformers."""

import numpy as np
import pytest

from labkit.decode.sampler.reference import truncated
from labkit.decode.sampler.settings import Sampling
from labkit.errors import UsageError


@pytest.mark.parametrize(
    ("top_k", "top_p"), [(None, 1.0), (1, 1.0), (7, 1.0), (None, 0.6), (20, 0.9), (5, 1e-6)]
)
def test_the_probabilities_are_those_of_transformers(transformers, top_k, top_p):
    import torch

    row = np.random.default_rng(0).normal(0, 2, 300)
    scores = transformers.TopKLogitsWarper(top_k or 300)(None, torch.from_numpy(row)[None] / 0.8)
    expected = transformers.TopPLogitsWarper(top_p)(None, scores).softmax(-1)[0].numpy()
    np.testing.assert_allclose(truncated(row, 0.8, top_k, top_p), expected, rtol=1e-9)


@pytest.mark.parametrize(
    "bad",
    [
        {"temperature": -1},
        {"temperature": 10**400},
        {"temperature": "1"},
        {"top_k": -1},
        {"top_k": 2.5},
        {"top_p": 0},
        {"top_p": 90},
    ],
)
def test_a_bad_setting_is_named(bad):
    with pytest.raises(UsageError, match=next(iter(bad))):
        Sampling.checked(100, **{"temperature": 1, "top_k": None, "top_p": 1, "seed": 0} | bad)
