"""A request's tokens, as they arrive and once it has ended."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from labkit.decode.request.mailbox import STATUS_SHIFT, Mailbox
from labkit.errors import LabkitError

Reason = Literal["end", "cap", "cancelled", "dead end"]
_REASONS: dict[int, Reason] = {1: "end", 2: "cap", 3: "cancelled", 4: "dead end"}  # Status, in request.cuh


@dataclass(frozen=True)
class Reply:
    tokens: tuple[int, ...]  # the end token included, if one came
    reason: Reason
    reused: int = field(default=0, compare=False)  # prompt tokens that the cache already held


class Stream:
    """A request under way. Iterating yields its tokens as they arrive, and `wait` gives the whole reply."""

    def __init__(self, mailbox: Mailbox, cap: int, reused: int) -> None:
        self._mailbox, self._cap, self._reused = mailbox, cap, reused
        self._words: list[int] | None = None  # a copy of the outbox, which the next request reuses

    @property
    def finished(self) -> bool:
        return self._words is not None

    def __iter__(self) -> Iterator[int]:
        for index in range(self._cap):
            word = self._poll(index) if self._words is None else self._words[index]
            if token := word % 2**STATUS_SHIFT:
                yield token - 1
            if word >> STATUS_SHIFT:
                return

    def wait(self) -> Reply:
        if self._words is None:
            self._mailbox.gpu.sync()
        words = [word for word in self._keep() if word]
        last = words.pop()
        status, token = divmod(last, 2**STATUS_SHIFT)
        tokens = tuple(word - 1 for word in ([*words, token] if token else words))
        return Reply(tokens, _REASONS[status], self._reused)

    def _keep(self) -> list[int]:
        if self._words is None:
            self._words = self._mailbox.outbox.host[: self._cap].tolist()
        return self._words

    def _poll(self, index: int) -> int:
        try:
            return self._mailbox.outbox.wait(index)
        except LabkitError:
            self._mailbox.gpu.sync()  # names a crash, or outlasts a long prompt
            return self._mailbox.outbox.wait(index)
