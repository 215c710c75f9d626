"""The strongest PyTorch baseline that we know for the Llama family at batch one."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from common.peers.torch_calls import as_tensor, quiet
from labkit.decode import Checkpoint
from labkit.decode.model import Config, angles, embeddings
from labkit.errors import UsageError

_TUNED = {"options": {"coordinate_descent_tuning": True}}


class TunedStep:
    """One greedy step over a static cache, with queries, keys and values in one matrix, as one CUDA graph.

    Its parts are compiled with coordinate descent tuning, which turns each product into a tuned reduction.
    `compiling` replaces those options. On the CPU, which serves the tests, there is no graph.
    `edit(logits, position)` may change the logits in place. The step is then two graphs, `forward` and
    `choose`, so that the host can work during the first.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        device: str,
        slots: int = 256,
        edit: Callable[[Any, Any], object] | None = None,
        **compiling: Any,
    ) -> None:
        import torch

        config, self._slots = checkpoint.config, slots
        weights = {name: as_tensor(values, device) for name, values in checkpoint.weights.items()}
        table, head = (weights[name] for name in embeddings(config))
        gain = weights["norm.weight"]
        layers = [_layer_weights(weights, f"layers.{n}.") for n in range(config.layers)]
        shape = config.kv_heads, slots, config.head_dim
        caches = [(table.new_zeros(shape), table.new_zeros(shape)) for _ in layers]
        turns = torch.from_numpy(angles(config, slots)).to(device)
        cos = turns.cos()
        sin = turns.sin()
        self.text = text = torch.zeros(slots + 1, dtype=torch.long, device=device)
        self._position = position = torch.zeros(1, dtype=torch.long, device=device)
        compiled = partial(torch.compile, fullgraph=True, dynamic=False, **(compiling or _TUNED))
        start, layer, finish, scores, pick = map(compiled, (_start, _layer, _finish, _scores, _pick))
        logits = table.new_zeros(1, config.vocabulary)

        def layers_of() -> Any:
            x, turn = start(table, text, position, cos, sin)
            for each, cache in zip(layers, caches, strict=True):
                x, *_ = layer(config, x, position, turn, each, *cache)
            return x

        def ready(part: Callable[[], object]) -> Callable[[], object]:
            # Every model counts as a recompilation of these functions, and by default the ninth is an error.
            with quiet(), torch._dynamo.config.patch(recompile_limit=256):
                part()
                return _captured(part, device) if table.is_cuda else part

        if edit:
            self.forward = forward = ready(lambda: scores(config, layers_of(), gain, head, logits))
            self.choose = choose = ready(lambda: (edit(logits, position), pick(logits, text, position)))
            self._step: Callable[[], object] = lambda: (forward(), choose())
        else:
            self._step = ready(lambda: finish(config, layers_of(), gain, head, text, position))
        self._wait: Callable[[], object] = position.item

    def prefill(self, prompt: Sequence[int]) -> None:
        """Starts afresh and reads all of `prompt` but its last token, which the first step takes."""
        self._position.zero_()
        for at, token in enumerate(prompt):
            if at:
                self._step()
            self.text[at] = token
        self._first = self._stop = len(prompt)
        self._wait()

    def run(self, steps: int) -> None:
        """Queues the steps with no read-back between them, and waits for the last."""
        if self._stop + steps > self._slots + 1:  # an overrun would assert on the device
            raise UsageError(
                f"The cache has room for {self._slots + 1 - self._stop} more steps, not {steps}."
            )
        self._stop += steps
        for _ in range(steps):
            self._step()
        self._wait()

    def tokens(self) -> tuple[int, ...]:
        """Gives the tokens generated since `prefill`."""
        return tuple(self.text[self._first : self._stop].tolist())

    def close(self) -> None:
        """Lets go of the weights."""
        vars(self).clear()


def _layer_weights(weights: dict[str, Any], prefix: str) -> dict[str, Any]:
    import torch

    mine = {
        ".".join(name.split(".")[-2:]): weights.pop(name) for name in list(weights) if name.startswith(prefix)
    }
    for kind in ("weight", "bias"):
        if f"q_proj.{kind}" in mine:
            mine[f"qkv.{kind}"] = torch.cat([mine.pop(f"{which}_proj.{kind}") for which in "qkv"])
    return mine


def _norm(config: Config, x: Any, gain: Any) -> Any:
    wide = x.float()
    return (wide * (wide.square().mean(-1, keepdim=True) + config.epsilon).rsqrt()).to(x.dtype) * gain


def _start(table: Any, text: Any, position: Any, cos: Any, sin: Any) -> tuple[Any, tuple[Any, Any]]:
    return table[text[position]], (cos[position], sin[position])


def _layer(
    config: Config, x: Any, position: Any, turn: Any, w: dict[str, Any], keys: Any, values: Any
) -> Any:
    import torch

    def linear(x: Any, name: str) -> Any:
        y = x @ w[f"{name}.weight"].T  # with its bias it would be left to cuBLAS, untuned
        return y + w[f"{name}.bias"] if f"{name}.bias" in w else y

    def rotated(heads: Any) -> Any:
        a, b = heads.chunk(2, -1)
        cos, sin = turn
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(heads.dtype)

    normed = _norm(config, x, w["input_layernorm.weight"])
    qkv = linear(normed, "qkv").view(-1, config.head_dim)
    q, k, v = qkv.split([config.heads, config.kv_heads, config.kv_heads])
    if config.family.head_norm:
        q = _norm(config, q, w["q_norm.weight"])
        k = _norm(config, k, w["k_norm.weight"])
    keys[:, position] = rotated(k)[:, None]
    values[:, position] = v[:, None]
    # As products and sums, which the compiler fuses and tunes. A library's kernel is slower for one query.
    scores = (rotated(q).view(config.kv_heads, config.group, 1, -1).float() * keys[:, None]).sum(-1)
    future = torch.arange(keys.shape[1], device=x.device) > position
    shares = (scores * config.head_dim**-0.5).masked_fill(future, -np.inf).softmax(-1)
    x = x + linear((shares[..., None] * values[:, None]).sum(-2).to(x.dtype).view(1, -1), "o_proj")
    y = _norm(config, x, w["post_attention_layernorm.weight"])
    activated = torch.nn.functional.silu(linear(y, "gate_proj")) * linear(y, "up_proj")
    # What is returned is stored. Otherwise the compiler works it out again for each row of the next product.
    return x + linear(activated, "down_proj"), normed, y, activated


def _finish(config: Config, x: Any, gain: Any, head: Any, text: Any, position: Any) -> None:
    _pick(_norm(config, x, gain) @ head.T, text, position)


def _scores(config: Config, x: Any, gain: Any, head: Any, logits: Any) -> None:
    logits.copy_(_norm(config, x, gain) @ head.T)


def _pick(logits: Any, text: Any, position: Any) -> None:
    # In two rounds, because the compiler gives a whole argmax to one block.
    width = math.gcd(logits.shape[-1], 128)
    best, places = logits.view(-1, width).max(-1)
    row = best.argmax(keepdim=True, dim=0)
    text[position + 1] = row * width + places[row]
    position.add_(1)


def _captured(step: Callable[[], object], device: str) -> Callable[[], None]:
    import torch

    with torch.cuda.device(device):
        stream = torch.cuda.Stream()
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):  # the libraries' set-up for a stream cannot happen during a capture
            step()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            step()

    def replay(_keep: object = step) -> None:  # the graph holds the addresses of that function's tensors
        graph.replay()

    return replay
