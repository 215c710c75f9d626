"""Two engines for a GPT-NeoX model that fits L2. They do the same arithmetic and differ in hand-offs."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from labkit.decode.model.checkpoint import Checkpoint
from labkit.decode.request import STATUS_WORD, Engine, Loop, Mailbox, Running, looping
from labkit.decode.request.mailbox import Priority
from labkit.decode.sampler.sampler import MAX_BLOCKS
from labkit.decode.tiny.layout import Layout, pack
from labkit.errors import Unsupported
from labkit.gpu import DeviceArray, Gpu, Launch, Source, cu
from labkit.gpu.card import attribute
from labkit.gpu.defines import published, with_defines
from labkit.gpu.graphs import launch_config, launch_with, set_attribute
from labkit.gpu.launch import Module

KERNELS = Path(__file__).parent / "kernels"
THREADS, MAX_CLUSTER = 256, 16


def _upload(gpu: Gpu, checkpoint: Checkpoint) -> DeviceArray:
    return gpu.array(pack(checkpoint))


class Memory(Mailbox):
    """What both engines need. Decoders of one checkpoint share its weights."""

    def __init__(
        self, gpu: Gpu, checkpoint: Checkpoint, context: int, kernels: Path = KERNELS, priority: Priority = 0
    ) -> None:
        # The rotations come last in the weights, so a shorter context reads the same bytes.
        self.layout = Layout(replace(checkpoint.config, positions=context))
        self._kernels = kernels
        super().__init__(gpu, context, priority)
        self.weights = gpu.once(_upload, checkpoint)
        self.cache = gpu.empty(self.layout.cache_shape, np.float32)

    def load(self, filename: str) -> Module:
        return self.gpu.load(with_defines(Source.read(self._kernels / filename), self.layout.defines()))

    def begin(self, kernels: Module, cleared: DeviceArray) -> Launch:
        return kernels["begin"].bind(1, THREADS, self.from_host, self.posted, cleared, cleared.nbytes // 16)


class Stages:
    """The launches of kernels/staged.cu: `begin` once, and then `step()` for each position."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._kernels = memory.load("staged.cu")
        work_bytes, reduction_bytes = published(memory.gpu, self._kernels)
        self._work = memory.gpu.empty(work_bytes, np.uint8)
        self.begin = memory.begin(self._kernels, self._work[:reduction_bytes])

    def step(self, loop: Any = 0) -> list[Launch]:
        """With the handle of a WHILE node, the last kernel also writes that loop's predicate."""
        memory = self._memory
        config = self._memory.layout.config
        inputs = memory.weights, memory.cache, memory.posted, self._work
        layer = partial(self._kernels["layer"].bind, memory.layout.parts, THREADS, *inputs)
        layers = [layer(index, memory.cancel) for index in range(config.layers)]

        blocks = min(MAX_BLOCKS, attribute("MULTIPROCESSOR_COUNT"), math.ceil(config.vocabulary / 128))
        arguments = blocks, THREADS, memory.weights, memory.posted, self._work, memory.outbox
        if int(loop):
            return [*layers, self._kernels["choose_in_loop"].bind(*arguments, loop)]
        return [*layers, self._kernels["choose"].bind(*arguments)]


def staged(
    memory: Memory,
    *,
    loop: Loop = "tail",
    steps_per_pass: int = 4,
    programmatic: bool = True,
    window: bool = False,
) -> Engine:
    """Puts a loop around guarded steps. Before sm_90 its edges are ordinary ones.

    `window` marks the weights as persisting in L2, which takes effect while the caller holds a set-aside.
    """
    stages = Stages(memory)
    run = looping(
        memory,
        loop,
        stages.begin,
        lambda handle: stages.step(handle) * steps_per_pass,
        Running(memory.posted[STATUS_WORD:], while_zero=True),
        programmatic=programmatic,
        persisting=memory.weights if window else None,
    )
    return Engine(memory, run, "staged")


def resident(memory: Memory) -> Engine:
    """Makes one cooperative launch in clusters, for a whole request."""
    begin, whole = resident_launches(memory)

    def enqueue() -> None:
        begin()
        launch_with(whole, cooperative=True, cluster=memory.layout.parts)

    return Engine(memory, memory.launcher(memory.gpu.capture(enqueue)), "resident")


def resident_launches(memory: Memory) -> tuple[Launch, Launch]:
    """Binds kernels/resident.cu. Raises Unsupported, with the reason, if it cannot run here."""
    gpu = memory.gpu
    layout = memory.layout
    c = memory.layout.config
    room = attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
    _need(bool(attribute("CLUSTER_LAUNCH")), "thread-block clusters, from compute capability 9.0")
    _need(layout.parts <= MAX_CLUSTER, f"a cluster of {layout.parts} blocks, and {MAX_CLUSTER} is the most")
    too_large = f"more shared memory for this model than the {room:,} bytes that a block can have"
    _need(c.layers * layout.part_bytes <= room, too_large)

    kernels = memory.load("resident.cu")
    decode = kernels["decode"]
    shared, rows_each, most_scorers, post_bytes = published(gpu, kernels)
    _need(shared + decode.attribute("SHARED_SIZE_BYTES") <= room, too_large)
    set_attribute(decode.function, "MAX_DYNAMIC_SHARED_SIZE_BYTES", shared)
    set_attribute(decode.function, "NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)

    post = gpu.empty(post_bytes, np.uint8)
    arguments = (memory.weights, memory.cache, memory.posted, post, memory.outbox, memory.cancel)
    one = decode.bind(layout.parts, THREADS, *arguments, shared=shared)
    largest = cu.cuOccupancyMaxPotentialClusterSize(decode.function, launch_config(one))
    _need(layout.parts <= largest, f"a cluster of {layout.parts} blocks, and this card allows {largest}")
    at_once = cu.cuOccupancyMaxActiveClusters(decode.function, launch_config(one, cluster=layout.parts))
    blocks = layout.parts * min(at_once, 1 + (most_scorers + 1) // layout.parts)
    scorers = max(blocks - layout.parts - 1, 0)
    wanted = math.ceil(c.vocabulary / rows_each)
    _need(
        scorers >= wanted, f"{wanted} more blocks at once for the output head, and this card runs {scorers}"
    )

    return memory.begin(kernels, post), decode.bind(blocks, THREADS, *arguments, shared=shared)


def _need(condition: bool, what: str) -> None:
    if not condition:
        raise Unsupported(f"The resident engine needs {what}.")
