"""The proved parts of a constrained decoder, made to be lifted."""

from labkit.decode.checkpoint import Checkpoint, WeightsUnavailable, load_checkpoint
from labkit.decode.decoder import Decoder, Reply
from labkit.decode.sampler import Sampler
from labkit.decode.tools import Tools, load_tools
from labkit.decode.trie import DEAD_END, FINISHED, Trie

__all__ = [
    "DEAD_END",
    "FINISHED",
    "Checkpoint",
    "Decoder",
    "Reply",
    "Sampler",
    "Tools",
    "Trie",
    "WeightsUnavailable",
    "load_checkpoint",
    "load_tools",
]
