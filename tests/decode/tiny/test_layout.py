"""The packed weights, read back as the kernels read them, against the NumPy forward pass."""

import math
from dataclasses import replace

import numpy as np
import pytest

from labkit.decode.model import neox
from labkit.decode.tiny import KERNELS
from labkit.decode.tiny.layout import Layout, pack
from labkit.errors import UsageError
from labkit.gpu import CompileError, Source
from labkit.gpu.defines import with_defines
from tests.decode.neox_models import TINY, tiny

SHAPES = [
    {},
    {"hidden": 32, "heads": 4, "intermediate": 37, "vocabulary": 101},
    {"hidden": 160, "heads": 2, "rotary": 80, "intermediate": 400},
    {"hidden": 128, "rotary": 0, "positions": 31},
]


def read_packed(packed, layout, tokens):
    c, head, at = layout.config, layout.head_dim, 0

    def take(dtype, *shape):
        nonlocal at
        at += (size := math.prod(shape) * np.dtype(dtype).itemsize)
        return packed[at - size : at].view(dtype).reshape(shape).astype(np.float64)

    def matrix(rows, columns):
        return np.hstack(take(np.float16, columns // 32, rows, 32))

    def part(rows, columns):
        matrices = matrix(rows, c.hidden), matrix(c.hidden, columns)
        return (
            *matrices,
            take(np.float32, 2, c.hidden),
            take(np.float32, 3 * head),
            take(np.float32, c.hidden),
        )

    def normal(x, norm):
        return (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + c.epsilon) * norm[0] + norm[1]

    shapes = [(3 * head, head)] * c.heads + [(2 * head, 2 * head)] * layout.slices
    layers = [[part(*shape) for shape in shapes] for _ in range(c.layers)]
    final, output = take(np.float32, 2, c.hidden), matrix(c.vocabulary, c.hidden)
    x = take(np.float16, c.vocabulary, c.hidden)[tokens]
    cos, sin = np.moveaxis(take(np.float32, c.positions, head // 16, 8, 2)[: len(tokens)], -1, 0)
    assert at == len(packed)

    def turned(y):
        a, b = np.moveaxis(y.reshape(len(tokens), -1, 2, 8), 2, 0)
        return np.stack([a * cos - b * sin, b * cos + a * sin], 2).reshape(y.shape)

    for parts in layers:
        shares = [x]
        for number, (into, out, norm, in_bias, out_bias) in enumerate(parts):
            y = normal(x, norm) @ into.T + in_bias[: len(into)]
            if number < c.heads:
                q, k, v = np.split(y, 3, axis=1)
                weights = np.tril(np.exp(turned(q) @ turned(k).T / math.sqrt(c.head_dim)))
                y = weights @ v / weights.sum(1)[:, None]
            else:
                y = y * (1 + np.vectorize(math.erf)(y / math.sqrt(2))) / 2
            shares.append(y @ out.T + out_bias)
        x = sum(shares)
    return normal(x, final) @ output.T


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_parts_add_up_to_the_model(shape):
    model, tokens = tiny(3, **shape), list(range(5, 30))
    layout, packed = Layout(model.config), pack(model)
    expected = neox.logits(model, tokens, dtype=np.float64)
    assert np.abs(read_packed(packed, layout, tokens) - expected).max() < 1e-5
    packed[:64] = 0  # the start of one query's weights
    assert np.abs(read_packed(packed, layout, tokens) - expected).max() > 1e-3


@pytest.mark.parametrize("shape", SHAPES[1:3], ids=str)
def test_the_host_and_the_kernels_agree_on_every_size(shape):
    model = tiny(**shape)
    layout, source = Layout(model.config), Source.read(KERNELS / "staged.cu")
    facts = {
        "sizeof(Weights)": len(pack(model)),
        "sizeof(Part)": layout.part_bytes,
        "sizeof(Cache)": 4 * math.prod(layout.cache_shape),
    }
    asserts = "".join(f"static_assert({name} == {value});" for name, value in facts.items())
    with_defines(Source(source.text + asserts, source.path), layout.defines()).cubin(80)
    with pytest.raises(CompileError, match="static assertion"):
        Source(source.text + asserts, source.path).cubin(80)


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [
        ({"hidden": 48}, "multiple of 32"),
        ({"hidden": 1024, "heads": 2}, "up to 256 dimensions"),
        ({"hidden": 2048, "heads": 16, "layers": 24, "intermediate": 8192}, "small models"),
    ],
)
def test_a_model_that_the_kernels_cannot_run_is_refused(sizes, cause):
    with pytest.raises(UsageError, match=cause):
        Layout(replace(TINY, **sizes))
