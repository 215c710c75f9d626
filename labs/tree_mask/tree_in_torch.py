"""The pass of `tree_mask` in four forms of plain PyTorch, each in a CUDA graph."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle, islice
from typing import Any

import numpy as np

from labkit.errors import WrongResult
from labkit.gpu import DeviceArray, Gpu
from labkit.measure import Timer, held_timer
from tree_mask.trees import BITS, DENSE, LATENT, SCALE, WIDTH, Draft, relative_error

SDPA = "PyTorch: SDPA"
FORMS = (
    "PyTorch: matmul, mask the tail, softmax, matmul",
    "PyTorch: addmm with the mask, softmax, matmul",
    SDPA,
    "PyTorch: matmul, mask, softmax, matmul",
)


def _forms(draft: Draft, length: int, device: Any) -> tuple[Any, list[Callable[[Any], Any]]]:
    """The cache, and each form as a function of it."""
    import torch

    drawn = draft.workload(length, BITS)[0]
    arrays = (torch.from_numpy(drawn[name].view(np.int16)) for name in ("queries", "cached", "drafted"))
    q, *parts = (array.to(device).view(torch.bfloat16).reshape(-1, WIDTH) for array in arrays)
    # Padded with hidden positions to a multiple of 8, without which the matmuls take a slow path.
    kv = torch.cat([*parts, q.new_zeros(-(length + len(draft.tree)) % 8, WIDTH)])
    dense = draft.workload(length, DENSE)[0]["mask"][0, :, : len(kv)].repeat(draft.heads, axis=0)
    hidden = torch.from_numpy(dense == 0).to(device)
    added, tail = q.new_zeros(hidden.shape).masked_fill(hidden, -np.inf), hidden[:, length:]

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
    """The passes take turns on as many copies of the cache as ours have."""
    import torch

    truth, repeats = draft.workload(length, BITS)[1], 2 if form == SDPA else 20
    stream = torch.cuda.ExternalStream(int(gpu.stream), gpu.device.device_id)
    with torch.cuda.stream(stream):
        kv, forms = _forms(draft, length, stream.device)
        run, graph = forms[FORMS.index(form)], torch.cuda.CUDAGraph()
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
        if not (error := relative_error(got, truth)) < 0.03:
            raise WrongResult(f"{form} is off by {error:.1%}.")
        return us

    return sample
