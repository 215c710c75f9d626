"""Whether the peers, the other libraries that a lab is compared with, can run here."""

import warnings
from importlib import metadata
from importlib.util import find_spec

REMEDY = "pip install -e '.[peers]'"


def missing(*packages: str, device: int = 0) -> str:
    """Says why these packages cannot run on the card, and the remedy. Empty if they can."""
    if absent := [name for name in packages if find_spec(name) is None]:
        return f"Not installed: {', '.join(absent)}. Run {REMEDY}."
    try:
        with warnings.catch_warnings(action="ignore"):
            import torch

            if not torch.cuda.is_available():
                return f"torch {torch.__version__} cannot use CUDA here. For a CUDA build, run {REMEDY}."
            # A build without this card's architecture imports well, and fails at its first kernel.
            torch.ones(1, device=f"cuda:{device}").add(1).item()
    except Exception as error:  # a broken installation raises more than ImportError
        cause = str(error).strip().partition("\n")[0]
        return f"torch does not run on this card ({cause}). Install a build that has its architecture."
    return ""


def versions(*packages: str) -> str:
    return ", ".join(f"{name} {metadata.version(name) if find_spec(name) else 'absent'}" for name in packages)
