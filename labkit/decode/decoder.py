"""Decoding at batch one, a whole request with no help from the host. docs/decoder.md is its manual."""

import operator
import os
import secrets
import traceback
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from labkit.decode.grammar.grammar import Grammar
from labkit.decode.grammar.trie import MAX_END_TOKENS, Trie
from labkit.decode.model import cost
from labkit.decode.model.checkpoint import Checkpoint
from labkit.decode.model.config import Config
from labkit.decode.model.narrowing import in_fp8
from labkit.decode.request import Engine, Loop, Request
from labkit.decode.request.constraints import Uploaded
from labkit.decode.request.mailbox import Priority
from labkit.decode.request.stream import Reply, Stream
from labkit.decode.sampler.settings import GREEDY, Sampling
from labkit.decode.selection import Builder, usual_context
from labkit.errors import LabkitError, UsageError
from labkit.gpu import Gpu

_LOGITS_ROWS = 256  # at a time, since a whole context's would take hundreds of MiB


class SecondEngine(UserWarning):
    """A greedy engine got a request that it cannot serve, so the chain is built beside it."""


class Decoder:
    """One request at a time, on `gpu`'s stream and in its memory.

    `context` is the most tokens in a prompt and its reply. The chain's cache grows up to that. `engine` is
    "chain", "resident", "staged", or "auto" for the one that suits the card and the model. `l2_window` needs
    the staged engine, and holds a set-aside for as long as `gpu`. `kernels` is an edited copy of the
    engine's folder. `priority` is "high", or CUDA's own number: 0, or below it for a higher one.
    `loop` repeats the pass by a "tail" launch, or by a "while" node, which is only for a card of your own.
    `exact_reuse` reads every prompt by ordinary passes: slowly, but to the same bits whatever the cache held.
    `weights="fp8"` rounds the layers' matrices to FP8 as they load, with a scale for each row.
    """

    def __init__(
        self,
        gpu: Gpu,
        checkpoint: Checkpoint,
        *,
        engine: str | Engine = "auto",
        l2_window: bool = False,
        kernels: str | os.PathLike[str] | None = None,
        context: int | None = None,
        priority: Priority = 0,
        loop: Loop = "tail",
        exact_reuse: bool = False,
        weights: Literal["fp8"] | None = None,
    ) -> None:
        if not isinstance(checkpoint, Checkpoint):
            raise UsageError("A Decoder takes what load_checkpoint returns, not a name or a path.")
        if weights not in (None, "fp8"):
            raise UsageError(f'weights is "fp8", or None for the checkpoint\'s own, not {weights!r}.')
        self._gpu = gpu
        self.config = checkpoint.config
        if isinstance(engine, Engine):
            settings = l2_window, kernels, context is not None, priority, loop != "tail", exact_reuse, weights
            if any(settings):
                raise UsageError("An Engine of your own has its settings already: pass it alone.")
            context = engine.mailbox.context
            priority = engine.mailbox.priority
        self.context = (
            usual_context(self.config) if context is None else _checked_context(context, self.config)
        )
        if weights:
            checkpoint = gpu.once(_in_fp8, checkpoint)  # once, so that Decoders share the narrow weights
        self._builder = Builder(gpu, checkpoint, self.context, priority, loop, exact_reuse)
        if not isinstance(engine, Engine):
            engine = self._builder.build(engine, l2_window, None if kernels is None else Path(kernels))
        self.engine = engine.name
        self._usual = engine
        self._sampling = engine if engine.mailbox.samples else None
        self._latest = engine
        self._constraint = Uploaded(gpu, self.config.vocabulary)
        self._open: Stream | None = None
        self._forgetting = False
        self._released = False
        gpu.own(self, Decoder._release)

    def generate(
        self,
        prompt: Sequence[int],
        max_tokens: int,
        *,
        trie: Trie | None = None,
        end_tokens: Iterable[int] | None = None,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        seed: int | None = None,
        grammar: Grammar | None = None,
        skip: bool = False,
        draft: bool = True,
    ) -> Reply:
        """Writes up to `max_tokens` tokens after `prompt`. `end_tokens` replace the model's.

        A temperature of 0 is greedy. Without a `seed`, each request draws a fresh one.
        A `trie` or a `grammar` has its own end tokens. Under a grammar, `draft` adds guesses to a pass and
        keeps those that the model would have written. `skip` writes forced tokens without asking the model,
        which saves passes and can change the reply.
        """
        stream = self.stream(
            prompt,
            max_tokens,
            trie=trie,
            end_tokens=end_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed,
            grammar=grammar,
            skip=skip,
            draft=draft,
        )
        return stream.wait()

    def stream(
        self,
        prompt: Sequence[int],
        max_tokens: int,
        *,
        trie: Trie | None = None,
        end_tokens: Iterable[int] | None = None,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        seed: int | None = None,
        grammar: Grammar | None = None,
        skip: bool = False,
        draft: bool = True,
    ) -> Stream:
        """Starts the same request without waiting. An earlier one that is still running is cancelled."""
        ids = self._checked(prompt, "prompt")
        cap = _whole(max_tokens, "max_tokens")
        if cap < 1:
            raise UsageError(f"max_tokens is 1 or more, not {cap}.")
        if len(ids) + cap > self.context:
            raise UsageError(
                f"A prompt of {len(ids):,} tokens and {cap:,} new ones do not fit {self._room()}: "
                "shorten the prompt or lower max_tokens."
            )
        self._constraint.check(trie, grammar)
        if (trie is not None or grammar) and end_tokens is not None:
            raise UsageError(
                f"A {'grammar' if grammar else 'trie'} has its own end tokens: give them when it is built."
            )
        ends = self._checked_ends(end_tokens)
        sampling = GREEDY  # which spares a greedy request some microseconds
        if (temperature, top_k, top_p, seed) != (0, None, 1, None):
            seed = secrets.randbits(64) if seed is None else seed
            sampling = Sampling.checked(self.config.vocabulary, temperature, top_k, top_p, seed)

        self._stop_running()
        request = Request(
            ids,
            cap,
            first_scored=len(ids) - 1,
            end_tokens=ends,
            sampling=sampling,
            trie=self._constraint.address(trie),
            grammar=self._constraint.address(grammar),
            skip=bool(skip),
            draft=bool(draft),
        )
        return self._start(request)

    def cancel(self) -> None:
        """Stops the running request within two passes, or a chunk of its prompt. Any thread may call this."""
        if not self._released:
            self._latest.mailbox.cancel.host[0] = 1

    def forget(self) -> None:
        """Makes the next request read its whole prompt, whatever it shares with the last."""
        self._forgetting = True

    def logits(self, tokens: Sequence[int], first: int = 0) -> NDArray[np.float32]:
        """Gives the logits after each of `tokens` from position `first` on, to check against a reference."""
        ids = self._checked(tokens, "sequence")
        first = _whole(first, "first")
        if not 0 <= first < len(ids):
            raise UsageError(f"first is a position from 0 to {len(ids) - 1}, not {first}.")
        if len(ids) > self.context:
            raise UsageError(f"{len(ids):,} tokens do not fit {self._room()}.")
        self._stop_running()
        found = []
        with self._gpu.scope() as scope:
            rows = scope.empty((min(_LOGITS_ROWS, len(ids) - first), self.config.vocabulary), np.float32)
            for start in range(first, len(ids), _LOGITS_ROWS):
                part = ids[: start + _LOGITS_ROWS]
                reply = self._start(Request(part, 1, first_scored=start, logits=rows.pointer)).wait()
                if reply.reason == "cancelled":
                    raise LabkitError("The request was cancelled before all its logits were computed.")
                found.append(rows[: len(part) - start].get())
        return found[0] if len(found) == 1 else np.concatenate(found)

    def _stop_running(self) -> None:
        if self._open and not self._open.finished:
            self.cancel()
            self._open.wait()

    def _start(self, request: Request) -> Stream:
        must_sample = request.sampling.temperature or request.grammar
        engine = self._sampling_engine() if must_sample else self._usual
        self._latest = engine
        if self._forgetting and engine.mailbox.samples:  # a greedy engine remembers nothing
            engine.mailbox.forget()
            self._forgetting = False
        reused = engine.mailbox.post(request)
        engine.run()
        self._open = Stream(engine.mailbox, request.cap, reused)
        return self._open

    def _sampling_engine(self) -> Engine:
        if self._sampling:
            return self._sampling
        mib = cost.resident_bytes(self.config, self.context) / 2**20
        warnings.warn(
            f"The {self.engine} engine is greedy and knows no grammar, so this request builds the chain "
            f"engine beside it, with a second copy of the weights and a cache: about {mib:,.0f} MiB. "
            'Pass engine="chain" to keep one copy.',
            SecondEngine,
            stacklevel=_callers_level(),
        )
        self._sampling = self._builder.build("chain")
        self._gpu.own(self, Decoder._release)  # again, so that it comes before this engine's memory is freed
        return self._sampling

    def _checked_ends(self, end_tokens: Iterable[int] | None) -> tuple[int, ...]:
        ends = self.config.end_tokens
        if end_tokens is not None:
            listed = list(end_tokens) if isinstance(end_tokens, Iterable) else [end_tokens]
            ends = tuple(self._checked(listed, "list of end tokens").tolist()) if listed else ()
        if len(ends) > MAX_END_TOKENS:
            raise UsageError(f"There can be {MAX_END_TOKENS} end tokens, not {len(ends)}.")
        return ends

    def _room(self) -> str:
        if self.context == self.config.positions:
            return f"this model's {self.context:,} positions"
        return f"this Decoder's context of {self.context:,} (context= takes up to {self.config.positions:,})"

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
        lowest = ids.min()
        worst = lowest if lowest < 0 else ids.max()
        if not 0 <= worst < self.config.vocabulary:
            raise UsageError(f"The {what} has the id {worst}, outside 0 to {self.config.vocabulary - 1:,}.")
        return ids

    def _release(self) -> None:
        self._released = True
        if self._open:
            self._open._keep()  # the scope has synchronised, and the outbox is about to be freed


def _in_fp8(_: Gpu, checkpoint: Checkpoint) -> Checkpoint:
    return in_fp8(checkpoint)


def _callers_level() -> int:
    """Gives the `stacklevel` that puts a warning on the line that called the decoder."""
    return sum(frame.filename == __file__ for frame in traceback.extract_stack())


def _checked_context(context: int, config: Config) -> int:
    positions = config.positions
    context = _whole(context, "context")
    if not 1 <= context <= positions:
        raise UsageError(f"context is from 1 to this model's {positions:,} positions, not {context:,}.")
    return context


def _whole(number: int, name: str) -> int:
    try:
        return operator.index(number)
    except TypeError:
        raise UsageError(f"{name} is a whole number, not {number!r}.") from None
