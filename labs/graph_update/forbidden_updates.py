"""Pairs of graphs that differ in one thing, to offer to `cuGraphExecUpdate`. None is ever launched."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver

from graph_update.workload import Work, append
from labkit.gpu import Gpu, Source, cu, launch_with


class Pair(NamedTuple):
    """Builds the graphs of one forbidden change.

    `graph(amount, False)` is the original, and with another amount the control. True adds the change.
    """

    change: str
    graph: Callable[[int, bool], Any]
    flags: int = 0
    control: Callable[[int], Any] | None = None  # where even the original cannot be updated


def pairs(work: Work, launcher: Source, conditional: Callable[..., Any]) -> dict[str, Pair]:
    """Lists the forbidden changes, by id. `conditional` adds a conditional node to a graph."""
    gpu = work.gpu
    words = gpu.zeros((8, 64), np.uint32)
    pinned = gpu.mapped(64, np.uint32)
    tail = gpu.load(launcher)["finish_tail"].bind(1, 32, words, 0, 0, words)

    def line(amount: int, count: int = 1) -> Any:
        return work.line(work.step(amount), count)[0]

    def edges(amount: int, changed: bool) -> Any:
        graph = gpu.graph()
        step = work.step(amount).node()
        first, second = append(graph, [step, step])
        append(graph, [step], after=[first if changed else second])
        return graph

    def attributed(name: str, amount: int, value: int) -> Any:
        graph, (node,) = work.line(work.step(amount), 1)
        setting = cu.CUkernelNodeAttrValue()
        if name == "PRIORITY":
            setting.priority = value
        else:
            setting.deviceUpdatableKernelNode.deviceUpdatable = value
        attribute = getattr(cu.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}")
        cu.cuGraphKernelNodeSetAttribute(node, attribute, setting)
        return graph

    def copy(amount: int, changed: bool) -> Any:
        if changed:
            return gpu.capture(lambda: cu.cuMemcpyHtoDAsync(words.pointer, pinned.pointer, 16, gpu.stream))
        return gpu.capture(lambda: cu.cuMemcpyDtoDAsync(words.pointer, words[amount].pointer, 16, gpu.stream))

    def memset(value: int, rows: int) -> Any:
        return gpu.capture(lambda: cu.cuMemsetD2D32Async(words.pointer, 256, value, 16, rows, gpu.stream))

    def switch(amount: int, changed: bool) -> Any:
        graph = gpu.graph()
        _, bodies = conditional(graph, "SWITCH", 3 if changed else 2)
        for body in bodies:
            append(body, [work.step(amount).node()])
        return graph

    def swapped(amount: int, changed: bool) -> Any:
        if changed:
            return work.line(tail, 1)[0]
        # The control swaps the kernel too, for an ordinary one.
        return work.line(work.step(work.arguments if amount > 1 else amount), 1)[0]

    def foreign(amount: int, changed: bool) -> Any:
        return _in_another_context(gpu, work, amount) if changed else line(amount)

    return {
        "node_added": Pair("adds a node", lambda n, changed: line(n, 3 if changed else 2)),
        "edge_moved": Pair("moves an edge", edges),
        "type_changed": Pair(
            "makes a kernel a memset", lambda n, changed: memset(n, 1) if changed else line(n)
        ),
        "context_changed": Pair("takes a kernel from another context", foreign),
        "cooperative": Pair(
            "makes a kernel cooperative",
            lambda n, changed: gpu.capture(lambda: launch_with(work.step(n), cooperative=changed)),
        ),
        "priority": Pair(
            "changes a priority, under the node-priority flag",
            lambda n, changed: attributed("PRIORITY", n, -1 if changed else 0),
            cu.CUgraphInstantiate_flags.CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY,
        ),
        "launcher": Pair("brings in a kernel that launches graphs", swapped),
        "device_updatable": Pair(
            "changes only an argument, of a node that the device may update",
            lambda n, _: attributed("DEVICE_UPDATABLE_KERNEL_NODE", n, 1),
            control=line,
        ),
        "memory_type": Pair("makes a copy read the host's memory", copy),
        "memset_rows": Pair(
            "adds a row to a two-dimensional memset", lambda n, changed: memset(n, 5 if changed else 4)
        ),
        "bodies": Pair("adds a body to a SWITCH node", switch),
    }


def _in_another_context(gpu: Gpu, work: Work, amount: int) -> Any:
    """Builds a graph of one step whose function belongs to a new context."""
    handle = cu.cuLibraryGetKernel(work.kernels.library, b"step")
    gpu.own(cu.cuCtxCreate(None, 0, cu.cuCtxGetDevice()), driver.cuCtxDestroy)
    try:
        function = cu.cuKernelGetFunction(handle)
        params = work.step(amount).node()
        params.kernel.func = function
        graph = gpu.graph()
        append(graph, [params])
    finally:
        cu.cuCtxPopCurrent()
    return graph
