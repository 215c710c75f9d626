"""Which engine serves a model on this card."""

from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from labkit.decode import engine, tiny
from labkit.decode.model.checkpoint import Checkpoint
from labkit.decode.model.config import Config
from labkit.decode.model.families import NEOX
from labkit.decode.request import Engine, Loop
from labkit.decode.request.mailbox import Priority
from labkit.errors import UsageError
from labkit.gpu import Gpu
from labkit.gpu.source import compile_ahead

_NAMES = ("auto", "chain", "resident", "staged")
_LONGEST_USUAL_CONTEXT = 16384


def usual_context(config: Config) -> int:
    """Gives the default context. The Llama family's own is often longer than any that was checked."""
    return config.positions if config.model_type == NEOX else min(config.positions, _LONGEST_USUAL_CONTEXT)


@dataclass(frozen=True)
class Builder:
    """Builds engines for one checkpoint, with the settings that all of them take."""

    gpu: Gpu
    checkpoint: Checkpoint
    context: int
    priority: Priority
    loop: Loop
    exact_reuse: bool

    def __post_init__(self) -> None:
        if self.loop not in get_args(Loop):
            raise UsageError(f"The loop is tail or while, not {self.loop!r}.")

    def build(self, wanted: str, l2_window: bool = False, kernels: Path | None = None) -> Engine:
        if wanted not in _NAMES:
            raise UsageError(f"The engine is auto, chain, resident or staged, not {wanted!r}.")
        if l2_window and wanted not in ("auto", "staged"):
            raise UsageError("l2_window is for the staged engine, whose weights can stay in L2.")
        model = self.gpu, self.checkpoint, self.context
        if wanted in ("resident", "staged") or l2_window or (wanted == "auto" and self._is_tiny(kernels)):
            memory = tiny.Memory(*model, kernels or tiny.KERNELS, self.priority)
            return tiny.tiny_engine(memory, wanted, self.loop, l2_window)
        return self._chain(kernels or engine.KERNELS)

    def _chain(self, kernels: Path) -> Engine:
        chunked = not self.exact_reuse and self.context > engine.FEWEST_TOKENS
        compile_ahead(
            engine.Sources(self.gpu, self.checkpoint, kernels).all(chunked), int(self.gpu.device.arch)
        )
        chain = engine.Chain(self.gpu, self.checkpoint, self.context, kernels, self.priority)
        chain.chunked &= chunked
        if chain.chunked:
            _ = chain.prompt_pass  # built now, so that no request waits for it
        return engine.chain_engine(chain, loop=self.loop)

    def _is_tiny(self, kernels: Path | None) -> bool:
        config = self.checkpoint.config
        # Edited kernels for GPT-NeoX are taken to be the tiny engines'.
        return config.model_type == NEOX and (kernels is not None or tiny.suits_tiny_engines(config))
