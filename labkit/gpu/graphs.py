"""Launch attributes and WHILE nodes, for code that only uses them. The labs on them write them out."""

from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from labkit.gpu.arrays import DeviceArray
from labkit.gpu.driver import cu
from labkit.gpu.launch import Launch
from labkit.gpu.scope import Gpu


def launch_config(
    launch: Launch,
    *,
    cooperative: bool = False,
    cluster: int = 0,
    programmatic: bool = False,
    persisting: DeviceArray | None = None,
    stream: Any = None,
) -> Any:
    """Builds the `CUlaunchConfig` of `launch`, with these attributes."""
    attributes = []

    def add(name: str) -> Any:
        attribute = cu.CUlaunchAttribute()
        attributes.append(attribute)
        attribute.id = getattr(cu.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}")
        return attribute.value

    if cooperative:
        add("COOPERATIVE").cooperative = 1
    if cluster:
        size = add("CLUSTER_DIMENSION").clusterDim
        size.x, size.y, size.z = cluster, 1, 1
    if programmatic:
        add("PROGRAMMATIC_STREAM_SERIALIZATION").programmaticStreamSerializationAllowed = 1
    if persisting is not None:
        policy = add("ACCESS_POLICY_WINDOW").accessPolicyWindow
        policy.base_ptr = persisting.pointer
        policy.num_bytes = persisting.nbytes
        policy.hitRatio = 1.0
        policy.hitProp = cu.CUaccessProperty.CU_ACCESS_PROPERTY_PERSISTING
        policy.missProp = cu.CUaccessProperty.CU_ACCESS_PROPERTY_STREAMING
    config = cu.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = launch.grid
    config.blockDimX, config.blockDimY, config.blockDimZ = launch.block
    config.sharedMemBytes = launch.shared
    config.hStream = launch.arguments[8] if stream is None else stream
    config.attrs, config.numAttrs = attributes, len(attributes)
    return config


def launch_with(launch: Launch, **attributes: Any) -> None:
    cu.cuLaunchKernelEx(launch_config(launch, **attributes), launch.kernel.function, launch.parameters, 0)


def set_attribute(function: Any, name: str, value: int) -> None:
    """Sets `CU_FUNC_ATTRIBUTE_<name>`."""
    cu.cuFuncSetAttribute(function, getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}"), value)


def add_loop(graph: Any, after: Any = None) -> tuple[Any, Any]:
    """Adds a WHILE node that runs until a kernel sets its handle to 0. Gives the handle and the body."""
    context = cu.cuCtxGetCurrent()
    handle = cu.cuGraphConditionalHandleCreate(graph, context, 1, cu.CU_GRAPH_COND_ASSIGN_DEFAULT)
    params = cu.CUgraphNodeParams()
    params.type = cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
    loop = params.conditional
    loop.type = cu.CUgraphConditionalNodeType.CU_GRAPH_COND_TYPE_WHILE
    loop.handle, loop.size, loop.ctx = handle, 1, context
    cu.cuGraphAddNode(graph, [after] if after else None, None, 1 if after else 0, params)
    return handle, params.conditional.phGraph_out[0]


def loop_graph(gpu: Gpu, first: Launch, body: Callable[[Any], object], priority: int = 0) -> Any:
    """Runs `first`, then repeats what `body(handle)` queues, whose nodes get `priority`."""
    graph = gpu.graph()
    handle, inside = add_loop(graph, after=cu.cuGraphAddNode(graph, None, None, 0, first.node()))
    set_priority(capture_into(inside, gpu.stream, lambda: body(handle)), priority)
    return graph


def set_priority(graph: Any, priority: int) -> int:
    """Sets the priority of the graph's own kernels, not its bodies'. Gives the flag to instantiate with."""
    if not priority:
        return 0
    value = cu.CUkernelNodeAttrValue()
    value.priority = priority
    for node in cu.cuGraphGetNodes(graph, cu.cuGraphGetNodes(graph)[1])[0]:
        if cu.cuGraphNodeGetType(node) == cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_KERNEL:
            cu.cuGraphKernelNodeSetAttribute(node, cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PRIORITY, value)
    return int(cu.CUgraphInstantiate_flags.CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY)


def capture_into(graph: Any, stream: Any, enqueue: Callable[[], object]) -> Any:
    """Adds what `enqueue` queues on `stream` to `graph`, and gives that."""
    mode = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
    cu.cuStreamBeginCaptureToGraph(stream, graph, None, None, 0, mode)
    try:
        enqueue()
    except BaseException:
        driver.cuStreamEndCapture(stream)  # unchecked, or it would hide the cause
        raise
    cu.cuStreamEndCapture(stream)
    return graph
