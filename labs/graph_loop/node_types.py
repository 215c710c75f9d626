"""One graph node of each type, to offer to a WHILE body. None of them is ever launched."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from labkit.gpu import Gpu, Launch, cu


def node_makers(
    gpu: Gpu, kernel: Launch, add_loop: Callable[[Any], Any]
) -> dict[str, Callable[[Any], object]]:
    """Makes a function for each type that adds one to a graph. `add_loop` adds a WHILE and gives its body."""
    words = gpu.zeros(16, np.uint32)
    event = gpu.event()
    context = cu.cuCtxGetCurrent()
    child = gpu.capture(kernel)

    def params_of(enqueue: Callable[[], object], getter: Any) -> Any:
        nodes = cu.cuGraphGetNodes(gpu.capture(enqueue), 1)[0]
        return getter(nodes[0])

    def add_kernel(graph: Any) -> object:
        return cu.cuGraphAddNode(graph, None, None, 0, kernel.node())

    fill = params_of(lambda: words.fill_bytes(0), cu.cuGraphMemsetNodeGetParams)
    copy = params_of(
        lambda: cu.cuMemcpyDtoDAsync(words.pointer, words[8:].pointer, 4, gpu.stream),
        cu.cuGraphMemcpyNodeGetParams,
    )
    write = params_of(
        lambda: cu.cuStreamWriteValue32(gpu.stream, words.pointer, 1, 0), cu.cuGraphBatchMemOpNodeGetParams
    )
    host = cu.CUDA_HOST_NODE_PARAMS()
    host.fn = ctypes.cast(ctypes.CDLL(None).getpid, ctypes.c_void_p).value
    alloc = cu.CUDA_MEM_ALLOC_NODE_PARAMS()
    alloc.bytesize = 256
    alloc.poolProps.location.id = gpu.device.device_id
    alloc.poolProps.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    alloc.poolProps.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    return {
        "kernel": add_kernel,
        "empty": lambda g: cu.cuGraphAddEmptyNode(g, None, 0),
        "memset": lambda g: cu.cuGraphAddMemsetNode(g, None, 0, fill, context),
        "memcpy": lambda g: cu.cuGraphAddMemcpyNode(g, None, 0, copy, context),
        "child_graph": lambda g: cu.cuGraphAddChildGraphNode(g, None, 0, child),
        "conditional": lambda g: add_kernel(add_loop(g)),
        "host": lambda g: cu.cuGraphAddHostNode(g, None, 0, host),
        "event_record": lambda g: cu.cuGraphAddEventRecordNode(g, None, 0, event),
        "event_wait": lambda g: cu.cuGraphAddEventWaitNode(g, None, 0, event),
        "allocation": lambda g: cu.cuGraphAddMemAllocNode(g, None, 0, alloc),
        "memory_operation": lambda g: cu.cuGraphAddBatchMemOpNode(g, None, 0, write),
    }
