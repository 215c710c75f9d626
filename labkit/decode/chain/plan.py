"""How a model is cut into blocks for a card: the sizes that kernels/model.cuh takes. Needs no driver."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from labkit.decode.model.config import Config
from labkit.decode.model.spec import MAX_LLAMA_HEAD
from labkit.errors import Unsupported

THREADS, WIDTH = 256, 16  # of a block; the most tokens in a pass
_TILE, _PAGE = 16, 32


def rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


class Matrix(NamedTuple):
    """As `Product` reads it: a block takes `tiles` tiles of 16 rows."""

    rows: int
    columns: int
    tiles: int

    @classmethod
    def spread(cls, rows: int, columns: int, multiprocessors: int) -> "Matrix":
        """Up to a block an SM while that keeps blocks small, and otherwise waves of small ones.

        Kernels overlap, so an SM may get two blocks of one. Were they large, all would wait for that SM.
        """
        each = -(-rows // (_TILE * multiprocessors))
        return cls(rows, columns, min(each, 4 if each > 16 else 2))

    @property
    def blocks(self) -> int:
        return -(-self.rows // (_TILE * self.tiles))

    @property
    def nbytes(self) -> int:
        return 2 * _TILE * self.tiles * self.blocks * self.columns


def slot_pieces(shared_bytes: int) -> int:
    """KiB in each of a warp's three slots, so that two blocks fit an SM's `shared_bytes`."""
    return min(4, (shared_bytes // 2 - 2048) // (3 * 1024 * THREADS // 32))


@dataclass(frozen=True)
class Plan:
    """Sizes are padded with zeros, which add nothing to any sum."""

    config: Config
    multiprocessors: int

    def __post_init__(self) -> None:
        if (size := self.config.head_size) > MAX_LLAMA_HEAD:
            raise Unsupported(
                "The chain engine, which sampling and grammars need, takes heads of up to "
                f"{MAX_LLAMA_HEAD} dimensions, not {size}."
            )

    @property
    def hidden(self) -> int:
        return rounded_up(self.config.hidden, 64)

    @property
    def inner(self) -> int:
        return rounded_up(self.config.intermediate, 32)

    @property
    def head(self) -> int:
        return rounded_up(self.config.head_size, 32)

    @property
    def terms(self) -> int:
        """16-bit numbers in an activation. Pythia's attention scores are too large for one."""
        return 2 if self.config.neox else 1

    @property
    def splits(self) -> int:
        return min(max(self.multiprocessors // self.config.kv_heads, 1), 32)

    @cached_property
    def matrices(self) -> dict[str, Matrix]:
        """By the name of the kernel that reads each."""
        c = self.config
        shapes = {
            "qkv": ((c.heads + 2 * c.kv_heads) * self.head, self.hidden),
            "out": (self.hidden, c.heads * self.head),
            "up": (self.inner * (1 if c.neox else 2), self.hidden),
            "down": (self.hidden, self.inner),
            "head": (c.vocabulary, self.hidden),
        }
        matrices = {name: Matrix.spread(*shape, self.multiprocessors) for name, shape in shapes.items()}
        if c.head_norm:  # which needs a whole head in one block
            matrices["qkv"] = Matrix(*shapes["qkv"], self.head // _TILE)
        return matrices

    @property
    def weight_bytes(self) -> int:
        *layer, head = (matrix.nbytes for matrix in self.matrices.values())
        return self.config.layers * sum(layer) + head * (1 if self.config.tied else 2)

    def cache_bytes(self, context: int) -> int:
        c = self.config
        return c.layers * c.kv_heads * rounded_up(context, _PAGE) * 2 * self.head * 2 * self.terms

    def defines(self) -> dict[str, int | float]:
        c, tiles = self.config, {name: matrix.tiles for name, matrix in self.matrices.items()}
        return {
            **{"HIDDEN": self.hidden, "INNER": self.inner, "HEAD": self.head, "VOCABULARY": c.vocabulary},
            **{"TRUE_HIDDEN": c.hidden, "TRUE_HEAD": c.head_size, "KV_HEADS": c.kv_heads, "GROUP": c.group},
            **{"QKV_TILES": tiles["qkv"], "HIDDEN_TILES": tiles["out"]},
            **{"UP_TILES": tiles["up"], "HEAD_TILES": tiles["head"]},
            **{"SPLITS": self.splits, "TERMS": self.terms},
            **{"EPSILON": c.epsilon, "NEOX": c.neox, "HEAD_NORM": c.head_norm},
        }
