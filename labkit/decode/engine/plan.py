"""How a model is cut into blocks for a card: the sizes that kernels/model.cuh takes. Needs no driver."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from labkit.decode.model.config import Config
from labkit.decode.model.spec import MAX_HEAD_DIM
from labkit.decode.weights import BITS_16, TILE_ROWS, Format, Matrix, slot_bytes
from labkit.errors import Unsupported

KERNELS = Path(__file__).parent / "kernels"
#: The most tokens in a pass.
WIDTH = 16
PAGE_POSITIONS = 32
_MOST_SPLITS = 32
_JOB_QUERIES = 32  # of a block of attention
_T = TypeVar("_T")


def rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


@dataclass(frozen=True)
class Plan:
    """Sizes are padded with zeros, which add nothing to any sum."""

    config: Config
    multiprocessors: int
    shared_bytes: int  # of an SM
    #: For each layer, those of qkv, out, up and down. Empty means 16 bits, which the head always has.
    formats: tuple[tuple[Format, ...], ...] = ()

    def __post_init__(self) -> None:
        if self.config.head_dim > MAX_HEAD_DIM:
            raise Unsupported(
                "The chain engine, which sampling and grammars need, takes heads of up to "
                f"{MAX_HEAD_DIM} dimensions, not {self.config.head_dim}."
            )

    @property
    def hidden(self) -> int:
        return rounded_up(self.config.hidden, 64)

    @property
    def intermediate(self) -> int:
        return rounded_up(self.config.intermediate, 32)

    @property
    def head_dim(self) -> int:
        padded = rounded_up(self.config.head_dim, 32)
        if self.config.family.head_norm and padded == 96:  # a job of the prompt pass must hold whole heads
            return 128
        return padded

    @property
    def has_prompt_pass(self) -> bool:
        """Tells whether kernels/prompt.cu has this family's traits."""
        family = self.config.family
        return family.gated_mlp and family.terms == 1 and not (family.layer_norm or family.parallel_residual)

    @property
    def splits(self) -> int:
        """Gives the most splits of one head's keys."""
        # A wide pass of a large group has more blocks yet, but a narrow one should keep half the SMs.
        blocks_a_split = 2 if WIDTH * self.config.group > _JOB_QUERIES else 1
        return min(max(self.multiprocessors // (self.config.kv_heads * blocks_a_split), 1), _MOST_SPLITS)

    @property
    def widest(self) -> int:
        """Gives the most columns that a matrix has."""
        return max(self.hidden, self.intermediate, self.config.heads * self.head_dim)

    def formats_of(self, layer: int) -> tuple[Format, ...]:
        return self.formats[layer] if self.formats else (BITS_16,) * 4

    def for_each_layer(self, make: Callable[[int], _T]) -> list[_T]:
        """Gives `make(layer)` for each layer, and calls it once for all those of the same formats."""
        made: dict[tuple[Format, ...], _T] = {}
        layers = range(self.config.layers)
        for layer in layers:
            if self.formats_of(layer) not in made:
                made[self.formats_of(layer)] = make(layer)
        return [made[self.formats_of(layer)] for layer in layers]

    def matrices(self, layer: int = 0) -> dict[str, Matrix]:
        """Gives a layer's matrices and the output head, by the name of the kernel that reads each."""
        config = self.config
        sizes = {
            "qkv": ((config.heads + 2 * config.kv_heads) * self.head_dim, self.hidden),
            "out": (self.hidden, config.heads * self.head_dim),
            "up": (self.intermediate * len(config.family.modules.up), self.hidden),
            "down": (self.hidden, self.intermediate),
            "lm_head": (config.vocabulary, self.hidden),
        }
        formats = zip(sizes, [*self.formats_of(layer), BITS_16], strict=True)
        matrices = {
            name: Matrix.spread(*sizes[name], self.multiprocessors, format) for name, format in formats
        }
        if config.family.head_norm:  # which needs a whole head in one block
            matrices["qkv"] = matrices["qkv"]._replace(tiles=self.head_dim // TILE_ROWS)
        return matrices

    @cached_property
    def pass_bytes(self) -> int:
        """Counts the bytes of weights that a pass reads."""
        lm_head = self.matrices()["lm_head"].nbytes
        layers = map(self.matrices, range(self.config.layers))
        return lm_head + sum(
            each.nbytes for layer in layers for name, each in layer.items() if name != "lm_head"
        )

    @property
    def weight_bytes(self) -> int:
        embedding = 0 if self.config.tied else self.matrices()["lm_head"].nbytes
        return self.pass_bytes + embedding

    def cache_bytes(self, context: int) -> int:
        config = self.config
        keys = config.layers * config.kv_heads * rounded_up(context, PAGE_POSITIONS) * self.head_dim
        key_and_value_bytes = 2 * 2 * config.family.terms
        return keys * key_and_value_bytes

    def defines(self, layer: int = 0) -> dict[str, int | float | str]:
        config = self.config
        family = self.config.family
        multipliers = config.multipliers
        defines: dict[str, int | float | str] = {
            "WIDTH": WIDTH,
            "HIDDEN": self.hidden,
            "INTERMEDIATE": self.intermediate,
            "HEAD_DIM": self.head_dim,
            "TRUE_HIDDEN": config.hidden,
            "TRUE_HEAD_DIM": config.head_dim,
            "KV_HEADS": config.kv_heads,
            "GROUP": config.group,
            "VOCABULARY": config.vocabulary,
            "EPSILON": config.epsilon,
            "EMBEDDING_MULTIPLIER": float(multipliers.embedding),
            "SCORE_MULTIPLIER": float(
                config.head_dim**-0.5 if multipliers.scores is None else multipliers.scores
            ),
            "RESIDUAL_MULTIPLIER": float(multipliers.residual),
            "SPLITS": self.splits,
            "SM_SHARED_BYTES": self.shared_bytes,
            "SLOT_BYTES": slot_bytes(self.shared_bytes),
            "TERMS": family.terms,
            "LAYER_NORM": family.layer_norm,
            "HEAD_NORM": family.head_norm,
            "PARALLEL_RESIDUAL": family.parallel_residual,
            "GATED_MLP": family.gated_mlp,
        }
        for name, matrix in self.matrices(layer).items():
            defines[f"{name.upper()}_TILES"] = matrix.tiles
            defines[f"{name.upper()}_FORMAT"] = matrix.format.struct
        return defines
