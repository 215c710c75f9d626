"""Greedy decoding at batch one, a whole request in one graph launch. docs/decoder.md is its manual."""

import operator
import os
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from labkit.decode.decoder.engines import KERNELS, Memory, Run, resident, staged
from labkit.decode.decoder.layout import REQUEST
from labkit.decode.grammar.trie import MAX_END_TOKENS, Trie
from labkit.decode.model.checkpoint import Checkpoint
from labkit.errors import LabkitError, Unsupported, UsageError
from labkit.gpu import DeviceArray, Gpu
from labkit.gpu.l2 import set_aside

Reason = Literal["end", "cap", "cancelled", "dead end"]
_REASONS: dict[int, Reason] = {1: "end", 2: "cap", 3: "cancelled", 4: "dead end"}  # Status, in request.cuh
_STATUS_SHIFT, _NO_TOKEN, _LOGITS_ROWS = 28, 2**32 - 1, 256
_HEADER = struct.Struct(REQUEST)


@dataclass(frozen=True)
class Reply:
    tokens: tuple[int, ...]  # the end token included, if one came
    reason: Reason


class Decoder:
    """One request at a time, on `gpu`'s stream and in its memory.

    `engine` is "resident", "staged", or "auto" for the first that suits the card and the model. `l2_window`
    needs the staged engine, and holds a set-aside for as long as `gpu`. `kernels` is a folder with an edited
    copy of the `kernels` beside this file.
    """

    def __init__(
        self,
        gpu: Gpu,
        checkpoint: Checkpoint,
        *,
        engine: str | Callable[[Memory], Run] = "auto",
        l2_window: bool = False,
        kernels: str | os.PathLike[str] = KERNELS,
    ) -> None:
        if not isinstance(checkpoint, Checkpoint):
            raise UsageError("A Decoder takes what load_checkpoint returns, not a name or a path.")
        if not callable(engine) and engine not in ("auto", "resident", "staged"):
            raise UsageError(f"The engine is auto, resident or staged, not {engine!r}.")
        if l2_window and engine not in ("auto", "staged"):
            raise UsageError(
                "l2_window is for the staged engine: the resident one reads its weights only once."
            )
        self.config, self._gpu = checkpoint.config, gpu
        self._memory = memory = Memory(gpu, checkpoint, Path(kernels))
        if l2_window:
            gpu.own(ExitStack(), ExitStack.close).enter_context(set_aside(memory.weights.nbytes))
        self.engine, self._run = _build(memory, "staged" if l2_window else engine, l2_window)
        self._trie: Trie | None = None
        self._trie_words = gpu.empty(4096, np.uint32)
        self._open: Stream | None = None
        self._released = False
        gpu.own(self, Decoder._release)

    def generate(
        self,
        prompt: Sequence[int],
        max_tokens: int,
        *,
        trie: Trie | None = None,
        end_tokens: Iterable[int] | None = None,
    ) -> Reply:
        """Up to `max_tokens` tokens after `prompt`. `end_tokens` replace the model's; a trie has its own."""
        return self.stream(prompt, max_tokens, trie=trie, end_tokens=end_tokens).wait()

    def stream(
        self,
        prompt: Sequence[int],
        max_tokens: int,
        *,
        trie: Trie | None = None,
        end_tokens: Iterable[int] | None = None,
    ) -> "Stream":
        """Start the same request without waiting. An earlier one that is still running is cancelled."""
        ids, cap = self._checked(prompt, "prompt"), _whole(max_tokens, "max_tokens")
        if cap < 1:
            raise UsageError(f"max_tokens is 1 or more, not {cap}.")
        if len(ids) + cap > self.config.positions:
            raise UsageError(
                f"A prompt of {len(ids):,} tokens and {cap:,} new ones do not fit this model's "
                f"{self.config.positions:,} positions: shorten the prompt or lower max_tokens."
            )
        if trie is not None and end_tokens is not None:
            raise UsageError("A trie has its own end tokens: give them when it is built.")
        ends = self.config.end_tokens
        if end_tokens is not None:
            listed = list(end_tokens) if isinstance(end_tokens, Iterable) else [end_tokens]
            ends = tuple(self._checked(listed, "list of end tokens").tolist()) if listed else ()
        if len(ends) > MAX_END_TOKENS:
            raise UsageError(f"There can be {MAX_END_TOKENS} end tokens, not {len(ends)}.")
        return self._start(ids, cap, len(ids) - 1, ends, trie)

    def cancel(self) -> None:
        """Stop the running request within a step or two. Any thread may call this."""
        if not self._released:
            self._memory.cancel.host[0] = 1

    def logits(self, tokens: Sequence[int], first: int = 0) -> NDArray[np.float32]:
        """The logits after each of `tokens` from position `first` on, for checking against a reference."""
        ids, first = self._checked(tokens, "sequence"), _whole(first, "first")
        if not 0 <= first < len(ids):
            raise UsageError(f"first is a position from 0 to {len(ids) - 1}, not {first}.")
        if len(ids) > self.config.positions:
            raise UsageError(
                f"{len(ids):,} tokens do not fit this model's {self.config.positions:,} positions."
            )
        found = []
        with self._gpu.scope() as scope:
            rows = scope.empty((min(_LOGITS_ROWS, len(ids) - first), self.config.vocabulary), np.float32)
            for start in range(first, len(ids), _LOGITS_ROWS):  # a whole context's would take hundreds of MiB
                part = ids[: start + _LOGITS_ROWS]
                if self._start(part, 1, start, logits=rows).wait().reason == "cancelled":
                    raise LabkitError("The request was cancelled before all its logits were computed.")
                found.append(rows[: len(part) - start].get())
        return found[0] if len(found) == 1 else np.concatenate(found)

    def _start(
        self,
        ids: NDArray[Any],
        cap: int,
        first_scored: int,
        ends: tuple[int, ...] = (),
        trie: Trie | None = None,
        logits: DeviceArray | None = None,
    ) -> "Stream":
        if trie is not None and trie is not self._trie:
            self._check_trie(trie)
        if self._open and not self._open.finished:
            self.cancel()
            self._open.wait()
        memory, pointers = (
            self._memory,
            (0 if trie is None else self._upload(trie), 0 if logits is None else logits.pointer),
        )
        progress, limits = (0, ids[0], 0, 0), (len(ids), first_scored, len(ids) + cap - 2, 0)
        unused = [_NO_TOKEN] * (MAX_END_TOKENS - len(ends))
        _HEADER.pack_into(memory.from_host.host.data, 0, *progress, *pointers, *limits, *ends, *unused)
        memory.from_host.host[_HEADER.size // 4 :][: len(ids)] = ids
        memory.outbox.host[:cap] = memory.cancel.host[0] = 0
        self._run()
        self._open = Stream(memory, cap)
        return self._open

    def _check_trie(self, trie: Trie) -> None:
        if not isinstance(trie, Trie):
            raise UsageError(f"trie takes a Trie, such as load_tools(...).trie, not a {type(trie).__name__}.")
        if (largest := max(int(trie.token.max()), *trie.end_tokens)) >= self.config.vocabulary:
            raise UsageError(
                f"The trie holds the token {largest:,}, and this model has {self.config.vocabulary:,}: "
                "build it with the model's own tokenizer."
            )

    def _upload(self, trie: Trie) -> int:
        if trie is not self._trie:
            words, self._trie = trie.words(), None
            if len(words) > len(self._trie_words):  # doubling bounds what the outgrown buffers hold
                self._trie_words = self._gpu.empty(2 * len(words), np.uint32)
            self._trie_words[: len(words)].set(words)
            self._trie = trie
        return self._trie_words.pointer

    def _checked(self, tokens: Sequence[int], what: str) -> NDArray[Any]:
        if self._released:
            raise UsageError("This Decoder's Gpu scope has ended, and its memory with it.")
        try:
            ids = np.asarray(tokens)
        except (TypeError, ValueError):
            ids = np.asarray(None)
        if ids.shape == (0,):
            raise UsageError(f"The {what} is empty: it needs one token at least.")
        if ids.ndim != 1 or ids.dtype.kind not in "iu":
            raise UsageError(f"The {what} must be one flat sequence of token ids: tokenise text first.")
        if not 0 <= (worst := ids.min() if ids.min() < 0 else ids.max()) < self.config.vocabulary:
            raise UsageError(f"The {what} has the id {worst}, outside 0 to {self.config.vocabulary - 1:,}.")
        return ids

    def _release(self) -> None:
        self._released = True
        if self._open:
            self._open._keep()  # the scope has synchronised, and the outbox is about to be freed


class Stream:
    """A request under way. Iterating yields its tokens as they arrive, and `wait` gives the whole reply."""

    def __init__(self, memory: Memory, cap: int) -> None:
        self._memory, self._cap = memory, cap
        self._words: list[int] | None = None  # a copy of the outbox, which the next request reuses

    @property
    def finished(self) -> bool:
        return self._words is not None

    def __iter__(self) -> Iterator[int]:
        for index in range(self._cap):
            word = self._poll(index) if self._words is None else self._words[index]
            if token := word % 2**_STATUS_SHIFT:
                yield token - 1
            if word >> _STATUS_SHIFT:
                return

    def wait(self) -> Reply:
        if self._words is None:
            self._memory.gpu.sync()
        words = [word for word in self._keep() if word]
        last = words.pop()
        status, token = divmod(last, 2**_STATUS_SHIFT)
        return Reply(tuple(word - 1 for word in ([*words, token] if token else words)), _REASONS[status])

    def _keep(self) -> list[int]:
        if self._words is None:
            self._words = self._memory.outbox.host[: self._cap].tolist()
        return self._words

    def _poll(self, index: int) -> int:
        try:
            return self._memory.outbox.wait(index)
        except LabkitError:
            self._memory.gpu.sync()  # names a crash, or outlasts a long prompt
            return self._memory.outbox.wait(index)


def _build(memory: Memory, engine: str | Callable[[Memory], Run], window: bool) -> tuple[str, Run]:
    if callable(engine):
        return "custom", engine(memory)
    if engine != "staged":
        try:
            return "resident", resident(memory)
        except Unsupported:
            if engine == "resident":
                raise
    return "staged", staged(memory, window=window)


def _whole(number: int, name: str) -> int:
    try:
        return operator.index(number)
    except TypeError:
        raise UsageError(f"{name} is a whole number, not {number!r}.") from None
