"""The checks and baselines of `llama` that need real weights, or PyTorch."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

from common.checks.real_prompts import real_prompts
from common.peers.torch_memory import release_torch
from common.peers.tuned_step import TunedStep
from labkit.decode import Trie, load_checkpoint
from labkit.decode.grammar import Tokenizer
from labkit.decode.model import whole_in_cache
from labkit.decode.verify.coherence import check_coherence
from labkit.errors import WrongResult
from labkit.gpu import Gpu
from labkit.measure import Timer
from llama.in_transformers import InTransformers
from llama.models import NEW, Model, Tokens, errors, reference

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def on_real_text(gpu: Gpu, source: str, seed: int, bound: float) -> pd.DataFrame:
    """The coherence check on `source`, or else on SmolLM2 if it is already on this machine."""
    if not (folder := load_checkpoint(source).folder if source else whole_in_cache(SMOLLM2)):
        return pd.DataFrame([{"absent": f"no whole checkpoint is at hand: pass -p model {SMOLLM2}"}])
    if not Path(folder, "tokenizer.json").is_file():
        return pd.DataFrame([{"absent": "the checkpoint has no tokenizer.json, so it cannot read real text"}])
    model, tokenizer, context = Model(str(folder), seed, bound), Tokenizer(folder), 160
    config, truth = model.checkpoint.config, partial(reference, model.checkpoint)
    prompts = real_prompts(tokenizer, context, 8, count=12, seed=seed)
    names = list(tokenizer.encode([" get_issue", " get_file", " list_issues", " search_code"]))
    trie = Trie.build(names, config.end_tokens or [config.vocabulary - 1], config.vocabulary)
    in_logits = bound * float(truth(prompts[-1]).std(1).mean())
    table = check_coherence(
        {"chain": model.decoder(gpu, context=context)}, truth, prompts, trie, names, in_logits, 8
    )
    if len(failed := (table := table[table["cases"] > 0]).query("failures > 0")):
        raise WrongResult(f"The decoder is not coherent, so it gets no timing: {failed.to_dict('records')}")
    return table.assign(absent="")


def beside_bfloat16(model: Model, gpu: Gpu) -> list[dict[str, object]]:
    """Our errors against transformers in float32, and its own in bfloat16."""
    theirs = partial(InTransformers, model.checkpoint, f"cuda:{gpu.device.device_id}")
    truth = theirs("float32")(model.text)
    release_torch()
    found = {"bfloat16": theirs("bfloat16")(model.text)}
    release_torch()
    found["ours"] = model.decoder(gpu).logits(model.text)
    return [{"who": who, **errors(logits, truth)} for who, logits in found.items()]


@contextmanager
def tuned_torch(model: Model, gpu: Gpu) -> Iterator[Timer]:
    step, prompt = TunedStep(model.checkpoint, f"cuda:{gpu.device.device_id}"), model.prompt().tolist()
    decoder = model.decoder(gpu)

    @cache
    def agreement(reply: Tokens) -> float:
        return float(np.mean(decoder.logits([*prompt, *reply[:-1]], len(prompt) - 1).argmax(1) == reply))

    def sample() -> dict[str, float]:
        step.prefill(prompt)
        start = time.perf_counter_ns()
        step.run(NEW)
        return {"us": (time.perf_counter_ns() - start) / 1000 / NEW, "agrees": agreement(step.tokens())}

    yield sample
    step.close()
    release_torch()
