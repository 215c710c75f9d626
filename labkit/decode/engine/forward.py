"""The forward pass: the launches from a table of tokens to their logits, and the memory between them."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from labkit.decode.engine.cache import Cache
from labkit.decode.engine.plan import WIDTH, Plan, rounded_up
from labkit.decode.engine.sources import Sources
from labkit.decode.engine.table import NextPass
from labkit.decode.engine.weights import Layer, Linear, Weights
from labkit.decode.weights import THREADS, TILE_ROWS
from labkit.gpu import DeviceArray, Gpu, Launch
from labkit.gpu.defines import published
from labkit.gpu.graphs import set_attribute

#: The kernels with dynamic shared memory, in the order of `needs` in kernels/forward.cu.
_WITH_SHARED = ("qkv", "attend", "out", "up", "down", "lm_head")


class Activations:
    """What one kernel leaves for the next. Each is a struct in kernels/model.cuh or kernels/norm.cuh."""

    def __init__(self, gpu: Gpu, plan: Plan) -> None:
        config = plan.config

        def vectors(columns: int) -> DeviceArray:
            return gpu.empty((config.family.terms, WIDTH, columns), np.uint16)

        self.rotation = gpu.empty((WIDTH, plan.head_dim), np.float32)
        self.residual = gpu.empty((WIDTH, plan.hidden), np.float32)
        self.moments = gpu.empty((2, WIDTH, plan.hidden // TILE_ROWS), np.float32)
        self.attention_input = vectors(plan.hidden)  # and the output head's
        self.queries = vectors(config.heads * plan.head_dim)
        new_row = 2 * config.family.terms * plan.head_dim + 8
        self.new_rows = gpu.empty((config.kv_heads, WIDTH, new_row), np.uint16)
        self.attended = vectors(config.heads * plan.head_dim)
        self.mlp_input = vectors(plan.hidden)
        self.activated = vectors(plan.intermediate)
        self.reordered = vectors(plan.widest)
        self.logits = gpu.empty((WIDTH, rounded_up(config.vocabulary, TILE_ROWS)), np.float32)


class NextNorm(NamedTuple):
    """A norm's first half is done by the kernel before it, which writes the residual times `gain`."""

    gain: DeviceArray | None = None
    scaled: DeviceArray | None = None


_NO_NORM = NextNorm()


class LayerKernels:
    """kernels/forward.cu, compiled for one layer's formats."""

    def __init__(self, gpu: Gpu, sources: Sources, layer: int) -> None:
        self._matrices = sources.plan.matrices(layer)
        self._module = gpu.load(sources.forward(layer))
        *shared, self.partial_bytes, self.teams = published(gpu, self._module)
        self._shared = {"embed": 0, "reorder": 0, **dict(zip(_WITH_SHARED, shared, strict=True))}
        for name, nbytes in self._shared.items():
            set_attribute(self._module[name].function, "MAX_DYNAMIC_SHARED_SIZE_BYTES", nbytes)
            use_all_shared_memory(self._module[name].function)

    def bind(self, name: str, grid: int | tuple[int, int], *arguments: Any) -> Launch:
        return self._module[name].bind(grid, THREADS, *arguments, shared=self._shared[name])

    def bind_product(self, name: str, *arguments: Any) -> Launch:
        return self.bind(name, self._matrices[name].blocks, *arguments)


class Forward:
    def __init__(
        self, gpu: Gpu, sources: Sources, weights: Weights, cache: Cache, next_pass: NextPass
    ) -> None:
        self._plan = plan = sources.plan
        self._weights = weights
        self._cache = cache
        self._table = next_pass.table

        self._kernels = plan.for_each_layer(partial(LayerKernels, gpu, sources))
        self._x = Activations(gpu, plan)
        self._partials = gpu.empty(self._kernels[0].partial_bytes, np.uint8)
        self._tickets = gpu.zeros(self._kernels[0].teams, np.uint32)
        #: For each row of the latest pass: what left the last layer, and the logits.
        self.residual = self._x.residual
        self.logits = self._x.logits

    def launches(self, make_masks: Launch | None = None, allowed: DeviceArray | None = None) -> list[Launch]:
        """Lists a pass's kernels. `make_masks` runs beside the last layer, and writes `allowed`."""
        layers = self._weights.layers
        lm_head = self._weights.lm_head
        x = self._x
        final_norm = NextNorm(lm_head.gain, x.attention_input), _NO_NORM
        first_norms, *later_norms = [*map(self._norms_of_input, layers), final_norm]

        launches = [self._embed(*first_norms)]
        for index, then in enumerate(later_norms):
            launches += self._layer(index, then)
        if make_masks:
            launches.append(make_masks)
        return launches + self._normed(
            self._kernels[0], "lm_head", lm_head, x.attention_input, x.logits, allowed
        )

    def _layer(self, index: int, then: tuple[NextNorm, NextNorm]) -> list[Launch]:
        x = self._x
        config = self._plan.config
        layer = self._weights.layers[index]
        pages = self._cache.pages[index], x.new_rows
        normed = partial(self._normed, self._kernels[index])
        adding = partial(self._adding, self._kernels[index])
        rotation = None if index in config.unrotated_layers else x.rotation
        mlp_norm = _NO_NORM if config.family.parallel_residual else NextNorm(layer.up.gain, x.mlp_input)
        return [
            # queries, pages = rope(qkv(norm(residual)))
            *normed("qkv", layer.qkv, x.attention_input, layer.head_gains, rotation, x.queries, *pages),
            # attended = softmax(queries keys) values
            self._attend(*pages),
            # residual += out(attended)
            *adding("out", layer.out, x.attended, mlp_norm),
            # activated = activation(up(norm(residual)))
            *normed("up", layer.up, x.mlp_input, x.activated),
            # residual += down(activated)
            *adding("down", layer.down, x.activated, *then),
        ]

    def _norms_of_input(self, layer: Layer) -> tuple[NextNorm, NextNorm]:
        """Gives attention's norm, and the MLP's if that reads the layer's input too."""
        attention = NextNorm(layer.qkv.gain, self._x.attention_input)
        if self._plan.config.family.parallel_residual:
            return attention, NextNorm(layer.up.gain, self._x.mlp_input)
        return attention, _NO_NORM

    def _embed(self, norm: NextNorm, mlp_norm: NextNorm) -> Launch:
        weights = self._weights
        x = self._x
        blocks_a_row = -(-self._plan.hidden // (2 * THREADS))
        inputs = self._table, weights.embedding.matrix, weights.frequencies
        outputs = x.rotation, x.residual, *norm, *mlp_norm, x.moments
        return self._kernels[0].bind("embed", (blocks_a_row, WIDTH), *inputs, *outputs)

    def _attend(self, pages: DeviceArray, new_rows: DeviceArray) -> Launch:
        blocks = self._kernels[0].teams * self._plan.splits
        inputs = self._table, self._x.queries, pages, new_rows
        return self._kernels[0].bind(
            "attend", blocks, *inputs, self._partials, self._tickets, self._x.attended
        )

    def _normed(
        self, kernels: LayerKernels, name: str, linear: Linear, scaled: DeviceArray, *own: Any
    ) -> list[Launch]:
        """Binds a product that finishes the norm before it. `own` are that kernel's further arguments."""
        reordering, scaled = self._in_order(linear, scaled)
        weights = linear.matrix, linear.bias, linear.shift, linear.unscale
        inputs = self._table, scaled, self._x.moments
        return [*reordering, kernels.bind_product(name, *weights, *inputs, *own)]

    def _adding(
        self, kernels: LayerKernels, name: str, linear: Linear, vectors: DeviceArray, *norms: NextNorm
    ) -> list[Launch]:
        """Binds a product that is added to the residual, and begins the `norms` that read the sum."""
        reordering, vectors = self._in_order(linear, vectors)
        inputs = linear.matrix, linear.bias, self._table, vectors
        for_norms = [array for norm in norms for array in norm]
        outputs = self._x.residual, *for_norms, self._x.moments
        return [*reordering, kernels.bind_product(name, *inputs, *outputs)]

    def _in_order(self, linear: Linear, vectors: DeviceArray) -> tuple[list[Launch], DeviceArray]:
        """Gives any launch that puts `vectors` in the order of the matrix, and where they then are."""
        if linear.order is None:
            return [], vectors
        columns = len(linear.order)
        arguments = self._table, linear.order, columns, vectors, self._x.reordered
        return [self._kernels[0].bind("reorder", -(-columns // THREADS), *arguments)], self._x.reordered


def use_all_shared_memory(function: Any) -> None:
    """Asks for the split between L1 and shared memory that a pass has. An SM must drain to change it."""
    set_attribute(function, "PREFERRED_SHARED_MEMORY_CARVEOUT", 100)
