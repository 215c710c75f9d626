"""A decoder of the 1b shape that runs while the host does something else, and times each of its tokens."""

from collections.abc import Callable

import numpy as np

from common.variants import Variant
from labkit.decode.engine import WIDTH, Chain
from labkit.decode.request import Engine, looping
from labkit.gpu import Gpu, Launch, Source, set_attribute
from labkit.measure import expect_equal

_SETTLED = 1  # the pass after whose end the host's work starts


class Watched:
    """Each reply has `tokens` tokens, and must equal one that nothing disturbed. `source` is stamp.cu."""

    def __init__(self, gpu: Gpu, source: Source, tokens: int, seed: int) -> None:
        self._passes = gpu.zeros(1, np.uint32)
        self._times = gpu.mapped(tokens, np.uint64)
        stamp = gpu.load(source)["stamp"].bind(1, 1, self._passes, self._times, tokens)
        set_attribute(stamp.kernel.function, "PREFERRED_SHARED_MEMORY_CARVEOUT", 100)  # as the decoder's

        def engine(chain: Chain) -> Engine:
            def one_pass(handle: object) -> list[Launch]:
                return [*chain.sampled.one_pass(handle), stamp]

            return Engine(
                chain, looping(chain, "tail", chain.sampled.begin, one_pass, chain.next_pass.running)
            )

        model = Variant("1b", "16_bits").model(seed)
        self._decoder = model.decoder(gpu, engine, context=WIDTH + tokens)
        self._request = model.prompt(WIDTH).tolist(), tokens  # so that every pass writes a token
        self._reply = self._decoder.generate(*self._request, end_tokens=()).tokens

    def is_running(self) -> bool:
        return not self._times.host[-1]

    def during(self, work: Callable[[], object]) -> dict[str, float]:
        """Calls `work` once a reply is under way. Gives the mean and the longest time of its later tokens."""
        self._times.host[:] = 0
        self._passes.fill_bytes(0)
        stream = self._decoder.stream(*self._request, end_tokens=())
        self._times.wait(_SETTLED)
        work()
        expect_equal(stream.wait().tokens, self._reply, "The reply of the decoder that ran meanwhile")
        gaps = np.diff(self._times.host[_SETTLED:]) / 1000
        return {"token_us": gaps.mean(), "longest_us": gaps.max()}
