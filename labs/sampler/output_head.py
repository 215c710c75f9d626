"""An output head of random weights, and its logits in float64."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.rows import inputs_at, on_card
from labkit.decode import Trie
from labkit.gpu import DeviceArray, Gpu, Launch
from labkit.measure import Subject, Values, Within, expect_equal


def _logits(weights: NDArray[np.uint16], hidden: NDArray[Any]) -> Within:
    """Computes the logits of bfloat16 `weights` in float64, with a bound on float32's error."""
    products = (weights.astype(np.uint32) << 16).view(np.float32).astype(float) * hidden.astype(float)
    roundings = 10 + len(hidden) // 256  # the longest chain of float32 operations behind one logit
    return Within(products.sum(1), roundings * 2.0**-24 * np.abs(products).sum(1) + len(hidden) * 2.0**-149)


def head_subject(kernel: str, head: Callable[..., Launch]) -> Subject:
    """Describes one of the two head kernels to the contracts. `head` binds its launch."""

    def inputs(values: Values, shape: tuple[int, int, int]) -> dict[str, Any]:
        size, width, allowed = shape
        bits = values.rng.standard_normal((size, width), np.float32).view(np.uint32)
        weights = (bits >> 16).astype(np.uint16)
        return {"weights": weights, "hidden": values(width), "allowed": allowed}

    def reference(weights: NDArray[np.uint16], hidden: NDArray[Any], allowed: int) -> dict[str, Within]:
        return {"logits": _logits(weights[:allowed], hidden)}

    def run(gpu: Gpu, weights: DeviceArray, hidden: DeviceArray, allowed: int) -> dict[str, DeviceArray]:
        trie = Trie.build([[token] for token in range(allowed)], [len(weights) - 1], len(weights))
        words = gpu.array(trie.words())
        rest = (allowed,) if kernel == "full_head" else (words, gpu.zeros(1, np.int32))
        logits = gpu.empty(allowed, np.float32)
        head(gpu, kernel, allowed + 16, weights, hidden, logits, *rest)()
        return {"logits": logits}

    return Subject(kernel, inputs, reference, run, [(2, 8, 1), (301, 264, 299), (67, 1024, 37)])


class Head:
    """Holds bfloat16 weights, a hidden state, and one row at the trie's root."""

    def __init__(self, gpu: Gpu, trie: Trie, width: int, seed: int) -> None:
        rng = np.random.default_rng(seed)
        # Random signs and significands, at magnitudes from 0.5 to 2.
        host = rng.integers(0, 2**64, (trie.vocabulary, width // 4), np.uint64).view(np.uint16)
        host &= 0x80FF
        host |= 0x3F00
        state = rng.standard_normal(width, np.float32)
        self._children = trie.allowed(0)
        self._expected = _logits(host[self._children], state)
        self.rows = on_card(inputs_at(trie, [0], lambda shape: np.zeros(shape, np.float32)), gpu)
        self.arrays = gpu.array(host), gpu.array(state), self.rows.logits

    def wipe(self) -> None:
        self.rows.logits.fill_bytes(0xFF)

    def check(self) -> None:
        expect_equal(self.rows.logits.get()[0, self._children], self._expected, "The head")
        expect_equal(self.rows.tokens.get(), [self._children[self._expected.value.argmax()]], "The token")
