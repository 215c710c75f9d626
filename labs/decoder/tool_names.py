"""Requests for a tool's name, and free ones of the same lengths."""

from decoder.workload import Tokens, Workload
from labkit.decode import Decoder
from labkit.gpu import Gpu
from labkit.measure import Timer

PROMPTS = 8


def naming(work: Workload, gpu: Gpu, *, constrained: bool) -> Timer:
    """Times each prompt's request for its tool's name, or for as many free tokens."""
    decoder = Decoder(gpu, work.checkpoint)
    trie = work.trie if constrained else None
    prompts = [work.prompt(number) for number in range(PROMPTS)]
    replies = [decoder.generate(prompt, work.name_cap, trie=work.trie).tokens for prompt in prompts]
    tokens = sum(map(len, replies))
    steps = tokens - len(replies)  # after each first token
    if constrained:
        steps -= sum(_ends_without_a_step(work, reply) for reply in replies)

    def sample() -> dict[str, float]:
        work.request(decoder, 1, trie)  # wakes the card
        whole = first = 0.0
        for number, reply in enumerate(replies):
            whole += work.request(decoder, len(reply), trie, number)
            first += work.request(decoder, 1, trie, number)
        return {"us": whole / tokens, "step_us": (whole - first) / steps, "name": tokens / len(replies)}

    return sample


def _ends_without_a_step(work: Workload, reply: Tokens) -> bool:
    """Tells whether the end token was the only one allowed after this name."""
    name = reply[:-1]
    longer = [other for other in work.names if other != name and other[: len(name)] == name]
    return len(work.checkpoint.config.end_tokens) == 1 and not longer
