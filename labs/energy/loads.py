"""The work whose energy is measured. Each function does a short piece of it, and counts what it has done."""

import time
from collections.abc import Callable

import numpy as np

from common.calls.call import Call, Scriptwriter
from common.calls.own_calls import OWN_CALLS
from common.calls.padded_tokenizer import SMOLLM2
from common.calls.scripted import Scripted, tail_loop
from common.models import Model
from common.variants import Variant
from energy.arms import DRAFTED, IDLE, PROMPT, SLEEPING, SPINNING, TOKENS, UNDRAFTED
from labkit.decode import Checkpoint
from labkit.decode.grammar import TokenizerUnavailable
from labkit.errors import WrongResult
from labkit.gpu import Gpu, Source

Load = Callable[[], float]
VARIANTS = [Variant("1b", format) for format in TOKENS]
PROMPT_TOKENS, SLEEP_US = 2048, 10
_REPLY_TOKENS = 32
_WAIT_S = 0.02
_USUAL_CALL = "convert_currency"  # its tokens and its passes are near the means of all 24


def waits(gpu: Gpu, source: Source, multiprocessors: int) -> dict[str, Load]:
    """These count seconds."""
    never_set, polls = gpu.zeros(1, np.uint32), gpu.empty(1, np.uint32)

    def idle() -> float:
        start = time.perf_counter()
        time.sleep(_WAIT_S)
        return time.perf_counter() - start

    def waiting(sleep_us: int) -> Load:
        arguments = never_set, 1000 * sleep_us, round(1e9 * _WAIT_S), polls
        launch = gpu.load(source)["wait_for"].bind(multiprocessors, 256, *arguments)

        def wait() -> float:
            launch()
            us_a_poll = 1e6 * _WAIT_S / polls.get()[0]
            if (us_a_poll > SLEEP_US / 2) != bool(sleep_us):
                raise WrongResult(f"A wait that sleeps for {sleep_us} µs polled every {us_a_poll:.1f} µs.")
            return _WAIT_S

        return wait

    return {IDLE: idle, SPINNING: waiting(0), SLEEPING: waiting(SLEEP_US)}


def tokens(gpu: Gpu, models: dict[str, Model]) -> dict[str, Load]:
    """These count tokens. Every reply must equal the first to its request."""

    def writing(model: Model) -> Load:
        decoder, prompt = model.decoder(gpu), model.prompt()

        def write() -> float:
            model.request(decoder, prompt, _REPLY_TOKENS)
            return _REPLY_TOKENS

        return write

    wide = models["16_bits"]
    reader, text = wide.decoder(gpu, context=PROMPT_TOKENS + 1), wide.prompt(PROMPT_TOKENS)

    def read() -> float:
        reader.forget()
        wide.request(reader, text, 1)
        return PROMPT_TOKENS

    return {TOKENS[format]: writing(model) for format, model in models.items()} | {PROMPT: read}


def a_call(checkpoint: Checkpoint) -> Call | None:
    """Prepares one of our own calls. Gives None if the tokenizer cannot be had."""
    [case] = (case for case in OWN_CALLS if case.id == _USUAL_CALL)
    try:
        return Scriptwriter(SMOLLM2, checkpoint.config.vocabulary).prepared(case)
    except TokenizerUnavailable:
        return None


def calls(gpu: Gpu, model: Model, script: Source, call: Call) -> dict[str, Load]:
    """These count calls, from the end of the prompt. Every one must equal its script."""
    rig = Scripted(gpu, model.checkpoint, script, tail_loop)
    rig.load(call)

    def calling(draft: bool) -> Load:
        def call_once() -> float:
            rig.sample(draft=draft)
            return 1

        return call_once

    return {DRAFTED: calling(True), UNDRAFTED: calling(False)}
