"""Whether PyTorch and transformers can run here, and their versions."""

from common.peers.torch_calls import quiet
from labkit.measure import optional

_PACKAGES = ("torch", "transformers")


def missing(device: int = 0) -> str:
    """Says why the baselines cannot run on that card, and the remedy. Empty if they can."""
    if reason := optional.missing(*_PACKAGES, device=device):
        return reason
    try:
        with quiet():
            from transformers import GPTNeoXForCausalLM, StaticCache  # noqa: F401
    except Exception as error:  # a broken installation raises more than ImportError
        return f"transformers does not import ({error}). Run {optional.REMEDY}."
    return ""


def versions() -> str:
    return optional.versions(*_PACKAGES)
