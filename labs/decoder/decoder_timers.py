"""The timers of `decoder` that need more than one plain request."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache

import numpy as np
from cuda.bindings import driver

from decoder.torch_peers import CompiledStep, Generate
from decoder.workload import Tokens, Workload
from labkit.decode import Decoder
from labkit.errors import WrongResult
from labkit.gpu import DeviceArray, Gpu, Source, cu
from labkit.gpu.card import attribute
from labkit.measure import Timer, elapsed_us


def beside_antagonist(
    work: Workload,
    decoder: Decoder,
    setting: Callable[[], AbstractContextManager[object]],
    source: Source,
    gpu: Gpu,
    zeros: DeviceArray,
) -> Timer:
    """While half of the SMs read `zeros` over and over, on a stream of their own."""
    side, blocks = gpu.new_stream(), attribute("MULTIPROCESSOR_COUNT") // 2
    flags, passes, start, stop = gpu.mapped(2, np.uint32), gpu.empty(1, np.uint32), gpu.event(), gpu.event()
    sweep = gpu.load(source)["sweep"].bind(
        blocks, 1024, zeros, zeros.nbytes // 16, 5000, flags, passes, stream=side
    )

    def running() -> bool:
        return driver.cuStreamQuery(side)[0] == driver.CUresult.CUDA_ERROR_NOT_READY

    def sample() -> dict[str, float]:
        with setting():
            work.request(decoder, work.new_tokens)
            passes.set(np.zeros(1, np.uint32))
            flags.host[:] = 0
            cu.cuEventRecord(start, side)
            sweep()
            cu.cuEventRecord(stop, side)
            running()  # under WSL, asking is what submits it
            flags.wait(1)
            step_us, outlasted = work.times(decoder)["step_us"], running()
            flags.host[0] = 1
        cu.cuStreamSynchronize(side)
        rate = zeros.nbytes * int(passes.get()[0]) / blocks / elapsed_us(start, stop) / 1000
        return {"step_us": step_us, "antagonist_gb_s": rate, "outlasted": outlasted}

    return sample


def to_the_end(work: Workload, engine: str, gpu: Gpu) -> Timer:
    """One request that fills the context: the time a token in sixteen stretches, by the context there."""
    decoder, prompt = Decoder(gpu, work.checkpoint, engine=engine), work.prompts[-1][:1]
    length = work.checkpoint.config.positions - 1

    def sample() -> dict[str, float]:
        arrivals = [
            (time.perf_counter_ns(), token) for token in decoder.stream(prompt, length, end_tokens=())
        ]
        work.check(prompt, tuple(token for _, token in arrivals), length)
        ends = np.unique(np.linspace(0, length - 1, 17).astype(int))
        gaps = np.diff([arrivals[end][0] for end in ends]) / np.diff(ends) / 1000
        return {str((a + b) // 2 + 1): gap for a, b, gap in zip(ends, ends[1:], gaps, strict=False)}

    return sample


def naming(work: Workload, constrained: bool, gpu: Gpu) -> Timer:
    """Eight prompts, each for its tool's name, or for as many free tokens."""
    decoder, trie = Decoder(gpu, work.checkpoint), work.trie if constrained else None
    replies = [decoder.generate(work.prompt(i), work.name_cap, trie=work.trie).tokens for i in range(8)]
    count, skipped = sum(map(len, replies)), sum(_ends_without_a_step(work, reply) for reply in replies)

    def sample() -> dict[str, float]:
        work.request(decoder, 1, trie)  # wakes the card
        pairs = [
            [work.request(decoder, n, trie, i) for n in (len(reply), 1)] for i, reply in enumerate(replies)
        ]
        whole, first = np.sum(pairs, axis=0)
        steps = count - len(replies) - constrained * skipped
        return {"us": whole / count, "step_us": (whole - first) / steps, "name": count / len(replies)}

    return sample


def _ends_without_a_step(work: Workload, reply: Tokens) -> bool:
    going_on = [name for name in work.names if name[: len(reply) - 1] == reply[:-1] != name]
    return len(work.checkpoint.config.end_tokens) == 1 and not going_on


def compiled_step(work: Workload, gpu: Gpu) -> Timer:
    prompt, slots = work.prompt(1), -(-(work.prompt_tokens + work.new_tokens) // 16) * 16
    step, agreement = CompiledStep(work.folder, gpu.device.device_id, slots), cache(work.agreement)

    def sample() -> dict[str, float]:
        step.prefill(prompt)
        start = time.perf_counter_ns()
        step.run(work.new_tokens)
        us = (time.perf_counter_ns() - start) / 1000 / work.new_tokens
        return {"us": us, "agrees": agreement(prompt, step.tokens())}

    return sample


def generating(work: Workload, gpu: Gpu) -> Timer:
    generate, prompts = Generate(work.folder, gpu.device.device_id), [work.prompt(i) for i in range(8)]

    def sample() -> float:
        start = time.perf_counter_ns()
        replies = [generate(prompt, work.trie, work.name_cap) for prompt in prompts]
        elapsed = time.perf_counter_ns() - start
        if not all(reply[:-1] in work.names for reply in replies):
            raise WrongResult("generate wrote a name that is not listed.")
        return elapsed / 1000 / sum(map(len, replies))

    return sample
