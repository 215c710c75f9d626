"""Where the host leaves a request for an engine, and where the tokens come back."""

import ctypes
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labkit.decode.grammar.trie import MAX_END_TOKENS
from labkit.decode.sampler.settings import GREEDY, Sampling
from labkit.errors import UsageError
from labkit.gpu import Gpu, cu
from labkit.gpu.graphs import set_priority

#: Queues one whole request.
Run = Callable[[], object]
Priority = int | Literal["high"]
#: A word of the outbox is a status above this bit, and a token plus one below it.
STATUS_SHIFT = 28
_NO_TOKEN = 2**32 - 1


class PostedRequest(ctypes.Structure):
    """`Request`, in kernels/request.cuh. The first four fields are its `progress`."""

    _fields_ = (
        ("position", ctypes.c_uint32),
        ("token", ctypes.c_uint32),
        ("node", ctypes.c_int32),
        ("status", ctypes.c_uint32),
        ("trie", ctypes.c_uint64),
        ("logits", ctypes.c_uint64),
        ("prompt_length", ctypes.c_uint32),
        ("first_scored", ctypes.c_uint32),
        ("last_position", ctypes.c_uint32),
        ("unused", ctypes.c_uint32),
        ("end_tokens", ctypes.c_uint32 * MAX_END_TOKENS),
    )


#: The word of `Mailbox.posted` that is 0 while the request runs.
STATUS_WORD = PostedRequest.status.offset // 4


@dataclass(frozen=True)
class Request:
    prompt: NDArray[Any]
    cap: int  # the most tokens to write
    first_scored: int  # the first position whose logits are needed
    end_tokens: tuple[int, ...] = ()
    sampling: Sampling = GREEDY
    trie: int = 0  # these three are addresses on the card, or 0
    grammar: int = 0
    logits: int = 0
    skip: bool = False
    draft: bool = True


class Mailbox:
    """`from_host` holds a `PostedRequest`, then `option_bytes` of the engine's own, and then the prompt."""

    #: Whether the engine can draw tokens and follow a grammar. If not, it is greedy.
    samples: ClassVar[bool] = False

    def __init__(self, gpu: Gpu, context: int, priority: Priority = 0, option_bytes: int = 0) -> None:
        self.gpu = gpu
        self.context = context
        self.priority = _checked_priority(priority)
        header = (ctypes.sizeof(PostedRequest) + option_bytes) // 4
        words = header + 32 * math.ceil(context / 32)
        self.from_host = gpu.mapped(words, np.uint32)
        #: The card's own copy of `from_host`.
        self.posted = gpu.empty(words, np.uint32)
        self.outbox = gpu.mapped(context, np.uint32)
        self.cancel = gpu.mapped(1, np.uint32)
        self._request = PostedRequest.from_address(self.from_host.pointer)
        self._prompt = self.from_host.host[header:]
        #: For a loop on the host: the prompt tokens to read, and the most tokens to write.
        self.unread = 0
        self.cap = 0

    def launcher(self, graph: Any, flags: int = 0) -> Run:
        """Instantiates `graph` at this engine's priority."""
        executable = self.gpu.instantiate(graph, flags | set_priority(graph, self.priority))
        return partial(cu.cuGraphLaunch, executable, self.gpu.stream)

    def post(self, request: Request) -> int:
        """Leaves `request` for the next run, while none runs. Gives the prompt tokens that it can reuse."""
        self._post_from(0, request)
        return 0

    def forget(self) -> None:
        """Makes the next request read its whole prompt, as it does anyway if the engine keeps no cache."""

    def reply(self, most: int) -> NDArray[Any]:
        """Gives up to `most` of the tokens that the latest request has written."""
        tokens = self.outbox.host[: min(most, self.cap)] % 2**STATUS_SHIFT
        return tokens[tokens > 0] - 1

    def has_ended(self) -> bool:
        return bool((self.outbox.host[: self.cap] >> STATUS_SHIFT).any())

    def _post_from(self, start: int, request: Request) -> None:
        length = len(request.prompt)
        posted = self._request
        posted.position = start
        posted.token = int(request.prompt[start])
        posted.trie = request.trie
        posted.logits = request.logits
        posted.prompt_length = length
        posted.first_scored = request.first_scored
        posted.last_position = length + request.cap - 2
        unused = MAX_END_TOKENS - len(request.end_tokens)
        posted.end_tokens[:] = [*request.end_tokens, *[_NO_TOKEN] * unused]
        self._prompt[:length] = request.prompt
        self.outbox.host[: request.cap] = 0
        self.cancel.host[0] = 0
        self.unread = length - start
        self.cap = request.cap


class Engine(NamedTuple):
    """An engine's memory, and a loop around its pass. `Decoder(..., engine=)` takes one of your own."""

    mailbox: Mailbox
    run: Run
    name: str = "custom"


def _checked_priority(priority: object) -> int:
    if isinstance(priority, str) and priority == "high":
        priority = -(2**31)
    if not isinstance(priority, int | np.integer) or priority > 0:
        raise UsageError(
            f'priority is "high", 0 for the default, or a negative number for a higher one; not {priority!r}.'
        )
    highest = cu.cuCtxGetStreamPriorityRange()[1]
    return int(max(priority, highest))
