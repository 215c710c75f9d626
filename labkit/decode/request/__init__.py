"""What every engine shares: a request, the way to the card and back, and the loop around a pass."""

from labkit.decode.request.loops import Loop, Running, capture_pass, looping
from labkit.decode.request.mailbox import STATUS_SHIFT, STATUS_WORD, Engine, Mailbox, Request, Run

__all__ = [
    "STATUS_SHIFT",
    "STATUS_WORD",
    "Engine",
    "Loop",
    "Mailbox",
    "Request",
    "Run",
    "Running",
    "capture_pass",
    "looping",
]
