"""The trie labs' kernels as subjects of the contracts, each with its NumPy reference."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.names import Names, made_up
from common.rows import Inputs, Rows, best_tokens, inputs_at, launch_all
from labkit.decode import DEAD_END, FINISHED, Sampler, Trie
from labkit.decode.sampler import argmax, gumbel
from labkit.gpu import DeviceArray, Gpu, Source
from labkit.measure import Subject, Values

Steps = Sequence[Callable[[], object]]
_WALKS = [(1, 131072, 400), (9, 211, 1), (5, 1001, 400)]  # batch, vocabulary, names


def _dense_inputs(values: Values, shape: tuple[int, int]) -> Inputs:
    batch, size = shape
    inputs = inputs_at(Trie.build([[0]], [size - 1], size), [0] * batch, values)
    # Bits past the vocabulary too.
    inputs["masks"] = values.rng.integers(-(2**31), 2**31, inputs["masks"].shape, np.int32)
    inputs["masks"][1:2] = 0  # a row with nothing allowed
    inputs["masks"][2:3] = -1  # and one with everything
    return inputs


def dense_subject(name: str, arm: Callable[[Rows], Steps], masked: bool) -> Subject:
    def run(gpu: Gpu, **inputs: Any) -> dict[str, DeviceArray]:
        rows = Rows(gpu, **inputs)
        steps = arm(rows)
        launch_all(steps)
        launch_all(steps)  # the second time shows that the first tidied up
        return {"tokens": rows.tokens}

    shapes = [(1, 2), (1, 131072), (2, 200_003), (5, 4099)]
    return Subject(name, _dense_inputs, lambda **inputs: {"tokens": best_tokens(inputs, masked)}, run, shapes)


def scan_subject(name: str, arm: Callable[[Rows, DeviceArray], Steps], masked: bool) -> Subject:
    def run(gpu: Gpu, **inputs: Any) -> dict[str, DeviceArray]:
        key = gpu.empty(2, np.int32)
        key.fill_bytes(0xFF)
        launch_all(arm(Rows(gpu, **inputs), key))
        return {"tokens": key[:1]}

    shapes = [(1, 2), (1, 4099)]
    return Subject(name, _dense_inputs, lambda **inputs: {"tokens": best_tokens(inputs, masked)}, run, shapes)


def noisy_tokens(
    inputs: Inputs, masked: bool, temperature: float, seed: int, step: int = 0
) -> NDArray[np.int32]:
    if not temperature:
        return best_tokens(inputs, masked)
    noise = temperature * gumbel(seed, len(inputs["logits"]), step, inputs["vocabulary"])
    return best_tokens(inputs, masked, noise)


def sampler_subject(name: str, temperature: float, masked: bool, seed: int) -> Subject:
    def run(gpu: Gpu, logits: DeviceArray, masks: DeviceArray, vocabulary: int, **_: Any) -> dict[str, Any]:
        sampler = Sampler(gpu, len(logits), vocabulary=vocabulary, temperature=temperature, seed=seed)
        return {"tokens": sampler(logits, masks if masked else None, out=gpu.empty(len(logits), np.int32))}

    def reference(**inputs: Any) -> dict[str, Any]:
        return {"tokens": noisy_tokens(inputs, masked, temperature, seed)}

    return Subject(name, _dense_inputs, reference, run, [(1, 131072), (5, 4099)])


def _walk_inputs(seed: int, values: Values, shape: tuple[int, int, int]) -> Inputs:
    batch, size, count = shape
    return {"logits": values((8, batch, size)), "names": made_up(count, size, seed)}


def _search(logits: NDArray[Any], names: Names) -> dict[str, NDArray[np.int32]]:
    """Decodes whole names by a search through the list that knows nothing of tries."""
    steps, batch, size = logits.shape
    ends = names.trie.end_tokens
    tokens = np.full((steps, batch), -1, np.int32)
    status = np.zeros(batch, np.int32)
    for row in range(batch):
        left = [[*name, end] for name in names.sequences for end in ends]
        for step in range(steps):
            allowed = np.isin(np.arange(size), [name[step] for name in left])
            token = tokens[step, row] = argmax(logits[step, row], allowed)
            left = [name for name in left if name[step] == token]
            if token < 0 or token in ends:
                status[row] = DEAD_END if token < 0 else FINISHED
                break
    return {"tokens": tokens, "status": status}


def list_subject(
    name: str, source: Source, kernel: str, fill_bank: Callable[..., object], seed: int
) -> Subject:
    def run(gpu: Gpu, logits: DeviceArray, names: Names) -> dict[str, DeviceArray]:
        steps, batch, size = logits.shape
        words = gpu.array(names.trie.words())
        fill_bank(gpu, source, words)
        nodes = gpu.zeros(batch, np.int32)
        tokens = gpu.empty((steps, batch), np.int32)
        for step in range(steps):
            arguments = words, logits[step:], size, nodes, nodes, tokens[step:]
            gpu.load(source)[kernel].bind(batch, (32, 96)[step % 2], *arguments)()
        return {"tokens": tokens, "status": nodes}

    return Subject(name, partial(_walk_inputs, seed), _search, run, _WALKS)


def trie_sampler_subject(name: str, seed: int) -> Subject:
    def run(gpu: Gpu, logits: DeviceArray, names: Names) -> dict[str, DeviceArray]:
        steps, batch, _ = logits.shape
        sampler = Sampler(gpu, batch, trie=names.trie)
        tokens = gpu.empty((steps, batch), np.int32)
        for step in range(steps):
            sampler(logits[step], out=tokens[step])
        return {"tokens": tokens, "status": sampler.state}

    return Subject(name, partial(_walk_inputs, seed), _search, run, _WALKS[::2])
