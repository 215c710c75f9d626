"""The PyTorch baselines for the decoder. torch and transformers are imported only when one is built."""

import os
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from common.peers.torch_calls import quiet, token_ids
from labkit.decode import FINISHED, Trie
from labkit.errors import UsageError

_HEAD_ROWS = 256  # all the logits of a long context would take 400 MB of the card


class CompiledStep:
    """One greedy step in float16 over a static cache, compiled whole and captured in a CUDA graph.

    `compiling` goes to torch.compile. On the CPU, which serves the tests, the step is called with no graph.
    """

    def __init__(
        self, folder: str | os.PathLike[str], device: str | int, slots: int, **compiling: Any
    ) -> None:
        import torch
        from transformers import StaticCache

        self._model = model = _load(folder, device, torch.float16, "sdpa")
        config = model.config
        self._device = model.device
        if not 0 < slots <= config.max_position_embeddings:
            raise UsageError(f"The cache takes 1 to {config.max_position_embeddings} slots, not {slots}.")
        self._slots, self._start, self._stop = slots, 0, 0
        self._cache = cache = StaticCache(config=config, max_cache_len=slots)
        # Left to itself, the cache would allocate inside the compiled step, with its counters on the host.
        heads = config.num_attention_heads
        cache.early_initialization(1, heads, config.hidden_size // heads, torch.float16, self._device)
        self._token = token = torch.zeros((1, 1), dtype=torch.long, device=self._device)
        self._position = position = torch.zeros((1, 1), dtype=torch.long, device=self._device)
        self._output = output = torch.zeros(slots, dtype=torch.long, device=self._device)
        for tensor in (token, position, output):
            torch._dynamo.mark_static_address(tensor)

        def step() -> None:
            logits = model(token, position_ids=position, past_key_values=cache, use_cache=True).logits
            chosen = logits.argmax(-1)
            output.index_copy_(0, position[0], chosen[0])
            token.copy_(chosen)
            position.add_(1)

        self._step = torch.compile(step, fullgraph=True, dynamic=False, **compiling)
        # Every instance counts as a recompilation of `step`, and by default the ninth is an error.
        with quiet(), torch.no_grad(), torch._dynamo.config.patch(recompile_limit=256):
            if self._device.type == "cuda":
                self._replay = self._capture().replay
            else:
                self._replay = torch.no_grad()(self._step)
                self._replay()
        self.prefill([0])

    def prefill(self, prompt: Sequence[int]) -> None:
        """Starts afresh and reads all of `prompt` but its last token, which the first step takes."""
        import torch

        if not 0 < len(prompt) <= self._slots:
            raise UsageError(f"The cache holds a prompt of 1 to {self._slots} tokens, not {len(prompt)}.")
        ids = token_ids(self._model, prompt)
        self._start = self._stop = len(prompt) - 1
        # Everything is written in place: the graph holds these addresses.
        with torch.no_grad():
            self._cache.reset()
            if len(prompt) > 1:
                self._model.base_model(ids[:, :-1], past_key_values=self._cache, use_cache=True)
            self._token.copy_(ids[:, -1:])
            self._position.fill_(self._start)
        self._synchronise()

    def run(self, steps: int) -> None:
        """Queues the steps with no read-back between them, and waits for the last."""
        if not 0 <= steps <= self._slots - self._stop:  # an overrun would assert on the device
            raise UsageError(f"The cache has room for {self._slots - self._stop} more steps, not {steps}.")
        self._stop += steps
        replay = self._replay
        for _ in range(steps):
            replay()
        self._synchronise()

    def tokens(self) -> tuple[int, ...]:
        """Gives the tokens generated since `prefill`."""
        return tuple(self._output[self._start : self._stop].tolist())

    def _capture(self) -> Any:
        import torch

        with torch.cuda.device(self._device):
            stream = torch.cuda.Stream()
            graph = torch.cuda.CUDAGraph()
            # Compiling, tuning and the libraries' set-up for this stream cannot happen during a capture.
            for _ in range(3):
                self.prefill([0])
                with torch.cuda.stream(stream):
                    self._step()
                self._synchronise()
            self.prefill([0])
            # In the default mode, a CUDA call from any other thread would spoil the capture.
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                self._step()
        return graph

    def _synchronise(self) -> None:
        import torch

        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)


class Generate:
    """Greedy `generate` in float16, held to a trie by `prefix_allowed_tokens_fn`.

    Time a request only after running it once: the first use of a trie builds its table.
    """

    def __init__(self, folder: str | os.PathLike[str], device: str | int) -> None:
        import torch

        self._model = _load(folder, device, torch.float16, "sdpa")
        self._tables: WeakKeyDictionary[Trie, dict[tuple[int, ...], list[int]]] = WeakKeyDictionary()

    def __call__(self, prompt: Sequence[int], trie: Trie, max_tokens: int) -> tuple[int, ...]:
        """Gives the new tokens, the end token included."""
        import torch

        if trie not in self._tables:
            self._tables[trie] = _allowed_after(trie)
        table = self._tables[trie]
        ends = list(trie.end_tokens)
        start = len(prompt)
        ids = token_ids(self._model, prompt)
        with torch.inference_mode():
            output = self._model.generate(
                ids,
                attention_mask=torch.ones_like(ids),
                do_sample=False,
                max_new_tokens=max_tokens,
                eos_token_id=ends,
                pad_token_id=ends[0],
                # generate may run a step past the end token, and refuses an empty list.
                prefix_allowed_tokens_fn=lambda _, so_far: table.get(tuple(so_far.tolist()[start:]), ends),
            )
        return tuple(output[0, start:].tolist())


class Float32:
    """The ground truth: transformers in float32, with no TF32."""

    def __init__(self, folder: str | os.PathLike[str], device: str | int) -> None:
        import torch

        # The fused attention kernels use tensor cores for float32 whatever the TF32 setting says.
        self._model = _load(folder, device, torch.float32, "eager")

    def __call__(self, tokens: Sequence[int], first: int = 0) -> NDArray[np.float32]:
        """Gives the logits at positions `first` onwards."""
        import torch

        if not 0 <= first < len(tokens):
            raise UsageError(f"There is no position {first} in {len(tokens)} tokens.")
        model = self._model
        head = self._model.get_output_embeddings()
        logits = np.empty((len(tokens) - first, model.config.vocab_size), np.float32)
        precision = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("highest")
        try:
            with torch.inference_mode():
                output = model.base_model(token_ids(model, tokens), use_cache=False)
                hidden = output.last_hidden_state[0, first:]
                for row in range(0, len(logits), _HEAD_ROWS):
                    rows = slice(row, row + _HEAD_ROWS)
                    torch.from_numpy(logits[rows]).copy_(head(hidden[rows]))
        finally:
            torch.set_float32_matmul_precision(precision)
            if len(tokens) > _HEAD_ROWS:  # each long length would leave its own score matrices in the pool
                torch.cuda.empty_cache()
        return logits


def _allowed_after(trie: Trie) -> dict[tuple[int, ...], list[int]]:
    table: dict[tuple[int, ...], list[int]] = {}
    pending: list[tuple[tuple[int, ...], int]] = [((), 0)]
    while pending:
        prefix, node = pending.pop()
        if node != FINISHED:
            table[prefix] = trie.allowed(node).tolist()
            pending += [((*prefix, token), trie.advance(node, token)) for token in table[prefix]]
    return table


def _load(folder: str | os.PathLike[str], device: str | int, dtype: Any, attention: str) -> Any:
    """Loads the model onto `device`, which is a torch device name or the index of a card."""
    with quiet():
        from transformers import GPTNeoXForCausalLM

        model: Any = GPTNeoXForCausalLM.from_pretrained(
            os.fspath(folder), dtype=dtype, attn_implementation=attention, local_files_only=True
        )
    return model.to(f"cuda:{device}" if isinstance(device, int) else device).eval().requires_grad_(False)
