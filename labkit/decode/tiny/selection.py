"""When a model is tiny, and which of the two engines then serves it."""

from contextlib import ExitStack

from labkit.decode.model.config import Config
from labkit.decode.model.spec import MAX_HEAD_DIM
from labkit.decode.request import Engine, Loop
from labkit.decode.tiny.engines import Memory, resident, staged
from labkit.decode.tiny.layout import Layout
from labkit.errors import Unsupported, UsageError
from labkit.gpu.card import attribute
from labkit.gpu.l2 import set_aside

_ALWAYS_TINY = 32 * 2**20


def suits_tiny_engines(config: Config) -> bool:
    """Tells whether they win. They have a fifth of the chain's hand-offs, which pays with few weights."""
    if config.head_dim > MAX_HEAD_DIM:  # which the chain cannot take
        return True
    try:
        return Layout(config).streamed_bytes <= max(attribute("L2_CACHE_SIZE"), _ALWAYS_TINY)
    except UsageError:
        return False


def tiny_engine(memory: Memory, wanted: str, loop: Loop, l2_window: bool) -> Engine:
    """Builds the "resident" or the "staged" engine. For "auto" it is the first if the card can run it."""
    if l2_window:
        held = memory.gpu.own(ExitStack(), ExitStack.close)
        held.enter_context(set_aside(memory.weights.nbytes))
    elif wanted != "staged":
        try:
            return resident(memory)
        except Unsupported:
            if wanted == "resident":
                raise
    return staged(memory, loop=loop, window=l2_window)
