"""The one object that a notebook opens, and what it shows."""

from labkit.lab.lab import Lab
from labkit.lab.rehearsal import NoRecord

__all__ = ["Lab", "NoRecord"]
