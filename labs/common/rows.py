"""A batch of logits on the card with its masks and its trie, and the launches that sample from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labkit.decode import Trie
from labkit.decode.sampler import MAX_BLOCKS, REDUCTION_BYTES, argmax, unpack
from labkit.gpu import DeviceArray, Gpu, Launch, Source, cu
from labkit.gpu.card import attribute

Inputs = dict[str, Any]  # those of `Rows`, on the host


@dataclass
class Rows:
    """All arms share these buffers, so none gains from where its memory lies."""

    gpu: Gpu
    logits: DeviceArray
    masks: DeviceArray
    words: DeviceArray  # the trie
    nodes: DeviceArray
    vocabulary: int
    widest: int

    def __post_init__(self) -> None:
        gpu = self.gpu
        batch = len(self.logits)
        self.tokens = gpu.empty(batch, np.int32)
        self.next = gpu.empty(batch, np.int32)
        self.reductions = gpu.zeros((batch, REDUCTION_BYTES), np.uint8)
        filling = max(1, 8 * attribute("MULTIPROCESSOR_COUNT") // batch)
        self.grid = (min(-(-self.vocabulary // 1024), MAX_BLOCKS, filling), batch)
        self.scratch = gpu.empty(self.logits.shape, np.float32)  # for the arm that overwrites its logits
        cu.cuMemcpyDtoDAsync(self.scratch.pointer, self.logits.pointer, self.logits.nbytes, gpu.stream)

    def dense(
        self, source: Source, kernel: str, logits: DeviceArray | None = None, out: DeviceArray | None = None
    ) -> Launch:
        arguments = logits or self.logits, self.vocabulary, self.masks, self.reductions, out or self.tokens
        return self.gpu.load(source)[kernel].bind(self.grid, 256, *arguments)

    def masking(self, source: Source) -> Launch:
        kernel = self.gpu.load(source)["apply_mask"]
        return kernel.bind(self.grid, 256, self.scratch, self.vocabulary, self.masks)

    def listed(self, source: Source, kernel: str) -> Launch:
        threads = min(1024, -(-self.widest // 32) * 32)
        arguments = self.words, self.logits, self.logits.shape[1], self.nodes, self.next, self.tokens
        return self.gpu.load(source)[kernel].bind(len(self.nodes), threads, *arguments)


def inputs_at(trie: Trie, nodes: ArrayLike, draw: Callable[[tuple[int, int]], NDArray[Any]]) -> Inputs:
    """Makes a row for each of `nodes`, with logits from `draw`."""
    nodes = np.asarray(nodes, np.int32)
    return {
        "logits": draw((len(nodes), -(-trie.vocabulary // 4) * 4)),
        "masks": np.stack([trie.bitmask(node) for node in nodes]),
        "words": trie.words(),
        "nodes": nodes,
        "vocabulary": trie.vocabulary,
        "widest": trie.max_children,
    }


def random_inputs(trie: Trie, nodes: ArrayLike, seed: int) -> Inputs:
    rng = np.random.default_rng(seed)
    return inputs_at(trie, nodes, lambda shape: rng.standard_normal(shape, np.float32))


def on_card(inputs: Inputs, gpu: Gpu) -> Rows:
    given: Inputs = {k: gpu.array(v) if isinstance(v, np.ndarray) else v for k, v in inputs.items()}
    return Rows(gpu, **given)


def best_tokens(inputs: Inputs, masked: bool, noise: ArrayLike = 0) -> NDArray[np.int32]:
    """Computes in NumPy the token that each row must give."""
    size = inputs["vocabulary"]
    return argmax(inputs["logits"][:, :size] + noise, unpack(inputs["masks"], size) if masked else True)


def launch_all(launches: Sequence[Callable[[], object]]) -> None:
    for launch in launches:
        launch()
