import ml_dtypes
import numpy as np
import pytest
from scipy import special, stats

from labkit.decode import DEAD_END, FINISHED, Sampler, Trie
from labkit.decode.sampler.reference import argmax, gumbel, unpack
from labkit.errors import UsageError
from labkit.gpu import DeviceArray, cu
from labkit.measure import Subject, check_contracts

FORMATS = [np.float32, np.float16, ml_dtypes.bfloat16]
NAMES, ENDS = [[5], [5, 9], [5, 9, 2], [7, 7], [40, 1, 3], [68]], [66, 67]


def draw(values, shape, dtype):
    return values(shape, np.float32 if dtype is ml_dtypes.bfloat16 else dtype).astype(dtype)


def assert_holds(gpu, subject):
    table = check_contracts(gpu, subject)
    assert table.query("outcome == 'broken'").empty, table.to_string()


@pytest.mark.parametrize("dtype", FORMATS)
def test_the_dense_sampler_holds_the_contracts(gpu, bands, dtype):
    def inputs(values, shape):
        batch, vocabulary, width = shape
        logits = draw(values, (batch, width), dtype)
        logits[:, vocabulary:] = 60000  # would win, were it not past the vocabulary
        masks = values.rng.integers(-(2**31), 2**31, (batch, -(-width // 32)), np.int32)
        masks[1:2], masks[2:3] = 0, -1
        return {"logits": logits, "masks": masks, "vocabulary": vocabulary}

    def reference(logits, masks, vocabulary):
        tokens = argmax(logits[:, :vocabulary].astype(float), unpack(masks, vocabulary))
        return {"tokens": tokens, "state": np.where(tokens < 0, DEAD_END, 0)}

    def run(gpu, logits, masks, vocabulary):
        sampler = Sampler(gpu, len(logits), vocabulary=vocabulary)
        return {
            "tokens": sampler(logits, masks, out=gpu.empty(len(logits), np.int32)),
            "state": sampler.state,
        }

    shapes = [(1, 1, 1), (256, 3001, 3072), (1, 140_001, 140_001), (4, 2049, 2051)]
    assert_holds(gpu, Subject("dense", inputs, reference, run, shapes))


def brute_force(scores, names, ends):
    """Each row's tokens and final status, by filtering the list of names."""
    steps, batch, _ = scores.shape
    tokens, status = np.full((batch, steps), -1), np.zeros(batch, int)
    for row in range(batch):
        left = [[*name, end] for name in names for end in ends]
        for step in range(steps):
            live = [t for t in sorted({name[step] for name in left}) if scores[step, row, t] > -np.inf]
            if not live:
                status[row] = DEAD_END
                break
            token = tokens[row, step] = max(live, key=lambda t: scores[step, row, t])
            left = [name for name in left if name[step] == token]
            if token in ends:
                status[row] = FINISHED
                break
    return {"history": tokens, "state": status}


@pytest.mark.parametrize(
    ("dtype", "memory", "temperature"),
    [
        (FORMATS[0], "constant", 0),
        (FORMATS[1], "global", 0),
        (FORMATS[2], "global", 0),
        (FORMATS[0], "global", 0.7),
    ],
)
def test_the_trie_sampler_holds_the_contracts(gpu, bands, dtype, memory, temperature):
    def inputs(values, shape):
        batch, extra = shape
        names = NAMES + [[100 + n] for n in range(extra)]
        return {"logits": draw(values, (5, batch, 1301), dtype), "names": names}

    def reference(logits, names):
        noise = np.stack([gumbel(3, logits.shape[1], step, 1301) for step in range(5)])
        return brute_force(logits.astype(float) + temperature * noise, names, ENDS)

    def run(gpu, logits, names):
        trie, batch = Trie.build(names, ENDS, 1300), logits.shape[1]
        sampler = Sampler(gpu, batch, trie=trie, trie_memory=memory, temperature=temperature, seed=3)
        history = gpu.empty((batch, 5), np.int32)
        for step in range(5):
            sampler.bind(logits[step], history=history)()
        return {"history": history, "state": sampler.state}

    assert_holds(gpu, Subject("trie", inputs, reference, run, [(1, 1100), (33, 0)]))


@pytest.mark.parametrize("constraint", ["trie", "mask"])
def test_draws_follow_the_exact_softmax_over_allowed_tokens(gpu, constraint):
    trie = Trie.build([[token] for token in range(3, 2050, 97)], [2050], 2051)
    allowed, row = trie.allowed(0), np.random.default_rng(0).standard_normal(2051, np.float32)
    logits = gpu.array(np.tile(row, (256, 1)))
    options = {"trie": trie} if constraint == "trie" else {"vocabulary": 2051}
    sampler = Sampler(gpu, 256, temperature=0.8, **options)
    launch = sampler.bind(
        logits, None if constraint == "trie" else gpu.array(np.tile(trie.bitmask(0), (256, 1)))
    )
    tokens = []
    for seed in range(25):
        sampler.reset(seed)
        for _ in range(4):  # across seeds, rows and steps
            sampler.state.fill_bytes(0)
            launch()
            tokens.append(sampler.tokens.get())
    counts = np.bincount(np.concatenate(tokens), minlength=2051)[allowed]
    assert counts.sum() == 100 * 256

    def p_value(temperature):
        return stats.chisquare(
            counts, counts.sum() * special.softmax(row[allowed].astype(float) / temperature)
        ).pvalue

    assert p_value(0.8) > 1e-3
    assert p_value(0.85) < 1e-6


def test_a_seed_reproduces_its_draws_and_another_does_not(gpu):
    sampler, logits = (
        Sampler(gpu, 8, vocabulary=5000, temperature=1, seed=11),
        gpu.zeros((8, 5000), np.float32),
    )
    first, second = sampler(logits).get(), sampler(logits).get()
    assert first.tolist() == gumbel(11, 8, 0, 5000).argmax(1).tolist()
    assert second.tolist() == gumbel(11, 8, 1, 5000).argmax(1).tolist()
    sampler.reset(rows=slice(2, 5))  # those rows draw afresh, and the others go on
    expected = gumbel(11, 8, 2, 5000).argmax(1)
    expected[2:5] = gumbel(11, 8, 0, 5000, epoch=1).argmax(1)[2:5]
    assert sampler(logits).get().tolist() == expected.tolist()
    assert sampler.steps.get().tolist() == [3, 3, 1, 1, 1, 3, 3, 3]
    sampler.reset(11)
    assert sampler(logits).get().tolist() == first.tolist()
    sampler.reset(2**63 + 5)
    assert sampler(logits).get().tolist() == gumbel(2**63 + 5, 8, 0, 5000).argmax(1).tolist()


def run_in_while(gpu, sampler, logits, history):
    graph, context, params = gpu.graph(), cu.cuCtxGetCurrent(), cu.CUgraphNodeParams()
    loop = cu.cuGraphConditionalHandleCreate(graph, context, 1, cu.CU_GRAPH_COND_ASSIGN_DEFAULT)
    params.type = cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
    params.conditional.type = cu.CUgraphConditionalNodeType.CU_GRAPH_COND_TYPE_WHILE
    params.conditional.handle, params.conditional.size, params.conditional.ctx = loop, 1, context
    cu.cuGraphAddNode(graph, None, None, 0, params)
    node = sampler.bind(logits, history=history, loop=loop).node()
    sampler.bind(logits)  # would take over the first launch's arguments, had the node not kept them
    cu.cuGraphAddNode(params.conditional.phGraph_out[0], None, None, 0, node)
    executable = gpu.instantiate(graph)
    for _ in range(2):  # the second launch finds every row stopped, and must end too
        cu.cuGraphLaunch(executable, gpu.stream)
        gpu.sync()  # under memcheck, queueing the second behind a running loop has faulted
    return history.get()


@pytest.mark.device_loop
@pytest.mark.parametrize("batch", [1, 37])
def test_in_a_while_body_it_runs_until_every_row_has_stopped(gpu, batch):
    row = np.random.default_rng(batch).standard_normal((batch, 69), np.float32)
    sampler = Sampler(gpu, batch, trie=Trie.build(NAMES, ENDS, 69))
    history = run_in_while(gpu, sampler, gpu.array(row), gpu.array(np.full((batch, 9), 99, np.int32)))
    expected = brute_force(np.stack([row] * 9), NAMES, ENDS)["history"]
    passes = (expected >= 0).sum(1).max() + 1
    expected[:, passes:] = 99
    assert history.tolist() == expected.tolist()


@pytest.mark.device_loop
def test_without_a_trie_a_loop_stops_on_an_end_token_or_at_its_cap(gpu):
    logits = gpu.array(np.eye(2, 3000, 7, np.float32))
    sampler = Sampler(gpu, 2, vocabulary=3000, end_tokens=[8, 2999], pad_token=5)
    assert run_in_while(gpu, sampler, logits, gpu.zeros((2, 4), np.int32)).tolist() == [
        [7] * 4,
        [8, -1, -1, -1],
    ]
    assert sampler.state.get().tolist() == [0, FINISHED]
    assert sampler.tokens.get().tolist() == [7, 5]


def test_a_trie_too_large_for_the_bank_runs_from_global_memory_and_says_so(gpu):
    trie = Trie.build([[n // 100, 100 + n % 100] for n in range(9000)], [200], 201)
    with pytest.warns(UserWarning, match="runs from global memory"):
        sampler = Sampler(gpu, trie=trie, trie_memory="constant")
    logits = gpu.array(np.arange(201, dtype=np.float32))
    assert [sampler(logits).get()[0] for _ in range(4)] == [89, 199, 200, -1]


def test_a_trie_needs_only_the_logits_that_it_reads(gpu):
    sampler, out = Sampler(gpu, trie=Trie.build([[3], [4]], [1], 10)), gpu.array(np.array([-7], np.int64))
    assert sampler(gpu.array(np.arange(5, dtype=np.float32)), out=out).get().tolist() == [4]


def test_two_tries_in_constant_memory_do_not_share_a_bank(gpu):
    samplers = [Sampler(gpu, trie=Trie.build([[t]], [9], 10), trie_memory="constant") for t in (3, 4)]
    launches = [sampler.bind(gpu.zeros(10, np.float32)) for sampler in samplers]
    for launch in launches:
        launch()
    assert [sampler.tokens.get()[0] for sampler in samplers] == [3, 4]


def test_bad_tensors_are_refused_with_their_cause(gpu):
    sampler, logits = Sampler(gpu, 2, vocabulary=100), gpu.zeros((2, 100), np.float32)
    for arguments, options, message in [
        ((np.zeros((2, 100), np.float32),), {"stream": 0}, "memory of CUDA device"),
        ((np.zeros((2, 100), np.float32),), {}, "Pass the stream"),
        (([1.0],), {}, "DLPack"),
        ((gpu.zeros((2, 100), np.float64),), {}, "not float64"),
        ((gpu.zeros((2, 99), np.float32),), {}, "too few"),
        ((gpu.zeros((3, 100), np.float32),), {}, "batch of 2"),
        ((logits, gpu.zeros((2, 3), np.int32)), {}, "2 × 4 words"),
        ((logits,), {"out": gpu.zeros(3, np.int32)}, "2 contiguous integers"),
        ((logits,), {"loop": 1}, "needs a history"),
    ]:
        with pytest.raises(UsageError, match=message):
            sampler.bind(*arguments, **options)
    assert isinstance(sampler(logits), DeviceArray)
