"""The two ways in which an engine repeats its pass on the card, with no help from the host."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from labkit.decode.request.mailbox import Mailbox, Run
from labkit.gpu import DeviceArray, Gpu, Launch, Source, cu
from labkit.gpu.graphs import launch_with, loop_graph

#: A tail launch, or a WHILE node. That one can lose the context on a card that other processes use.
Loop = Literal["tail", "while"]
_RELAUNCH = Path(__file__).parent / "kernels/relaunch.cu"


class Running(NamedTuple):
    """A word on the card that tells whether a request goes on: while it is zero, or while it is not."""

    word: DeviceArray
    while_zero: bool


def capture_pass(gpu: Gpu, launches: list[Launch], **attributes: Any) -> Any:
    """Makes a graph of `launches`. Its edges are programmatic from sm_90, unless `programmatic` is False."""
    return gpu.capture(lambda: _enqueue(gpu, launches, **attributes))


def looping(
    mailbox: Mailbox,
    loop: Loop,
    begin: Launch,
    one_pass: Callable[[Any], list[Launch]],
    running: Running,
    **attributes: Any,
) -> Run:
    """Launches `begin`, and then `one_pass(handle)` until the request ends. A tail launch's handle is 0."""
    gpu = mailbox.gpu
    if loop == "while":

        def body(handle: Any) -> None:
            _enqueue(gpu, one_pass(handle), **attributes)

        return mailbox.launcher(loop_graph(gpu, begin, body, mailbox.priority))

    relaunch = gpu.load(Source.read(_RELAUNCH))["relaunch"].bind(1, 1, *running)
    from_the_card = int(cu.CUgraphInstantiate_flags.CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH)
    start = mailbox.launcher(gpu.capture(begin))
    repeat = mailbox.launcher(capture_pass(gpu, [*one_pass(0), relaunch], **attributes), from_the_card)

    def run() -> None:
        start()
        repeat()

    return run


def _enqueue(gpu: Gpu, launches: list[Launch], programmatic: bool = True, **attributes: Any) -> None:
    programmatic = programmatic and int(gpu.device.arch) >= 90
    for launch in launches:
        launch_with(launch, programmatic=programmatic, **attributes)
