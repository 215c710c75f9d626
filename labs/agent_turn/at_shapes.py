"""A long turn at the 1b and 8b shapes, with random weights on both sides.

Ours is a whole request under the grammar, scripted to a right call, and a sample is the mean of six calls.
vLLM has no grammar, which favours it, and writes as many tokens as those calls have on average, rounded down.
Granted our passes, it writes only that many: as if its drafts were as good as ours, and cost nothing.
"""

import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from agent_turn.arms import GRANTED, OUR_PROMPT, OUR_TOKEN, OURS, VLLM, VLLM_PROMPT
from agent_turn.vllm_peer import Vllm
from common.calls.call import CONTEXT, Call, Scriptwriter
from common.calls.own_calls import OWN_CALLS
from common.calls.padded_tokenizer import SMOLLM2
from common.calls.scripted import Scripted, tail_loop
from common.first_token import Prompt, check_prompt, first_token
from common.variants import Variant, against_numpy, sampled_in_turn
from labkit.decode.model import SHAPES, config_json, cost
from labkit.errors import WrongResult
from labkit.gpu import Gpu, Source
from labkit.measure import Timer

TURN = Prompt(512, cached=5000)
VARIANTS = [Variant(shape, format) for shape in ("1b", "8b") for format in ("16_bits", "fp8", "int4")]
#: Numbers of conversations that ask vLLM at once. They share the cached tokens.
BATCHES = 2, 4, 8, 16, 32
_STEPS = 16
_LAYER = [f"self_attn.{name}_proj" for name in "qkvo"] + [
    f"mlp.{name}_proj" for name in ("gate", "up", "down")
]
_QUANTISED: dict[str, dict[str, Any]] = {
    "16_bits": {},
    "fp8": {"quant_method": "fp8", "activation_scheme": "dynamic"},
    "int4": {"quant_method": "gptq", "bits": 4, "group_size": 128, "desc_act": False, "sym": True}
    | {"modules_in_block_to_quantize": [_LAYER]},  # without which random weights stay in 16 bits
}


def batch_arm(conversations: int) -> str:
    return f"vLLM, {conversations} at once"


def _cache_bytes(variant: Variant) -> int:
    return cost.cache_bytes(SHAPES[variant.shape], CONTEXT + max(BATCHES) * (TURN.new + 64))


def _vllm_bytes(variant: Variant) -> float:
    return variant.stored_bytes() + _cache_bytes(variant) + 2 * 2**30


def fitting(card: Mapping[str, Any]) -> list[Variant]:
    """Lists the variants that fit the card twice."""
    return [variant for variant in VARIANTS if 2 * _vllm_bytes(variant) < card["memory_bytes"]]


def at_shapes(gpu: Gpu, card: Mapping[str, Any], script: Source, python: str, seed: int) -> pd.DataFrame:
    variants = fitting(card)
    device = gpu.device.device_id
    with Gpu(device) as own:
        against_numpy(own, variants, seed)
    writer = Scriptwriter(SMOLLM2, SHAPES["1b"].vocabulary)
    calls = _long_turns([writer.prepared(case) for case in OWN_CALLS])
    # An engine takes a minute or two to start, so a large card has them start together.
    together = sum(map(_vllm_bytes, variants)) < 0.8 * card["memory_bytes"]
    tables = []
    for group in [variants] if together else [[variant] for variant in variants]:
        with ExitStack() as all_of_them:
            stacks = {variant: all_of_them.enter_context(ExitStack()) for variant in group}
            engines = {each: stacks[each].enter_context(_started(each, python, device)) for each in group}
            for variant, vllm in engines.items():
                if vllm.weight_bytes > 1.25 * variant.stored_bytes():
                    raise WrongResult(f"vLLM's weights are too large for the {variant.name}.")
            for variant, vllm in engines.items():
                with stacks[variant], Gpu(device) as own:  # so that both free their weights
                    tables.append(_compared(own, variant, vllm, calls, script, seed))
    return pd.concat(tables)


def _long_turns(calls: Sequence[Call]) -> list[Call]:
    """Takes six calls, and puts other prompts before theirs. Drafts search that text, and find no call."""
    history = [token for call in calls for token in call.prompt]
    return [
        replace(call, prompt=[*history[: TURN.length - len(call.prompt)], *call.prompt])
        for call in calls[:: len(calls) // 6]
    ]


@contextmanager
def _started(variant: Variant, python: str, device: int) -> Iterator[Vllm]:
    config = config_json(SHAPES[variant.shape]) | {"architectures": ["LlamaForCausalLM"], "dtype": "bfloat16"}
    if quantised := _QUANTISED[variant.format]:
        config["quantization_config"] = quantised
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        # The model's path is a key of vLLM's compile cache, so it must be the same in every run.
        random_weights = {"model": ".", "load_format": "dummy", "skip_tokenizer_init": True}
        # It caches blocks of 16, so it reads a few more than the 512 tokens that its graphs take by default.
        graphs = {"max_cudagraph_capture_size": TURN.new + 16}
        arguments = {"max_model_len": CONTEXT, "compilation_config": graphs, **random_weights}
        with Vllm(python, device, _cache_bytes(variant), folder, **arguments) as vllm:
            yield vllm


def _compared(
    gpu: Gpu, variant: Variant, vllm: Vllm, calls: Sequence[Call], script: Source, seed: int
) -> pd.DataFrame:
    model = variant.model(seed)
    check_prompt(gpu, model, TURN)
    rig = Scripted(gpu, model.checkpoint, script, tail_loop)
    decoder = model.decoder(gpu, context=TURN.length + _STEPS + 1)
    tokens = int(fmean(len(call.script) for call in calls))
    passes = int(fmean(len(call.passes()) for call in calls))
    rng = np.random.default_rng(seed)
    cached = calls[0].prompt[: TURN.cached]

    def our_turn(call: Call) -> float:
        rig.load(call)
        rig.chain.cache.forget(keep=TURN.cached)
        return rig.sample()["us"]

    def their_turns(length: int, conversations: int = 1) -> float:
        new = rng.integers(model.checkpoint.config.vocabulary, size=(conversations, TURN.new)).tolist()
        us, reply, reused = vllm.generate([cached + each for each in new], length, "shared")
        if len(reply) != length or not TURN.cached - 64 < reused <= TURN.cached + 1:  # it caches whole blocks
            raise WrongResult(f"vLLM wrote {len(reply)} of {length} tokens, and had cached {reused:,}.")
        return us

    vllm.generate([cached], 1, "shared")
    timers: dict[str, Timer] = {
        OURS: lambda: fmean(map(our_turn, calls)),
        OUR_PROMPT: first_token(gpu, model, TURN)(gpu),
        OUR_TOKEN: partial(model.step, decoder, TURN.length, _STEPS),
        VLLM: partial(their_turns, tokens),
        GRANTED: partial(their_turns, passes),
        VLLM_PROMPT: partial(their_turns, 1),
        **{batch_arm(count): partial(their_turns, tokens, count) for count in BATCHES},
    }
    return sampled_in_turn(gpu, timers, seed).assign(**variant._asdict(), tokens=tokens, passes=passes)
