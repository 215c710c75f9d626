"""The models of `llama`, their requests, and the checks on those."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.decode import Checkpoint, Decoder, load_checkpoint
from labkit.decode.engine import Chain, chain_engine
from labkit.decode.model import NEOX, Config, cost, llama, neox, seeded
from labkit.decode.request import Engine
from labkit.decode.sampler import gumbel
from labkit.errors import WrongResult
from labkit.gpu import Gpu

Tokens = tuple[int, ...]
PROMPT, NEW, TEMPERATURE = 32, 128, 0.7
STEPS = 32  # that a step's time is taken from


def reference(checkpoint: Checkpoint, tokens: Sequence[int], first: int = 0) -> NDArray[Any]:
    return (neox if checkpoint.config.model_type == NEOX else llama).logits(checkpoint, tokens, first)


def errors(found: NDArray[Any], expected: NDArray[Any]) -> dict[str, float]:
    """In standard deviations of a position's logits, since models differ in their scale."""
    off = np.abs(found - expected) / expected.std(1, keepdims=True)
    return {"typical": float(np.sqrt(np.square(off).mean())), "worst": float(off.max())}


@dataclass(eq=False)
class Model:
    """A shape with seeded weights, or a checkpoint's name. Nothing is loaded until an experiment asks."""

    source: Config | str
    seed: int
    bound: float
    _replies: dict[object, Tokens] = field(default_factory=dict)

    @cached_property
    def checkpoint(self) -> Checkpoint:
        if isinstance(self.source, Config):
            return seeded(self.source, self.seed, name="The seeded model")
        return load_checkpoint(self.source)

    def facts(self) -> dict[str, int]:
        config = self.checkpoint.config
        sizes = {"layers": config.layers, "hidden": config.hidden, "vocabulary": config.vocabulary}
        sizes |= {"positions": config.positions, "kernels": cost.kernels_a_pass(config)}
        weights = cost.weight_bytes(config)
        return sizes | {"weight_bytes": weights, "cache_bytes": cost.bytes_per_token(config, 1) - weights}

    def decoder(
        self,
        gpu: Gpu,
        loop: Callable[[Chain], Engine] = chain_engine,
        context: int = PROMPT + NEW,
        **how: Any,
    ) -> Decoder:
        """Makes a decoder whose chain runs in `loop`. `how` is for the `Chain`."""
        return Decoder(gpu, self.checkpoint, engine=loop(Chain(gpu, self.checkpoint, context, **how)))

    def prompt(self, length: int = PROMPT) -> NDArray[Any]:
        return np.random.default_rng(self.seed).integers(self.checkpoint.config.vocabulary, size=length)

    def request(self, decoder: Decoder, prompt: NDArray[Any], new: int, **sampling: Any) -> float:
        """Its microseconds."""
        how = self._drawing | sampling
        start = time.perf_counter_ns()
        reply = decoder.generate(prompt, new, **how).tokens  # type: ignore[arg-type]
        elapsed = time.perf_counter_ns() - start
        self._hold_to_earlier((prompt.tobytes(), *sampling.items()), reply, new)
        return elapsed / 1000

    def gaps(self, decoder: Decoder, new: int, after_each: Callable[[], object]) -> NDArray[Any]:
        """The microseconds from each token's arrival on the host to the next one's."""
        prompt, arrivals = self.prompt(), []
        for _ in (stream := decoder.stream(prompt, new, **self._drawing)):  # type: ignore[arg-type]
            arrivals.append(time.perf_counter_ns())
            after_each()
        self._hold_to_earlier((prompt.tobytes(),), stream.wait().tokens, new)
        return np.diff(arrivals) / 1000

    @property
    def _drawing(self) -> dict[str, Any]:
        return {"end_tokens": (), "temperature": TEMPERATURE, "seed": self.seed}

    def _hold_to_earlier(self, request: object, reply: Tokens, new: int) -> None:
        """Every engine must give the same reply to the same request, every time."""
        earlier = self._replies.get(request, ())
        self._replies[request] = max(earlier, reply, key=len)
        if len(reply) != new or reply[: len(earlier)] != earlier[:new]:
            raise WrongResult(
                f"{self.checkpoint.name} gave two replies to one request, so it gets no timing."
            )

    def step(self, decoder: Decoder, length: int = PROMPT, steps: int = STEPS, **sampling: Any) -> float:
        """The microseconds of one more token, after a prompt of this length."""
        prompt = self.prompt(length)
        self.request(decoder, prompt, 1, **sampling)  # leaves the prompt in the cache
        whole, first = (self.request(decoder, prompt, new, **sampling) for new in (steps + 1, 1))
        return (whole - first) / steps

    @cached_property
    def text(self) -> Tokens:
        """The checked prompt and reply, without the last token."""
        return (*self.prompt().tolist(), *self._replies[self.prompt().tobytes(),][:-1])

    def answer(self, gpu: Gpu) -> NDArray[Any]:
        """Makes the timed request, and gives its logits."""
        self.request(decoder := self.decoder(gpu), self.prompt(), NEW)
        return decoder.logits(self.text)

    def check(self, logits: NDArray[Any]) -> dict[str, float]:
        """Holds those logits, and each token that was drawn from them, to NumPy."""
        expected, reply = reference(self.checkpoint, self.text), self._replies[self.prompt().tobytes(),]
        found, trailing = errors(logits, expected), []
        for step, (row, token) in enumerate(zip(expected[PROMPT - 1 :], reply, strict=True)):
            noisy = row + TEMPERATURE * gumbel(self.seed, 1, step, len(row))[0]
            trailing.append((noisy.max() - noisy[token]) / row.std())
        if not (found["worst"] <= self.bound and max(trailing) <= 2 * found["worst"]):
            raise WrongResult(
                f"{self.checkpoint.name} gets no timing: a logit is off by {found['worst']:.3g} standard "
                f"deviations and a token trails by {max(trailing):.3g}, where logit_bound is {self.bound}."
            )
        return found | {"near_ties": int(np.count_nonzero(trailing))}

    def check_two_layers(self, gpu: Gpu, length: int) -> None:
        """Where the whole is too much for NumPy. The kernels are the same however many layers there are."""
        cut = Model(replace(self.checkpoint.config, layers=2, tied=True), self.seed, self.bound)
        text = cut.prompt(length).tolist()
        with Gpu(gpu.device.device_id) as own:  # weights last as long as the outermost scope
            found = cut.decoder(own, context=length).logits(text, length - 20)
        if not (worst := errors(found, reference(cut.checkpoint, text, length - 20))["worst"]) <= self.bound:
            raise WrongResult(f"After {length} tokens a logit is off by {worst:.3g}, so nothing is timed.")


def check_all(models: Mapping[str, Model], gpu: Gpu) -> list[dict[str, object]]:
    """A row for each. NumPy judges one model while the card answers for the next."""
    with ThreadPoolExecutor() as pool:
        checks = {
            id: pool.submit(model.check, model.answer(gpu)) for id, model in reversed([*models.items()])
        }
        return [{"shape": id, **model.facts(), **checks[id].result()} for id, model in models.items()]
