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
from labkit.decode.sampler import argmax, unpack
from labkit.gpu import Gpu
from labkit.measure import Timer, expect_equal, graph_timer, interleave, wall_timer
from sampler.arms import BOUND, CALLED, MASKED, ON_THE_HOST, XGRAMMAR, XGRAMMAR_MASK

PACKAGES = ("xgrammar", "torch", "triton")


@contextmanager
def on_our_stream(gpu: Gpu) -> Iterator[None]:
    """Makes the scope's stream PyTorch's current one, and empties PyTorch's pool afterwards."""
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
    """Times one step of each side with a finished mask, in a graph."""
    import torch
    import xgrammar

    batch = len(masks)
    host = np.random.default_rng(seed).standard_normal((batch, width), np.float32)
    ours, theirs, bitmask = (torch.from_numpy(array).cuda() for array in (host, host, masks))
    expected = argmax(host, unpack(masks, width))
    repeats = 200 if batch == 1 else 20
    outputs = {MASKED: bitmask.new_empty(batch), XGRAMMAR: bitmask.new_empty(batch, dtype=torch.int64)}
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
        if arm != MASKED:
            expect_equal(torch.equal(theirs, masked_logits), True, arm)

    def mask_and_argmax() -> None:
        mask()
        torch.argmax(theirs, dim=-1, out=outputs[XGRAMMAR])

    def timed(arm: str, gpu: Gpu) -> Timer:
        steps: Sequence[Callable[[], object]] = [mask if arm == XGRAMMAR_MASK else mask_and_argmax]
        if arm == MASKED:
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

    arms = {arm: partial(timed, arm) for arm in (XGRAMMAR, XGRAMMAR_MASK, MASKED)}
    return interleave(gpu, arms, seed=seed, rounds=3)


def _matcher(spelled: Sequence[Sequence[int]], trie: Trie) -> Any:
    """Builds XGrammar's matcher for exactly the trie's language, by spelling each id as four letters."""
    import xgrammar

    alphabet = np.array(list("abcdefghijklmnopqrstuvwxyz012345"))
    digits = np.arange(trie.vocabulary)[:, None] >> [0, 5, 10, 15] & 31
    words = alphabet[digits].view("U4").ravel().tolist()
    info = xgrammar.TokenizerInfo(words, vocab_size=trie.vocabulary, stop_token_ids=list(trie.end_tokens))
    texts = ("".join(words[token] for token in name) for name in spelled)
    grammar = "root ::= " + " | ".join(f'"{text}"' for text in texts)
    return xgrammar.GrammarMatcher(xgrammar.GrammarCompiler(info).compile_grammar(grammar))


def _greedy_tokens(trie: Trie, logits: NDArray[np.float32]) -> list[int]:
    """Picks the best allowed token of each row, and starts again at the root after each name."""
    node = 0
    tokens = []
    for scores in logits:
        allowed = trie.allowed(node)
        tokens.append(int(allowed[scores[allowed].argmax()]))
        node = max(trie.advance(node, tokens[-1]), 0)
    return tokens


def whole_tokens(gpu: Gpu, names: Names, seed: int) -> pd.DataFrame:
    """Times each side decoding the same names from the same logits, driven from Python."""
    import torch
    import xgrammar

    width = names.trie.vocabulary
    ends = names.trie.end_tokens
    host = np.random.default_rng(seed).standard_normal((64, 1, width), np.float32)
    spelled = names.sequences[:400]  # XGrammar compiles a mask for every position of every name
    trie = Trie.build(spelled, ends, width)
    expected = _greedy_tokens(trie, host[:, 0])
    got: list[Any] = []

    pristine = torch.from_numpy(host).cuda()
    filled = xgrammar.allocate_token_bitmask(1, width).pin_memory()
    logits = pristine.clone()
    bitmask = filled.cuda()
    token = filled[0, :1].cuda()
    matcher = _matcher(spelled, trie)
    sampler = Sampler(gpu, trie=trie)
    rows = list(logits)
    options = {"out": token, "stream": torch.cuda.current_stream()}

    def theirs() -> None:
        for row in rows:
            matcher.fill_next_token_bitmask(filled)
            bitmask.copy_(filled, non_blocking=True)
            xgrammar.apply_token_bitmask_inplace(row, bitmask)
            got.append(torch.argmax(row).item())
            if got[-1] in ends:
                matcher.reset()
            else:
                matcher.accept_token(got[-1])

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

    def check() -> None:
        expect_equal(got, expected, "The names")

    runs: dict[str, Callable[[], None]] = {
        ON_THE_HOST: theirs,
        CALLED: partial(ours, [partial(sampler, row, **options) for row in rows]),
        BOUND: partial(ours, [sampler.bind(row, **options) for row in rows]),
    }
    timer = partial(wall_timer, per=len(rows), before=reset, after=check)
    return interleave(gpu, {arm: partial(timer, run=run) for arm, run in runs.items()}, seed=seed, rounds=2)
