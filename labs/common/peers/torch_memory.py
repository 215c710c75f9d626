"""Giving PyTorch's cached memory back to the card."""

import gc


def release_torch() -> None:
    """Frees what PyTorch kept of its dead tensors, since the next model needs the room."""
    import torch

    gc.collect()
    torch.cuda.empty_cache()
