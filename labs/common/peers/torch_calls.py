"""Getting arrays into PyTorch, and keeping it quiet. It is imported only when one of these is called."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.errors import UsageError


def as_tensor(values: NDArray[Any], device: str) -> Any:
    """Copies 16-bit weights to `device`. They go as bits, because PyTorch does not know NumPy's bfloat16."""
    import torch

    bits = torch.from_numpy(np.array(values.view(np.int16), order="C"))
    return bits.view(getattr(torch, values.dtype.name)).to(device)


def token_ids(model: Any, tokens: Sequence[int]) -> Any:
    import torch

    # On a card, a bad id is an assertion that ends the process's use of CUDA.
    if not len(tokens) or min(tokens) < 0 or max(tokens) >= model.config.vocab_size:
        raise UsageError(f"Give at least one token, all within 0 to {model.config.vocab_size - 1}.")
    return torch.from_numpy(np.array([tokens], np.int64)).to(model.device)


@contextmanager
def quiet() -> Iterator[None]:
    """Silences warnings and progress bars, which would end up in a published notebook."""
    with warnings.catch_warnings(action="ignore"):
        from transformers.utils import logging

        bars = logging.is_progress_bar_enabled()
        logging.disable_progress_bar()
        try:
            yield
        finally:
            if bars:
                logging.enable_progress_bar()
