"""Which positions the cache keeps for a new prompt, against a list that is compared token by token."""

from types import SimpleNamespace

import numpy as np

from labkit.decode.engine.cache import Cache
from labkit.decode.engine.plan import Plan
from tests.decode.llama_models import FAMILY

ON_THE_HOST = SimpleNamespace(empty=np.empty, mapped=lambda *array: SimpleNamespace(host=np.zeros(*array)))


def test_it_keeps_the_longest_shared_prefix_whatever_was_read():
    random = np.random.default_rng(0)
    cache = Cache(ON_THE_HOST, Plan(FAMILY["llama"], 132, 2**17), 64, at_once=True)
    held, reply, into_replies = [], [], 0
    for _ in range(2000):
        prompt = [*held[: random.integers(25)], *random.integers(2, size=random.integers(1, 5)).tolist()]
        most = int(random.integers(len(prompt))) if random.random() < 0.2 else len(prompt) - 1
        in_reply = cache.reply_length
        kept = cache.cut_to(np.array(prompt), np.array(reply[:in_reply]), most)
        assert kept == cache.length == max(n for n in range(most + 1) if held[:n] == prompt[:n])
        into_replies += kept > len(held) - in_reply

        reply = random.integers(2, size=random.integers(8)).tolist()
        held = [*prompt, *reply][
            : random.integers(kept, len(prompt) + len(reply) + 1)
        ]  # a cancel stops anywhere
        cache.length_word.host[0] = len(held)
    assert into_replies > 100
    cache.forget()
    assert cache.cut_to(np.array([*held, 1]), np.array([]), len(held)) == 0
