"""The KV cache: each layer's keys and values on the card, and which text they belong to."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.decode.engine.plan import PAGE_POSITIONS, Plan
from labkit.gpu import CudaError, Gpu
from labkit.gpu.growing import GrowingRows


class Cache:
    """It holds one text: the latest prompt, and its reply as far as that was read.

    It takes memory as the texts get longer, or all of it `at_once`, and keeps that as long as `gpu`.
    """

    def __init__(self, gpu: Gpu, plan: Plan, context: int, at_once: bool = False) -> None:
        layers = plan.config.layers
        page_bytes = plan.cache_bytes(PAGE_POSITIONS) // layers
        self._layers = GrowingRows(gpu, layers, _pages(context), page_bytes, at_once)
        #: For each layer, an array of `Pages`, as in kernels/model.cuh. Only `room` positions have memory.
        self.pages = self._layers.array
        self.pages_a_layer = self._layers.stride
        #: Where each pass's last kernel writes `length`.
        self.length_word = gpu.mapped(1, np.uint32)
        self._text = np.zeros(context, np.int64)
        self._prompt_length = 0

    @property
    def length(self) -> int:
        """Counts the positions that it holds."""
        return int(self.length_word.host[0])

    @property
    def room(self) -> int:
        """Counts the positions that it has memory for."""
        return self._layers.length * PAGE_POSITIONS

    @property
    def reply_length(self) -> int:
        """Counts the tokens of the latest reply that it holds. Only the outbox says which they are."""
        return max(self.length - self._prompt_length, 0)

    def make_room(self, positions: int) -> None:
        try:
            self._layers.grow(_pages(positions))
        except CudaError as error:
            error.add_note(
                f"The cache has room for {self.room:,} tokens, and could not grow to {positions:,}: "
                "shorten the prompt or lower max_tokens."
            )
            raise

    def forget(self, keep: int = 0) -> None:
        """Drops all but the first `keep` positions."""
        self.length_word.host[0] = min(self.length, keep)

    def cut_to(self, prompt: NDArray[Any], cached_reply: NDArray[Any], most: int) -> int:
        """Keeps the positions that begin `prompt` too, up to `most`, and counts them."""
        self._text[self._prompt_length :][: len(cached_reply)] = cached_reply
        comparable = min(self.length, most)
        differing = np.flatnonzero(self._text[:comparable] != prompt[:comparable])
        kept = int(differing[0]) if len(differing) else comparable

        self.length_word.host[0] = kept
        self._text[kept : len(prompt)] = prompt[kept:]
        self._prompt_length = len(prompt)
        return kept


def _pages(positions: int) -> int:
    return -(-positions // PAGE_POSITIONS)
