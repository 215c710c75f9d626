"""Our Sampler and XGrammar on the same PyTorch tensors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from common.names import Names
from common.placements import scattered
from labkit.decode import Sampler, Trie
from labkit.decode.sampler.reference import argmax, unpack
from labkit.gpu import Gpu
from labkit.measure import Timer, expect_equal, graph_timer, interleave, wall_timer

PACKAGES = ("xgrammar", "torch", "triton")
OURS, THEIRS, THEIR_MASK = "Sampler, dense mask", "XGrammar's mask + torch.argmax", "XGrammar's mask alone"
ON_THE_HOST, CALLED, BOUND = (
    "XGrammar on the host",
    "Sampler called, read back",
    "Sampler bound once, read back",
)


@contextmanager
def on_our_stream(gpu: Gpu) -> Iterator[None]:
    import torch

    try:
        with (
            torch.cuda.device(gpu.device.device_id),
            torch.cuda.stream(torch.cuda.ExternalStream(int(gpu.stream))),
        ):
            yield
    finally:
        torch.cuda.empty_cache()


def same_mask(gpu: Gpu, masks: NDArray[np.int32], width: int, seed: int) -> pd.DataFrame:
    """One step with a finished mask, in a graph."""
    import torch
    import xgrammar

    host, batch = np.random.default_rng(seed).standard_normal((len(masks), width), np.float32), len(masks)
    ours, theirs, bitmask = (torch.from_numpy(array).cuda() for array in (host, host, masks))
    expected, repeats = argmax(host, unpack(masks, width)), 200 if batch == 1 else 20
    outputs = {OURS: bitmask.new_empty(batch), THEIRS: bitmask.new_empty(batch, dtype=torch.int64)}
    mask = partial(xgrammar.apply_token_bitmask_inplace, theirs, bitmask)
    masked_logits = torch.from_numpy(np.where(unpack(masks, width), host, -np.inf)).cuda()
    samplers = scattered(lambda gpu: Sampler(gpu, batch, vocabulary=width), repeats // 10, seed)

    def restore() -> None:
        theirs.copy_(ours)
        for output in outputs.values():
            output.fill_(-7)

    def check(arm: str) -> None:
        if arm in outputs:
            expect_equal(outputs[arm].cpu(), expected, arm)
        if arm != OURS:
            expect_equal(torch.equal(theirs, masked_logits), True, arm)

    def mask_and_argmax() -> None:
        mask()
        torch.argmax(theirs, dim=-1, out=outputs[THEIRS])

    def timed(arm: str, gpu: Gpu) -> Timer:
        steps: Sequence[Callable[[], object]] = [mask if arm == THEIR_MASK else mask_and_argmax]
        if arm == OURS:
            steps = [
                s.bind(ours, bitmask, out=outputs[arm], stream=torch.cuda.current_stream())
                for s in samplers(gpu)
            ]
        else:
            steps[0]()  # compiles, and fills PyTorch's pool: neither may happen during a capture
        order = (step for step in steps for _ in range(repeats // len(steps)))
        return graph_timer(
            gpu, lambda: next(order)(), repeats=repeats, before=restore, after=partial(check, arm)
        )

    return interleave(
        gpu, {arm: partial(timed, arm) for arm in (THEIRS, THEIR_MASK, OURS)}, seed=seed, rounds=3
    )


def _matcher(spelled: Sequence[Sequence[int]], trie: Trie) -> Any:
    """Each id is spelled as four letters, which gives XGrammar exactly the trie's language."""
    import xgrammar

    alphabet = np.array(list("abcdefghijklmnopqrstuvwxyz012345"))
    words = alphabet[np.arange(trie.vocabulary)[:, None] >> [0, 5, 10, 15] & 31].view("U4").ravel().tolist()
    info = xgrammar.TokenizerInfo(words, vocab_size=trie.vocabulary, stop_token_ids=list(trie.end_tokens))
    grammar = "root ::= " + " | ".join(
        '"' + "".join(words[token] for token in name) + '"' for name in spelled
    )
    return xgrammar.GrammarMatcher(xgrammar.GrammarCompiler(info).compile_grammar(grammar))


def whole_tokens(gpu: Gpu, names: Names, seed: int) -> pd.DataFrame:
    """The same names from the same logits, driven from Python."""
    import torch
    import xgrammar

    width, ends = names.trie.vocabulary, names.trie.end_tokens
    host = np.random.default_rng(seed).standard_normal((64, 1, width), np.float32)
    spelled = names.sequences[:400]  # XGrammar compiles a mask for every position of every name
    trie, node, expected, got = Trie.build(spelled, ends, width), 0, list[int](), list[Any]()
    for scores in host[:, 0]:
        expected.append(int((allowed := trie.allowed(node))[scores[allowed].argmax()]))
        node = max(trie.advance(node, expected[-1]), 0)
    pristine, filled = torch.from_numpy(host).cuda(), xgrammar.allocate_token_bitmask(1, width).pin_memory()
    logits, bitmask, token = pristine.clone(), filled.cuda(), filled[0, :1].cuda()
    matcher, sampler, rows = _matcher(spelled, trie), Sampler(gpu, trie=trie), list(logits)
    options = {"out": token, "stream": torch.cuda.current_stream()}

    def theirs() -> None:
        for row in rows:
            matcher.fill_next_token_bitmask(filled)
            bitmask.copy_(filled, non_blocking=True)
            xgrammar.apply_token_bitmask_inplace(row, bitmask)
            got.append(torch.argmax(row).item())
            matcher.reset() if got[-1] in ends else matcher.accept_token(got[-1])

    def ours(launches: Sequence[Callable[[], object]]) -> None:
        for launch in launches:
            launch()
            got.append(token.item())
            if got[-1] in ends:
                sampler.reset()

    def reset() -> None:
        logits.copy_(pristine)
        matcher.reset()
        sampler.reset()
        got.clear()

    runs: dict[str, Callable[[], None]] = {
        ON_THE_HOST: theirs,
        CALLED: partial(ours, [partial(sampler, row, **options) for row in rows]),
        BOUND: partial(ours, [sampler.bind(row, **options) for row in rows]),
    }
    timer = partial(
        wall_timer, per=len(rows), before=reset, after=lambda: expect_equal(got, expected, "The names")
    )
    return interleave(gpu, {arm: partial(timer, run=run) for arm, run in runs.items()}, seed=seed, rounds=2)
