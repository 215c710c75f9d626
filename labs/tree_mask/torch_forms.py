"""The pass of `tree_mask` in four forms of plain PyTorch, each in a CUDA graph."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle, islice
from typing import Any

import numpy as np

from labkit.errors import WrongResult
from labkit.gpu import DeviceArray, Gpu
from labkit.measure import Timer, held_timer
from tree_mask.arms import BITS, DENSE, FORMS, SDPA
from tree_mask.draft import Draft
from tree_mask.reference import LATENT, SCALE, WIDTH, relative_error


def _forms(draft: Draft, length: int, device: Any) -> tuple[Any, list[Callable[[Any], Any]]]:
    """Uploads the cache, and makes each of `FORMS` as a function of it."""
    import torch

    drawn = draft.workload(length, BITS)[0]
    arrays = (torch.from_numpy(drawn[name].view(np.int16)) for name in ("queries", "cached", "drafted"))
    q, *parts = (array.to(device).view(torch.bfloat16).reshape(-1, WIDTH) for array in arrays)
    # Padded with hidden positions to a multiple of 8, without which the matmuls take a slow path.
    kv = torch.cat([*parts, q.new_zeros(-(length + len(draft.tree)) % 8, WIDTH)])
    dense = draft.workload(length, DENSE)[0]["mask"][0, :, : len(kv)].repeat(draft.heads, axis=0)
    hidden = torch.from_numpy(dense == 0).to(device)
    added = q.new_zeros(hidden.shape).masked_fill(hidden, -np.inf)
    tail = hidden[:, length:]

    def tail_masked(kv: Any) -> Any:
        scores = torch.addmm(added, q, kv.T, beta=0, alpha=SCALE)
        scores[:, length:].masked_fill_(tail, -np.inf)
        return scores.softmax(-1) @ kv[:, :LATENT]

    sdpa = partial(torch.nn.functional.scaled_dot_product_attention, attn_mask=added, scale=SCALE)
    return kv, [
        tail_masked,
        lambda kv: torch.addmm(added, q, kv.T, alpha=SCALE).softmax(-1) @ kv[:, :LATENT],
        lambda kv: sdpa(q[None, None], kv[None, None], kv[None, None, :, :LATENT]),
        lambda kv: (q * SCALE @ kv.T).masked_fill_(hidden, -np.inf).softmax(-1) @ kv[:, :LATENT],
    ]


def in_torch(draft: Draft, form: str, length: int, gpu: Gpu, copies: Sequence[DeviceArray]) -> Timer:
    """Times one form, whose passes take turns on as many copies of the cache as ours have."""
    import torch

    _, truth = draft.workload(length, BITS)
    repeats = 2 if form == SDPA else 20
    stream = torch.cuda.ExternalStream(int(gpu.stream), gpu.device.device_id)
    with torch.cuda.stream(stream):
        kv, forms = _forms(draft, length, stream.device)
        run = forms[FORMS.index(form)]
        graph = torch.cuda.CUDAGraph()
        caches = [kv, *(kv.clone() for _ in copies[1:])]
        run(kv)
        graph.capture_begin()
        for cache in islice(cycle(caches), repeats):
            out = run(cache)
        graph.capture_end()
    timer = held_timer(gpu, graph.replay, per=repeats)

    def sample(_keep: object = (run, caches)) -> float:  # the graph reads these tensors
        with torch.cuda.stream(stream):
            out.fill_(np.nan)
            us = timer()
            got = out.float().cpu().numpy().reshape(truth.value.shape)
        error = relative_error(got, truth)
        if not error < 0.03:  # a NaN fails too
            raise WrongResult(f"{form} is off by {error:.1%}.")
        return us

    return sample
