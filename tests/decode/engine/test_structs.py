"""The host and the compiler agree on every struct that both touch, at shapes of every kind."""

import ctypes
from dataclasses import replace

import numpy as np
import pytest

from labkit.decode.engine import KERNELS, WIDTH
from labkit.decode.engine.choice import Options
from labkit.decode.engine.chunks import Chunk, Chunker
from labkit.decode.engine.forward import Activations
from labkit.decode.engine.plan import Plan
from labkit.decode.engine.prompt import ChunkActivations
from labkit.decode.engine.table import PassTable, Row
from labkit.decode.model import SHAPES
from labkit.decode.request.mailbox import PostedRequest
from labkit.decode.weights import PIPELINE_THREADS, Tiler
from labkit.gpu import CompileError, Source
from labkit.gpu.defines import with_defines
from tests.decode.llama_models import FAMILY
from tests.decode.neox_models import TINY

#: Multiprocessors, and shared memory an SM, from the Programming Guide and the cards' data sheets.
CARDS = {80: (108, 164 * 1024), 90: (132, 228 * 1024), 120: (170, 100 * 1024)}
CONFIGS = {
    **SHAPES,
    "biased": FAMILY["llama with biases"],
    "neox": TINY,
    "wide neox": replace(TINY, hidden=256, rotary=32),
}
ACTIVATIONS = {
    "rotation": "Rotation",
    "residual": "Residual",
    "attention_input": "Vectors<HIDDEN>",
    "queries": "Queries",
    "new_rows": "NewRows",
    "attended": "Vectors<HEADS * HEAD_DIM>",
    "mlp_input": "Vectors<HIDDEN>",
    "activated": "Vectors<INTERMEDIATE>",
    "logits": "Logits",
}
PRODUCTS = {"qkv": "Qkv", "out": "Out", "up": "Up", "down": "Down", "lm_head": "LmHead"}


def compile_with(filename, conditions, defines, sm=90):
    source = Source.read(KERNELS / filename)
    asserts = "".join(f'static_assert({condition}, "{condition}");\n' for condition in conditions)
    with_defines(Source(f"{source.text}{asserts}", source.path), defines).cubin(sm)


def layout_of(structure, name, nested="", nested_fields=0):
    """The first `nested_fields` lie in the member `nested`."""
    yield f"sizeof({name}) == {ctypes.sizeof(structure)}"
    for index, (field, _) in enumerate(structure._fields_):
        member, described = f"{nested}.{field}" if index < nested_fields else field, getattr(structure, field)
        yield f"__INTADDR__(&(({name}*)0)->{member}) == {described.offset}"  # NVRTC's offsetof
        yield f"sizeof((({name}*)0)->{member}) == {described.size}"


def test_the_structs_of_a_request_and_a_pass_lie_as_the_host_writes_them():
    conditions = [
        *layout_of(PostedRequest, "Request", "progress", 4),
        *layout_of(Options, "Options"),
        *layout_of(PassTable, "PassTable", "pass", 4),
        *layout_of(Row, "Row"),
        f"sizeof(Posted) == {ctypes.sizeof(PostedRequest) + ctypes.sizeof(Options)}",
    ]
    compile_with("pass.cuh", conditions, {"WIDTH": WIDTH})
    with pytest.raises(CompileError, match=r"sizeof\(PassTable\)"):
        compile_with("pass.cuh", conditions, {"WIDTH": WIDTH // 2})


class Sizes:
    """Stands where memory would be allocated, and gives each array's bytes."""

    def empty(self, shape, dtype):
        return int(np.prod(shape)) * np.dtype(dtype).itemsize


@pytest.mark.parametrize(
    ("name", "sm"),
    [
        ("135m", 90),
        ("0.5b", 80),
        ("0.6b", 120),
        ("8b", 90),
        ("biased", 80),
        ("neox", 120),
        ("wide neox", 120),
    ],
)
def test_the_forward_pass_compiles_and_its_buffers_are_the_hosts(name, sm):
    plan = Plan(CONFIGS[name], *CARDS[sm])
    nbytes, two_blocks = vars(Activations(Sizes(), plan)), plan.shared_bytes // 2 - 1024
    conditions = [
        *(f"sizeof({struct}) == {nbytes[field]}" for field, struct in ACTIVATIONS.items()),
        f"sizeof(Moments) <= {nbytes['moments']}",
        f"sizeof(Pages) * {plan.config.layers} == {plan.cache_bytes(32)}",
    ]
    for kernel, product in PRODUCTS.items():
        matrix = plan.matrices()[kernel]
        fragments = matrix.blocks * matrix.tiles * matrix.columns // 32
        conditions.append(f"sizeof({product}::Fragment) * {fragments} == {matrix.nbytes}")
        conditions.append(f"{product}::SHARED_BYTES <= {two_blocks if matrix.tiles <= 4 else 2 * two_blocks}")
    compile_with("forward.cu", conditions, plan.defines(), sm)


@pytest.mark.parametrize(("name", "sm"), [("0.6b", 90), ("8b", 120), ("biased", 80)])
def test_the_prompt_pass_compiles_and_its_buffers_are_the_hosts(name, sm):
    plan, tiler = Plan(CONFIGS[name], *CARDS[sm]), Tiler.best_for(sm, *CARDS[sm])
    nbytes = vars(ChunkActivations(Sizes(), Chunker(plan, tiler, context=512)))
    conditions = [
        *layout_of(Chunk, "Chunk"),
        f"sizeof(Schedule) == 4 + {ctypes.sizeof(Chunk)}",
        f"256 * sizeof(TwoTurns) == {nbytes['turns']}",
        f"2 * sizeof(Slab<HIDDEN>) == {nbytes['normed']}",
        f"512 * sizeof(TokenQueries) == {nbytes['queries']}",
        f"2 * sizeof(Slab<HEADS * HEAD_DIM>) == {nbytes['attended']}",
        f"2 * sizeof(Slab<INTERMEDIATE>) == {nbytes['activated']}",
        "sizeof(PartialRow) == 4 * HEAD_DIM + 16 && JOB_QUERIES == 128 && STEP_KEYS <= 128",
        f"16 * JOB_TILES == {tiler.job_rows} && PIPELINE_THREADS == {PIPELINE_THREADS}",
        f"MOST_JOB_TOKENS == {max(tiler.tilings(plan.matrices()['up'])).tokens}",
    ]
    compile_with("prompt.cu", conditions, plan.defines() | tiler.defines(), sm)
