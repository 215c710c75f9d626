"""The staged and resident engines, for a GPT-NeoX model that fits L2. Both are greedy."""

from labkit.decode.tiny.engines import KERNELS, Memory, Stages, resident, resident_launches, staged
from labkit.decode.tiny.selection import suits_tiny_engines, tiny_engine

__all__ = [
    "KERNELS",
    "Memory",
    "Stages",
    "resident",
    "resident_launches",
    "staged",
    "suits_tiny_engines",
    "tiny_engine",
]
