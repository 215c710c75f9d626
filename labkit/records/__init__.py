"""Claims and verdicts, the results folder and the gate. Nothing here touches CUDA."""

from labkit.records.catalogue import cite
from labkit.records.claims import Documented, Prior
from labkit.records.loader import load_results

__all__ = ["Documented", "Prior", "cite", "load_results"]
