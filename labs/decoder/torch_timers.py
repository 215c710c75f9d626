"""The timers of the PyTorch baselines."""

import math
import time
from functools import cache

from decoder.tool_names import PROMPTS
from decoder.torch_peers import CompiledStep, Generate
from decoder.workload import Workload
from labkit.errors import WrongResult
from labkit.gpu import Gpu
from labkit.measure import Timer


def compiled_step(work: Workload, gpu: Gpu) -> Timer:
    """Times a token of the compiled step. `agrees` is the share of its tokens that are the reference's."""
    prompt = work.prompt(1)
    slots = 16 * math.ceil((work.prompt_tokens + work.new_tokens) / 16)
    step = CompiledStep(work.folder, gpu.device.device_id, slots)
    agreement = cache(work.agreement)

    def sample() -> dict[str, float]:
        step.prefill(prompt)
        start = time.perf_counter_ns()
        step.run(work.new_tokens)
        elapsed = time.perf_counter_ns() - start
        return {"us": elapsed / 1000 / work.new_tokens, "agrees": agreement(prompt, step.tokens())}

    return sample


def generating(work: Workload, gpu: Gpu) -> Timer:
    """Times a token of a tool's name from `generate`."""
    generate = Generate(work.folder, gpu.device.device_id)
    prompts = [work.prompt(number) for number in range(PROMPTS)]

    def sample() -> float:
        start = time.perf_counter_ns()
        replies = [generate(prompt, work.trie, work.name_cap) for prompt in prompts]
        elapsed = time.perf_counter_ns() - start
        if not all(reply[:-1] in work.names for reply in replies):
            raise WrongResult("generate wrote a name that is not listed.")
        return elapsed / 1000 / sum(map(len, replies))

    return sample
