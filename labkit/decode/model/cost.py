"""What a token of a model must cost, and what it should cost on the chain engine."""

from dataclasses import dataclass

from labkit.decode.model.config import Config

_UNSPLIT = 512  # positions that one block attends to: RUN pages, in chain/kernels/attention.cuh


def head_bytes(config: Config) -> int:
    return 2 * config.vocabulary * config.hidden


def weight_bytes(config: Config) -> int:
    """Those that a pass reads. Of an embedding that is not also the head, it reads one row."""
    return 2 * config.parameters - (0 if config.tied else head_bytes(config))


def bytes_per_token(config: Config, context: int) -> int:
    """The weights, and the keys and values of `context` tokens at 16 bits."""
    return weight_bytes(config) + 4 * config.layers * config.kv_heads * config.head_size * context


def resident_bytes(config: Config, context: int) -> int:
    """What the card must hold."""
    return bytes_per_token(config, context) - weight_bytes(config) + 2 * config.parameters


def kernels_a_pass(config: Config) -> int:
    return 5 * config.layers + 3


def floor_us(config: Config, context: int, gb_s: float) -> float:
    return bytes_per_token(config, context) / gb_s / 1000


@dataclass(frozen=True)
class Constants:
    """A card's. The llama lab fits them, as rows of these names."""

    read_bandwidth: float  # GB/s
    kernel_cost: float  # µs that each kernel adds to the floor
    split_cost: float  # µs more for each layer, once several blocks share a head's keys

    def predicted_us(self, config: Config, context: int) -> float:
        joints = kernels_a_pass(config) * self.kernel_cost
        splits = config.layers * self.split_cost if context > _UNSPLIT else 0
        return floor_us(config, context, self.read_bandwidth) + joints + splits
