"""How a prompt is cut into chunks, and each chunk into jobs. Needs no driver."""

import ctypes
from dataclasses import dataclass, field
from functools import cached_property

from labkit.decode.engine.plan import Plan, rounded_up
from labkit.decode.weights import SLAB_TOKENS, Tiler

#: The most tokens in a chunk. It bounds the working memory, and how long a cancel waits.
CHUNK_TOKENS = 2048
#: Fewer tokens than this are read sooner by ordinary passes.
FEWEST_TOKENS = 32
_JOB_QUERIES = 128
_STEP_KEYS = 128  # or fewer
_JOB_STEPS = 3  # what starting and joining a job of attention costs, in steps
_MOST_KEY_SPLITS = 32
_PARTIAL_BYTES_AN_SM = 128 * 1024  # the sums of one whole job


class Chunk(ctypes.Structure):
    """`Chunk`, in kernels/chunk.cuh. Each product has a `Tiling`."""

    _fields_ = (
        ("cached", ctypes.c_uint32),
        ("count", ctypes.c_uint32),
        ("key_splits", ctypes.c_uint32),
        *((name, ctypes.c_uint32 * 2) for name in ("qkv", "out", "up", "down")),
    )


def attention_jobs(plan: Plan, tokens: int) -> int:
    """Counts a chunk's jobs of attention, for each split of the keys."""
    return plan.config.kv_heads * -(-tokens * plan.config.group // _JOB_QUERIES)


@dataclass(frozen=True)
class Chunker:
    plan: Plan
    tiler: Tiler
    context: int
    _tilings: dict[int, list[tuple[int, int]]] = field(default_factory=dict, compare=False)

    @cached_property
    def capacity(self) -> int:
        """Gives the tokens that the working memory holds."""
        return min(CHUNK_TOKENS, rounded_up(self.context, SLAB_TOKENS))

    @property
    def most_chunks(self) -> int:
        return -(-self.context // self.capacity)

    @cached_property
    def partial_bytes(self) -> int:
        """Gives the room for the sums of split jobs. Attention and the products take turns in it."""
        unsplit = 4 * self.capacity * self.plan.hidden
        a_job_an_sm = self.tiler.blocks * _PARTIAL_BYTES_AN_SM
        return max(unsplit, min(a_job_an_sm, self.plan.weight_bytes // 32))

    def chunks(self, start: int, end: int) -> list[Chunk]:
        """Cuts up the positions from `start` to `end`, and leaves out a tail that is too short to pay."""
        firsts = range(start, end - FEWEST_TOKENS + 1, self.capacity)
        return [self._chunk(first, min(end - first, self.capacity)) for first in firsts]

    def _chunk(self, cached: int, count: int) -> Chunk:
        tokens = rounded_up(count, 32)
        if tokens not in self._tilings:
            self._tilings[tokens] = self._products(tokens)
        return Chunk(cached, count, self._key_splits(cached, count), *self._tilings[tokens])

    def _products(self, tokens: int) -> list[tuple[int, int]]:
        """Tiles each product. Only those that a norm follows may be split, since it adds their sums up."""
        room = self.partial_bytes // (4 * tokens * self.plan.hidden)
        matrices = self.plan.matrices(self.plan.config.layers // 2)  # any layer takes any tiling
        most_splits = {"qkv": 1, "out": room, "up": 1, "down": room}
        return [self.tiler.choose(matrices[name], tokens, most) for name, most in most_splits.items()]

    def _key_splits(self, cached: int, count: int) -> int:
        """Shares out the keys where few queries would leave SMs idle. Each split gets a step or more."""
        config = self.plan.config
        jobs = attention_jobs(self.plan, count)
        steps = (cached + count / 2) / _STEP_KEYS
        room = self.partial_bytes // (count * config.heads * (4 * self.plan.head_dim + 16))
        most = max(min(cached // _STEP_KEYS, room, _MOST_KEY_SPLITS), 1)

        def time(splits: int) -> float:
            waves = -(-jobs * splits // self.tiler.blocks)
            return waves * (steps / splits + _JOB_STEPS)

        return min(range(1, most + 1), key=time)
