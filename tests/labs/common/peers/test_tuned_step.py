"""The tuned PyTorch step on the CPU: everything but the tuning and the CUDA graph."""

import pytest

from common.peers.tuned_step import TunedStep
from labkit.decode.model import llama
from labkit.errors import UsageError
from tests.decode.llama_models import ids, small


@pytest.mark.parametrize("name", ["llama 3", "qwen2", "qwen3"])
def test_each_token_is_numpys_or_a_near_tie(transformers, name):
    model = small(name, "float16")
    step = TunedStep(model, "cpu", 32, backend="eager")
    for prompt in (ids(model, 9), ids(model, 4, seed=1)):
        step.prefill(prompt)
        step.run(20)
        reply = step.tokens()
        rows = llama.logits(model, [*prompt, *reply[:-1]], len(prompt) - 1)
        assert len(reply) == 20 and (rows.max(1) - rows[range(20), reply] < 0.03 * rows.std()).all()
    with pytest.raises(UsageError, match="room for 9 more steps"):
        step.run(10)


def test_an_edit_of_the_logits_comes_before_the_choice(transformers):
    model = small()
    script = [5, 9, 300, 2]

    def edit(logits, position):
        logits[0, script[int(position) % 4]] = 1e4

    step = TunedStep(model, "cpu", 32, edit, backend="eager")
    step.prefill([7])
    step.run(4)
    assert list(step.tokens()) == script
