"""The proved parts of a constrained decoder, made to be lifted."""

from labkit.decode.decoder import Decoder, SecondEngine
from labkit.decode.grammar.grammar import Grammar, UnenforcedKeyword, load_grammar
from labkit.decode.grammar.tools import Tools, load_tools
from labkit.decode.grammar.trie import DEAD_END, FINISHED, Trie
from labkit.decode.model.checkpoint import Checkpoint, load_checkpoint
from labkit.decode.model.files import WeightsUnavailable
from labkit.decode.request.stream import Reply
from labkit.decode.sampler.sampler import Sampler

__all__ = [
    "DEAD_END",
    "FINISHED",
    "Checkpoint",
    "Decoder",
    "Grammar",
    "Reply",
    "Sampler",
    "SecondEngine",
    "Tools",
    "Trie",
    "UnenforcedKeyword",
    "WeightsUnavailable",
    "load_checkpoint",
    "load_grammar",
    "load_tools",
]
