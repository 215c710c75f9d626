"""A decoder that is scripted to a call, and the checks on one that is not."""

import string
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from labkit.decode import Decoder
from labkit.decode.engine import WIDTH, Chain, Pass
from labkit.decode.request import Engine, Request, Run, capture_pass
from labkit.decode.sampler import unpack
from labkit.errors import UsageError
from labkit.gpu import DeviceArray, Gpu, Launch, Source
from labkit.gpu.defines import with_defines
from labkit.gpu.graphs import set_attribute
from labkit.measure import Timer, expect_equal, held_timer
from tool_call.calls import CONTEXT, MOST_TOKENS, Call, Suite
from tool_call.own_calls import FLAG, FREE_TEXT, TEXT

_CAP = 2 * MOST_TOKENS
_FRAME = 16  # tokens, after which a call of `in_one_state` is inside its value


class Scripted:
    """`engine(chain, follow_script)` makes the loop."""

    def __init__(
        self, gpu: Gpu, suite: Suite, source: Source, engine: Callable[[Chain, Launch], Run]
    ) -> None:
        self.gpu = gpu
        self.kernels = gpu.load(with_defines(source, {"WIDTH": WIDTH}))
        self.chain = chain = Chain(gpu, suite.model, CONTEXT)
        self._script = gpu.zeros(_CAP, np.uint32)
        logits = chain.forward.logits
        inputs = chain.next_pass.table, chain.posted, self._script, _CAP
        self.follow = self.kernels["follow_script"].bind(1, WIDTH, *inputs, logits, logits.shape[1])
        set_attribute(self.follow.kernel.function, "PREFERRED_SHARED_MEMORY_CARVEOUT", 100)  # as the chain's
        self._decoder = Decoder(gpu, suite.model, engine=Engine(chain, engine(chain, self.follow)))

    def load(self, call: Call) -> None:
        """Leaves its script and its grammar on the card, and its prompt in the cache."""
        self._script.set(np.pad(np.array(call.script, np.uint32), (0, _CAP - len(call.script)), "edge"))
        self._call, self._prompt = call, np.array(call.prompt)
        self.sample()

    def sample(self, skip: bool = False, draft: bool = True, allowed_rows: bool = True) -> dict[str, float]:
        call, self.chain.allowed_rows = self._call, allowed_rows
        is_baseline = not (skip or draft)  # which is spared its pass for the end token
        expected, cap = (call.tokens, len(call.tokens)) if is_baseline else (call.script, _CAP)
        start = time.perf_counter_ns()
        reply = self._decoder.generate(self._prompt, cap, grammar=call.grammar, skip=skip, draft=draft)  # type: ignore[arg-type]
        elapsed = time.perf_counter_ns() - start
        expect_equal(reply.tokens, expected, f"The call {call.case.id}")
        return {"us": elapsed / 1000, "passes": self.chain.constrained.passes}

    def replayed(self, launches: list[Launch]) -> Run:
        return self.chain.launcher(capture_pass(self.gpu, launches))


_PROSE = FREE_TEXT.call["arguments"]["text"]
# No three digits in a row come twice, or a draft would copy what followed the wrong ones.
_DIGITS = int("".join(f"{high}0{low}" for high in range(1, 8) for low in range(1, 8)))
_FLAGS = {f"flag_{letter}": FLAG for letter in string.ascii_lowercase}
_MANY_KEYS = {"type": "object", "properties": _FLAGS, "required": list(_FLAGS)}
#: The schema and the value of a call's one argument, and any text before the call.
STATES: dict[str, tuple[dict[str, Any], Any, str]] = {
    "a number": ({"type": "integer"}, _DIGITS, ""),
    "a string": (TEXT, _PROSE, ""),
    "a string with a length limit": (TEXT | {"maxLength": 10_000}, _PROSE, ""),
    "a string that may be a constant": ({"anyOf": [TEXT, {"const": _PROSE}]}, _PROSE, ""),
    "a string with a pattern and a limit": (TEXT | {"pattern": "^[^<>]*$", "maxLength": 10_000}, _PROSE, ""),
    "an object of many keys": (_MANY_KEYS, dict.fromkeys(_FLAGS, True), ""),
    "text before a call": ({"type": "integer"}, 7, _PROSE),
}


def in_one_state(suite: Suite, state: str) -> Call:
    """A reply that stays long in that state. The question holds it too, so that drafts of it are right."""
    schema, value, before = STATES[state]
    tool = {"name": "f", "parameters": {"type": "object", "properties": {"x": schema}, "required": ["x"]}}
    case = replace(FREE_TEXT, tools=[tool], call={"name": "f", "arguments": {"x": value}})
    return suite.prepared(replace(case, messages=[{"role": "user", "content": before or case.text}]), before)


def passes_before_four(call: Call, width: int) -> int:
    """Counts the passes before four in a row, inside the value, that each keep all of `width` tokens."""
    passes = call.passes(draft=width > 1)
    for first in range(1 + _FRAME // width, len(passes)):
        if passes[first : first + 4] == [Pass(width, kept=width)] * 4:
            return first
    raise UsageError(f"This tokenizer leaves no four passes of {width} tokens in a long value.")


def _begin_guided(chain: Chain, call: Call, words: DeviceArray, cap: int, *, draft: bool) -> None:
    """For a caller that launches the passes itself. `words` is the call's grammar, on the card."""
    prompt = np.array(call.prompt)
    chain.post(Request(prompt, cap, len(prompt) - 1, grammar=words.pointer, draft=draft))
    chain.constrained.begin()


class Passes:
    """Four passes from the middle of a call, under its grammar and with none, at the same positions."""

    def __init__(self, rig: Scripted, call: Call, width: int) -> None:
        rig.load(call)
        self._rig, self._call, self._width, chain = rig, call, width, rig.chain
        self._words = rig.gpu.array(call.grammar.words())
        *guided, choose = chain.constrained.one_pass()
        self._guided = rig.replayed([*guided, rig.follow, choose])
        *plain, choose = chain.sampled.one_pass()
        self._plain = rig.replayed([*plain, rig.follow, choose])
        self._before = passes_before_four(call, width)
        self._start_guided()
        self._position = chain.next_pass.get().cached

    def guided(self, gpu: Gpu) -> Timer:
        return self._timer(gpu, self._guided, self._start_guided)

    def plain(self, gpu: Gpu) -> Timer:
        return self._timer(gpu, self._plain, self._start_plain)

    def _timer(self, gpu: Gpu, replay: Run, start: Run) -> Timer:
        return held_timer(gpu, lambda: [replay() for _ in range(4)], per=4, before=start, after=self._check)

    def _start_guided(self) -> None:
        _begin_guided(self._rig.chain, self._call, self._words, _CAP, draft=self._width > 1)
        for _ in range(self._before):
            self._guided()

    def _start_plain(self) -> None:
        """Sixteen tokens a pass are read as a prompt, with logits for each."""
        text = np.array(
            [*self._call.prompt, *self._call.script][
                : self._position + (1 if self._width == 1 else 4 * WIDTH)
            ]
        )
        self._start_guided()  # which fills the cache
        self._rig.gpu.sync()
        self._rig.chain.post(Request(text, _CAP, self._position))
        self._rig.chain.sampled.begin()

    def _check(self) -> None:
        chain = self._rig.chain
        written = chain.reply(_CAP)
        expect_equal(written, self._call.script[: len(written)], "The reply so far")
        expect_equal(chain.cache.length, self._position + 4 * self._width, "The tokens that four passes read")


def unscripted(gpu: Gpu, suite: Suite, calls: list[Call], cap: int = 32) -> list[dict[str, object]]:
    """The weights choose. Each token must be the best that the CPU's grammar allows, whatever was drafted."""
    decoder, chain, rows = (
        Decoder(gpu, suite.model, context=CONTEXT),
        Chain(gpu, suite.model, CONTEXT),
        list[Any](),
    )
    for call in calls:
        ask = partial(decoder.generate, call.prompt, cap, grammar=call.grammar)
        reply = ask(draft=False).tokens
        allowed = [call.grammar.allowed(reply[:n]) for n in range(len(reply))]
        logits = decoder.logits([*call.prompt, *reply[:-1]], len(call.prompt) - 1)
        expect_equal(
            reply, [ids[row[ids].argmax()] for ids, row in zip(allowed, logits, strict=True)], "The choices"
        )
        expect_equal(ask().tokens, reply, "The reply with drafts")
        expect_equal(ask(skip=True).tokens, ask(skip=True, draft=False).tokens, "The reply with skipping")
        _begin_guided(chain, call, gpu.array(call.grammar.words()), cap, draft=False)
        launches = chain.constrained.one_pass()
        for step in range(1 - -(-chain.unread // WIDTH), len(reply)):
            row = chain.next_pass.get().first_scored
            for launch in launches:
                launch()
            if step >= 0:
                on_card = np.flatnonzero(
                    unpack(chain.constrained.masks[row].get()[None], suite.model.config.vocabulary)
                )
                expect_equal(on_card, allowed[step], "The card's mask")
        rows.append({"call": call.case.id, "masks": len(reply), "text": call.grammar.text(reply)})
    return rows
