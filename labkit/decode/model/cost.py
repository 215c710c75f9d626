"""What a token of a model must cost, and what it should cost on the chain engine."""

from dataclasses import dataclass

from labkit.decode.model.config import Config
from labkit.decode.weights import BITS_16

# Attention's own time grows between these contexts. Past the second, more blocks share the keys.
_SHORT, _SPLIT = 128, 384


def head_bytes(config: Config) -> int:
    return BITS_16.nbytes(config.vocabulary * config.hidden)


def stored_bytes(config: Config) -> int:
    """Counts the bytes of all the weights."""
    return BITS_16.nbytes(config.parameters)


def weight_bytes(config: Config) -> int:
    """Counts the bytes of weights that a pass reads. Of an embedding that is not the head, it reads a row."""
    return stored_bytes(config) - (0 if config.tied else head_bytes(config))


def cache_bytes(config: Config, context: int) -> int:
    """Counts the bytes of the keys and values of `context` tokens."""
    numbers = 2 * config.layers * config.kv_heads * config.head_dim * context
    return 2 * config.family.terms * numbers


def bytes_per_token(config: Config, context: int) -> int:
    """Counts what a pass reads after `context` tokens."""
    return weight_bytes(config) + cache_bytes(config, context)


def resident_bytes(config: Config, context: int) -> int:
    """Counts what the card must hold."""
    return stored_bytes(config) + cache_bytes(config, context)


def kernels_a_pass(config: Config) -> int:
    return 5 * config.layers + 3


def floor_us(config: Config, context: int, gb_s: float) -> float:
    return bytes_per_token(config, context) / gb_s / 1000


@dataclass(frozen=True)
class Constants:
    """A card's. The llama lab fits them, as rows of these names."""

    read_bandwidth: float  # GB/s
    kernel_cost: float  # µs that each kernel adds to the floor
    split_cost: float  # µs more for each layer, at a long context

    def predicted_us(self, config: Config, context: int) -> float:
        joints = kernels_a_pass(config) * self.kernel_cost
        splits = config.layers * self.split_cost * min(max(context - _SHORT, 0) / (_SPLIT - _SHORT), 1)
        return floor_us(config, context, self.read_bandwidth) + joints + splits
