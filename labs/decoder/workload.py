"""The model, prompts and tool names of `decoder`, and its requests, each checked against NumPy."""

import shutil
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from common.checks.real_prompts import real_prompts
from labkit.decode import DEAD_END, Checkpoint, Decoder, Trie, load_checkpoint, load_tools
from labkit.decode.grammar import Tokenizer
from labkit.decode.model import neox
from labkit.decode.request import Engine
from labkit.decode.tiny import KERNELS, Memory
from labkit.decode.verify.coherence import check_coherence
from labkit.errors import UsageError, WrongResult
from labkit.gpu import Gpu

Tokens = tuple[int, ...]
BLIND = "prompt-blind"
_SEES_ALL, _SEES_FOUR = "= at <= cached;", "= at <= cached && at + 3 >= cached;"  # in attention.cuh
_VERBS = "get list create update delete search merge close assign export archive summarise"
_NOUNS = "issue pull_request calendar_event file user_profile invoice branch label_set message workflow_run"


@dataclass
class Workload:
    """A model, its prompts and its tool names. Nothing is loaded until an experiment asks for it."""

    model: str
    tools: str
    prompt_tokens: int
    new_tokens: int
    bound: float
    seed: int
    _checked: set[object] = field(default_factory=set)

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return load_checkpoint(self.model)

    @property
    def folder(self) -> Path:
        return Path(self.checkpoint.folder or "")

    @cached_property
    def prompts(self) -> list[Tokens]:
        return real_prompts(Tokenizer(self.folder), self.checkpoint.config.positions, seed=self.seed)

    def prompt(self, number: int) -> Tokens:
        text = self.prompts[-1]
        start = number * self.prompt_tokens % (len(text) - self.prompt_tokens)
        return text[start : start + self.prompt_tokens]

    @cached_property
    def names(self) -> Sequence[Tokens]:
        if not self.tools:
            made_up = [f" {verb}_{noun}" for verb in _VERBS.split() for noun in _NOUNS.split()]
            return tuple(Tokenizer(self.folder).encode(made_up))
        listed = load_tools(self.tools, self.folder, suffix="")
        if isinstance(listed.names[0], str):  # and not token ids
            listed = load_tools(self.tools, self.folder, prefix=" ", suffix="")
        return listed.sequences

    @cached_property
    def trie(self) -> Trie:
        return self._trie_of(self.names)

    @cached_property
    def long_trie(self) -> Trie:
        """Strings names together to `new_tokens`, so that a constrained reply is as long as a free one."""
        names = self.names
        length = self.new_tokens
        strung = []
        for first in range(len(names)):
            in_turn = (names[number % len(names)] for number in range(first, first + length))
            strung.append([token for name in in_turn for token in name][:length])
        return self._trie_of(strung)

    @cached_property
    def name_cap(self) -> int:
        return max(map(len, self.names)) + 1

    def _trie_of(self, names: Sequence[Sequence[int]]) -> Trie:
        return Trie.build(names, self.checkpoint.config.end_tokens, self.checkpoint.config.vocabulary)

    def memory(self, gpu: Gpu) -> Memory:
        return Memory(gpu, self.checkpoint, self.checkpoint.config.positions)

    def decoder(self, gpu: Gpu, engine: str | Callable[[Memory], Engine]) -> Decoder:
        """Makes a decoder from an engine's name, or from a loop around the tiny engines' kernels."""
        built = engine if isinstance(engine, str) else engine(self.memory(gpu))
        return Decoder(gpu, self.checkpoint, engine=built)

    def reference(self, tokens: Sequence[int], first: int) -> Any:
        return neox.logits(self.checkpoint, tokens, first)

    def check(self, prompt: Tokens, reply: Tokens, length: int, trie: Trie | None = None) -> None:
        """Checks that `reply` has `length` tokens, each the reference's choice or a near-tie with it."""
        case = prompt, reply, length, trie
        if case in self._checked:
            return
        node = 0
        for row, token in zip(self.reference(prompt + reply[:-1], len(prompt) - 1), reply, strict=True):
            if trie:
                best = row[trie.allowed(node)].max()
                node = trie.advance(node, token)
            else:
                best = row.max()
            if len(reply) != length or node == DEAD_END or not best - row[token] <= 2 * self.bound:
                raise WrongResult(f"A timed reply is not the reference's: {reply}")
        self._checked.add(case)

    def request(self, decoder: Decoder, length: int, trie: Trie | None = None, which: int = 1) -> float:
        """Times one request, in microseconds, and checks its reply."""
        prompt = self.prompt(which)
        ends = None if trie else ()
        decoder.forget()  # or the chain engine would not read the prompt again
        start = time.perf_counter_ns()
        reply = decoder.generate(prompt, length, trie=trie, end_tokens=ends)
        elapsed = time.perf_counter_ns() - start
        self.check(prompt, reply.tokens, length, trie)
        return elapsed / 1000

    def times(self, decoder: Decoder, trie: Trie | None = None) -> dict[str, float]:
        """Times a whole request over its tokens, one step with the prompt taken out, and the first token."""
        whole = self.request(decoder, self.new_tokens, trie)
        first = self.request(decoder, 1, trie)
        return {
            "us": whole / self.new_tokens,
            "step_us": (whole - first) / (self.new_tokens - 1),
            "first_us": first,
        }

    def judge(
        self, decoders: Mapping[str, Decoder], reference: Any, prompts: Sequence[Tokens]
    ) -> pd.DataFrame:
        """Runs the coherence check. Only the decoder named BLIND may fail it."""
        table = check_coherence(decoders, reference, prompts, self.trie, self.names, self.bound)
        honest = table[table["decoder"] != BLIND]
        unused = honest[honest["cases"] == 0]
        if len(unused):
            raise UsageError(f"No prompt exercises {unused['check'].iloc[0]} at this logit_bound: lower it.")
        failed = honest[honest["failures"] > 0]
        if len(failed):
            raise WrongResult(
                f"The decoder is not coherent, so it gets no timing: {failed.to_dict('records')}"
            )
        return table.assign(prompts=len(prompts))

    def prompt_blind(self, gpu: Gpu, engine: str) -> Decoder:
        """Makes a decoder whose attention sees only the last four positions."""
        with tempfile.TemporaryDirectory() as folder:
            write_blind_kernels(Path(folder))
            return Decoder(gpu, self.checkpoint, engine=engine, kernels=folder)

    def agreement(self, prompt: Tokens, reply: Tokens) -> float:
        """Gives the share of a baseline's tokens that are the reference's. float16 cannot meet our bound."""
        logits = self.reference(prompt + reply[:-1], len(prompt) - 1)
        return float(np.mean(logits.argmax(1) == reply))


def write_blind_kernels(folder: Path) -> None:
    """Copies the tiny engines' kernels into `folder`, with one line of their attention changed."""
    shutil.copytree(KERNELS, folder, dirs_exist_ok=True)
    attention = folder / "attention.cuh"
    attention.write_text(attention.read_text().replace(_SEES_ALL, _SEES_FOUR))


def sizes(memory: Memory) -> dict[str, int]:
    """Gives the sizes of the model as the tiny engines hold it."""
    config = memory.layout.config
    return {
        "layers": config.layers,
        "parts": memory.layout.parts,
        "positions": config.positions,
        "head_size": config.head_dim,
        "step_bytes": memory.layout.streamed_bytes,
        "head_bytes": 2 * config.vocabulary * config.hidden,
        "weight_bytes": memory.weights.nbytes,
        "cache_bytes": memory.cache.nbytes,
    }
