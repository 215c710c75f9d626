"""A decoder that is scripted to a call."""

import time
from collections.abc import Callable

import numpy as np

from common.calls.call import CONTEXT, MOST_TOKENS, Call
from labkit.decode import Checkpoint, Decoder
from labkit.decode.engine import WIDTH, Chain
from labkit.decode.request import Engine, Request, Run, capture_pass, looping
from labkit.gpu import DeviceArray, Gpu, Launch, Source
from labkit.gpu.defines import with_defines
from labkit.gpu.graphs import set_attribute
from labkit.measure import expect_equal

CAP = 2 * MOST_TOKENS


class Scripted:
    """A decoder whose logits are made to favour a script. `engine(chain, follow_script)` makes its loop."""

    def __init__(
        self, gpu: Gpu, model: Checkpoint, source: Source, engine: Callable[[Chain, Launch], Run]
    ) -> None:
        self.gpu = gpu
        self.kernels = gpu.load(with_defines(source, {"WIDTH": WIDTH}))
        self.chain = chain = Chain(gpu, model, CONTEXT)
        self._script = gpu.zeros(CAP, np.uint32)
        self.follow = self.follower()
        set_attribute(self.follow.kernel.function, "PREFERRED_SHARED_MEMORY_CARVEOUT", 100)  # as the chain's
        self._decoder = Decoder(gpu, model, engine=Engine(chain, engine(chain, self.follow)))

    def follower(self, decoy: int = 2**32 - 1) -> Launch:
        """Binds the kernel that applies the script. The model then favours the token `decoy` even more."""
        chain = self.chain
        logits = chain.forward.logits
        inputs = chain.next_pass.table, chain.posted, self._script, CAP
        return self.kernels["follow_script"].bind(1, WIDTH, *inputs, logits, logits.shape[1], decoy)

    def load(self, call: Call) -> None:
        """Leaves the call's script and grammar on the card, and its prompt in the cache."""
        script = np.array(call.script, np.uint32)
        self._script.set(np.pad(script, (0, CAP - len(script)), "edge"))
        self._call = call
        self._prompt = np.array(call.prompt)
        self.sample()

    def sample(
        self, skip: bool = False, draft: bool = True, side_branches: bool = True, allowed_rows: bool = True
    ) -> dict[str, float]:
        """Times the loaded call, and checks it against its script."""
        call = self._call
        self.chain.side_branches = side_branches
        self.chain.allowed_rows = allowed_rows
        if skip or draft:
            expected, cap = call.script, CAP
        else:  # the baseline is spared its pass for the end token
            expected = call.tokens
            cap = len(call.tokens)
        start = time.perf_counter_ns()
        reply = self._decoder.generate(self._prompt, cap, grammar=call.grammar, skip=skip, draft=draft)  # type: ignore[arg-type]
        elapsed = time.perf_counter_ns() - start
        expect_equal(reply.tokens, expected, f"The call {call.case.id}")
        return {"us": elapsed / 1000, "passes": self.chain.constrained.passes}

    def replayed(self, launches: list[Launch]) -> Run:
        """Captures `launches`, and gives the function that replays them."""
        return self.chain.launcher(capture_pass(self.gpu, launches))


def tail_loop(chain: Chain, follow_script: Launch) -> Run:
    """Repeats the pass on the card, with the script between the output head and the choice."""

    def one_pass(handle: object) -> list[Launch]:
        *forward, choose = chain.constrained.one_pass(handle)
        return [*forward, follow_script, choose]

    return looping(chain, "tail", chain.constrained.begin, one_pass, chain.next_pass.running)


def begin_constrained(chain: Chain, call: Call, words: DeviceArray, cap: int, *, draft: bool) -> None:
    """Starts a call whose passes the caller launches. `words` is its grammar, on the card."""
    prompt = np.array(call.prompt)
    chain.post(Request(prompt, cap, first_scored=len(prompt) - 1, grammar=words.pointer, draft=draft))
    chain.constrained.begin()
