"""How `TiledProduct`, in labkit/gpu/kernels/tiled_product.cuh, is cut into jobs. Needs no driver."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from labkit.decode.weights.matrix import Matrix

PIPELINE_THREADS = 384
SLAB_TOKENS = 256
_MOST_SPLITS = 8
_FEWEST_SPLIT_COLUMNS = 256
_BARRIER_BYTES = 512
_OTHER_SHARED_BYTES = 10 * 1024  # of an SM: the driver's, and an epilogue's own

# An H100's costs in clock cycles. They only rank tilings, so they need not be right for another card.
_OPERATIONS_A_CYCLE = 4096  # of an SM
_BYTES_A_CYCLE = 40  # that L2 gives an SM
_JOB_CYCLES = 1500  # to fill the pipeline
_SUMS_A_CYCLE = 12  # that an epilogue stores


class Tiling(NamedTuple):
    tokens: int  # of a job
    splits: int  # the jobs that share the columns


@dataclass(frozen=True)
class Tiler:
    """A card, and which of its instructions to use: those of labkit/gpu/kernels/features.cuh."""

    multiprocessors: int
    shared_bytes: int  # of an SM
    wgmma: bool = False
    bulk: bool = False
    multicast: bool = False

    @classmethod
    def best_for(cls, sm: int, multiprocessors: int, shared_bytes: int) -> Self:
        return cls(multiprocessors, shared_bytes, wgmma=sm == 90, bulk=sm >= 90, multicast=sm == 90)

    @property
    def blocks(self) -> int:
        return self.multiprocessors // self._cluster_blocks * self._cluster_blocks

    @property
    def pipeline_bytes(self) -> int:
        return self.shared_bytes - _OTHER_SHARED_BYTES

    @property
    def job_rows(self) -> int:
        return 128 if self.wgmma else 256

    @property
    def _cluster_blocks(self) -> int:
        return 2 if self.multicast else 1

    def defines(self) -> dict[str, int | float | str]:
        features = {"WGMMA": self.wgmma, "BULK": self.bulk, "MULTICAST": self.multicast}
        return {**features, "PIPELINE_BYTES": self.pipeline_bytes}

    def tilings(self, matrix: Matrix, most_splits: int = _MOST_SPLITS) -> list[Tiling]:
        """Lists the tilings that are worth a try."""
        widths = [32, 64, 128, 256] if self.wgmma else [32, 64, 128]
        if matrix.format.columns > 32:  # a stage holds whole fragments, and two stages hide too little
            widths = [32, *(tokens for tokens in widths[1:] if self._three_stages_fit(matrix, tokens))]
        most_splits = max(min(most_splits, _MOST_SPLITS, matrix.columns // _FEWEST_SPLIT_COLUMNS), 1)
        return [Tiling(tokens, splits) for splits in range(1, most_splits + 1) for tokens in widths]

    def choose(self, matrix: Matrix, tokens: int, most_splits: int = _MOST_SPLITS) -> Tiling:
        """Gives the tiling that should be quickest. Wide jobs load least, but may leave SMs idle."""
        return min(self.tilings(matrix, most_splits), key=lambda tiling: self._cycles(matrix, tokens, tiling))

    def rounds(self, matrix: Matrix, tokens: int, tiling: Tiling) -> int:
        """Counts the jobs of the busiest block."""
        cluster = self._cluster_blocks
        jobs_down = cluster * -(-matrix.rows // (self.job_rows * cluster))
        jobs = jobs_down * -(-tokens // tiling.tokens) * tiling.splits
        return -(-jobs // self.blocks)

    def _three_stages_fit(self, matrix: Matrix, tokens: int) -> bool:
        columns = matrix.format.columns
        stage_bytes = matrix.format.nbytes(self.job_rows * columns) + 2 * tokens * columns
        return 3 * stage_bytes + _BARRIER_BYTES <= self.pipeline_bytes

    def _cycles(self, matrix: Matrix, tokens: int, tiling: Tiling) -> float:
        cluster = self._cluster_blocks
        columns = matrix.columns / tiling.splits
        sums = self.job_rows * tiling.tokens
        multiplying = 2 * sums * columns / _OPERATIONS_A_CYCLE
        loaded = matrix.format.nbytes(self.job_rows * int(columns)) + 2 * tiling.tokens * columns / cluster
        job = _JOB_CYCLES + max(multiplying, loaded / _BYTES_A_CYCLE) + sums / _SUMS_A_CYCLE

        partial_bytes = 4 * (tiling.splits - 1) * tokens * matrix.rows  # which another kernel reads
        return self.rounds(matrix, tokens, tiling) * job + partial_bytes / (self.blocks * _BYTES_A_CYCLE / 2)
