"""The one object that a notebook opens, and what it shows."""

from labkit.lab.experiments import NoRecord
from labkit.lab.lab import Lab

__all__ = ["Lab", "NoRecord"]
