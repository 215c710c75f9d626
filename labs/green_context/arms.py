"""The arms of `green_context`, and the two chains that each is tried with."""

from typing import NamedTuple


class Chain(NamedTuple):
    kind: str
    streaming: bool

    @property
    def label(self) -> str:
        return f"{self.kind} chain"


SMALL = Chain("small", streaming=False)
STREAMING = Chain("streaming", streaming=True)
CHAINS = (SMALL, STREAMING)
WHOLE_CARD = 0


class Arm(NamedTuple):
    sms: int  # asked for the chain's partition, or WHOLE_CARD at the highest priority
    bound: str = ""  # what bounds the job beside it, if there is one
    edges: bool = False  # programmatic ones, in the small chain

    @property
    def protection(self) -> str:
        return "priority" if self.sms == WHOLE_CARD else "partition"

    @property
    def job(self) -> str:
        return f"{self.bound or 'no'} job"

    @property
    def label(self) -> str:
        """Names the arm in the main comparison."""
        label = f"{self.protection}, {self.job}"
        return f"{label}, edges" if self.edges else label

    @property
    def sweep_label(self) -> str:
        """Names the arm in the sweep of the partition's size."""
        return f"{self.job} {self.sms}"
