"""The choice of tokens: the kernels that take a request in, and turn each pass's logits into the next pass.

Launch a choice's `begin` once, and then its `one_pass()` until the request ends. With the handle of a
WHILE node, the last kernel of a pass also ends that loop.
"""

import ctypes
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from labkit.decode.engine.cache import Cache
from labkit.decode.engine.forward import Forward, use_all_shared_memory
from labkit.decode.engine.plan import WIDTH, Plan
from labkit.decode.engine.table import NextPass
from labkit.decode.request import Mailbox
from labkit.decode.sampler.sampler import MAX_BLOCKS
from labkit.decode.weights import THREADS
from labkit.gpu import Launch, Source, set_attribute
from labkit.gpu.defines import published, with_defines
from labkit.gpu.launch import Module


class Options(ctypes.Structure):
    """`Options`, in kernels/pass.cuh."""

    _fields_ = (
        ("seed", ctypes.c_uint64),
        ("temperature", ctypes.c_float),
        ("top_p", ctypes.c_float),
        ("top_k", ctypes.c_uint32),
        ("width", ctypes.c_uint32),
        ("grammar", ctypes.c_uint64),
        ("skip", ctypes.c_uint32),
        ("draft", ctypes.c_uint32),
        ("side_branches", ctypes.c_uint32),
        ("allowed_rows", ctypes.c_uint32),
    )


class Parts(NamedTuple):
    """What a choice reads and writes."""

    plan: Plan
    mailbox: Mailbox
    next_pass: NextPass
    cache: Cache
    forward: Forward

    def load(self, path: Path) -> Module:
        return self.mailbox.gpu.load(with_defines(Source.read(path), {"WIDTH": WIDTH}))

    def bind_choose(self, kernels: Module, *own: Any, loop: Any) -> Launch:
        """Binds the kernel `choose`. `own` are the arguments that only one of the two takes."""
        mailbox = self.mailbox
        vocabulary = self.plan.config.vocabulary
        blocks = min(MAX_BLOCKS, self.plan.multiprocessors, -(-vocabulary // (4 * THREADS)))
        inputs = self.next_pass.table, mailbox.posted, self.forward.logits, vocabulary
        with_host = mailbox.outbox, mailbox.cancel, self.cache.length_word
        return kernels["choose"].bind(blocks, THREADS, *inputs, *own, *with_host, loop)


class Sampled:
    """One new token a pass, from all the vocabulary or under a trie: kernels/sampling.cu."""

    def __init__(self, parts: Parts, kernels: Path) -> None:
        self._parts = parts
        self._kernels = parts.load(kernels / "sampling.cu")
        use_all_shared_memory(self._kernels["choose"].function)
        mailbox = parts.mailbox
        [reduction_bytes] = published(mailbox.gpu, self._kernels)
        self._reduction = mailbox.gpu.zeros(reduction_bytes, np.uint8)
        taken_in = mailbox.from_host, mailbox.posted, parts.next_pass.table
        self.begin = self._kernels["begin"].bind(1, THREADS, *taken_in)

    def one_pass(self, loop: Any = 0) -> list[Launch]:
        choose = self._parts.bind_choose(self._kernels, self._reduction, loop=loop)
        return [*self._parts.forward.launches(), choose]


class Constrained:
    """Tokens under a grammar, with guesses in each pass: kernels/constrained.cu."""

    def __init__(self, parts: Parts, kernels: Path) -> None:
        self._parts = parts
        self._kernels = parts.load(kernels / "constrained.cu")
        use_all_shared_memory(self._kernels["make_masks"].function)
        # Drafts gain more from a large L1 than they lose by waiting for an SM to drain.
        set_attribute(self._kernels["choose"].function, "PREFERRED_SHARED_MEMORY_CARVEOUT", 25)
        mailbox = parts.mailbox
        gpu = parts.mailbox.gpu
        self._mask_blocks = -(-parts.plan.config.vocabulary // THREADS)
        #: A bit a token: what each scored row of the latest pass allowed, and then what any did.
        self.masks = gpu.zeros((WIDTH + 1, self._mask_blocks * THREADS // 32), np.uint32)
        [state_bytes] = published(gpu, self._kernels)
        self._state = gpu.zeros(state_bytes, np.uint8)
        self._passes = gpu.mapped(1, np.uint32)
        taken_in = mailbox.from_host, mailbox.posted, parts.next_pass.table
        self.begin = self._kernels["begin"].bind(
            1, THREADS, *taken_in, self._state, mailbox.outbox, self._passes
        )

    @property
    def passes(self) -> int:
        """Counts the passes that the latest request took."""
        return int(self._passes.host[0])

    def one_pass(self, loop: Any = 0) -> list[Launch]:
        parts = self._parts
        masks = self.masks
        blocks = self._mask_blocks + 1  # the last holds the output head back
        make_masks = self._kernels["make_masks"].bind(
            blocks, THREADS, parts.next_pass.table, parts.mailbox.posted, self._state, masks
        )
        choose = parts.bind_choose(self._kernels, self._state, masks, masks.shape[1], self._passes, loop=loop)
        return [*parts.forward.launches(make_masks, allowed=masks[WIDTH]), choose]
