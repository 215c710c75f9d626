"""The chain engine: two kinds of pass, a cache and a choice of tokens, and the loop around them."""

import ctypes
from functools import cache, cached_property
from pathlib import Path

from labkit.decode.engine.cache import Cache
from labkit.decode.engine.choice import Constrained, Options, Parts, Sampled
from labkit.decode.engine.chunks import FEWEST_TOKENS
from labkit.decode.engine.forward import Forward
from labkit.decode.engine.plan import KERNELS, WIDTH, Plan
from labkit.decode.engine.prompt import PromptPass
from labkit.decode.engine.sources import Sources
from labkit.decode.engine.table import NextPass
from labkit.decode.engine.weights import Weights
from labkit.decode.model.checkpoint import Checkpoint
from labkit.decode.request import Engine, Loop, Mailbox, Request, Run, looping
from labkit.decode.request.mailbox import PostedRequest, Priority
from labkit.errors import Unsupported
from labkit.gpu import Gpu, cu

_GIB = 2**30


class Chain(Mailbox):
    """The parts of the engine for one text. Chains of one checkpoint share its weights."""

    samples = True

    def __init__(
        self,
        gpu: Gpu,
        checkpoint: Checkpoint,
        context: int,
        kernels: Path = KERNELS,
        priority: Priority = 0,
        cache_at_once: bool = False,
    ) -> None:
        self._sources = Sources(gpu, checkpoint, kernels)
        self.plan = plan = self._sources.plan
        _refuse_if_too_large(plan, checkpoint.name)
        super().__init__(gpu, context, priority, ctypes.sizeof(Options))
        self._options = Options.from_address(self.from_host.pointer + ctypes.sizeof(PostedRequest))
        self._kernels = kernels

        self._weights = weights = gpu.once(Weights, checkpoint, plan)
        self.next_pass = NextPass(gpu)
        self.cache = Cache(gpu, plan, context, cache_at_once)
        self.forward = Forward(gpu, self._sources, weights, self.cache, self.next_pass)
        self._parts = Parts(plan, self, self.next_pass, self.cache, self.forward)
        self.sampled = Sampled(self._parts, kernels)
        #: The choice that serves the request that was posted last.
        self.choice: Sampled | Constrained = self.sampled
        #: Whether the prompt pass reads a long prompt. If not, ordinary passes read it all.
        self.chunked = plan.has_prompt_pass and context > FEWEST_TOKENS
        #: With no grammar, the most prompt tokens in a pass.
        self.width = WIDTH
        #: Under a grammar, whether the output head leaves out the rows of tokens that are not allowed.
        self.allowed_rows = True
        #: Whether a draft is a tree. If not, it is one line of guesses.
        self.side_branches = True

    @cached_property
    def constrained(self) -> Constrained:
        return Constrained(self._parts, self._kernels)

    @cached_property
    def prompt_pass(self) -> PromptPass:
        return PromptPass(self, self._sources, self._weights, self.cache)

    def post(self, request: Request) -> int:
        """Also queues the prompt pass, for the positions that need no logits. `unread` counts the rest."""
        # First, so that a request which finds the card full changes nothing. Its last token is never read.
        self.cache.make_room(len(request.prompt) + request.cap - 1)
        cached_reply = self.reply(self.cache.reply_length)
        reused = self.cache.cut_to(request.prompt, cached_reply, most=request.first_scored)
        options = self._options
        options.seed = request.sampling.seed
        options.temperature = request.sampling.temperature
        options.top_p = request.sampling.top_p
        options.top_k = request.sampling.top_k
        options.width = self.width
        options.grammar = request.grammar
        options.skip = request.skip
        options.draft = request.draft
        options.side_branches = self.side_branches
        options.allowed_rows = self.allowed_rows
        self.choice = self.constrained if request.grammar else self.sampled
        self._post_from(reused, request)
        if self.chunked and request.first_scored - reused >= FEWEST_TOKENS:
            self.unread -= self.prompt_pass.queue(reused, request.first_scored)
        return reused

    def forget(self) -> None:
        self.cache.forget()


def chain_engine(chain: Chain, *, loop: Loop = "tail", programmatic: bool = True) -> Engine:
    """Puts a loop around each choice's pass. One loop serves all grammars."""

    @cache
    def loop_of(choice: Sampled | Constrained) -> Run:
        running = chain.next_pass.running
        return looping(chain, loop, choice.begin, choice.one_pass, running, programmatic=programmatic)

    loop_of(chain.sampled)
    return Engine(chain, lambda: loop_of(chain.choice)(), "chain")


def _refuse_if_too_large(plan: Plan, name: str) -> None:
    card = cu.cuMemGetInfo()[1] / _GIB
    weights = plan.weight_bytes / _GIB
    if weights > card:
        raise Unsupported(f"{name} has {weights:,.1f} GiB of weights, and this card has {card:,.1f} GiB.")
