"""A checkpoint of the Llama family as a transformers model, seeded ones included."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from common.peers.torch_calls import as_tensor, quiet, token_ids
from labkit.decode import Checkpoint
from labkit.decode.model import config_json


class InTransformers:
    """The checkpoint in transformers, computing in `dtype`: "float32" or "bfloat16"."""

    def __init__(self, checkpoint: Checkpoint, device: str, dtype: str) -> None:
        import torch

        # The fused attention kernels use tensor cores for float32 whatever the TF32 setting says.
        how = {
            "dtype": getattr(torch, dtype),
            "attn_implementation": "eager" if dtype == "float32" else "sdpa",
        }
        with quiet(), torch.device(device):
            from transformers import AutoConfig, AutoModelForCausalLM

            config = AutoConfig.for_model(**config_json(checkpoint.config))
            self.model = AutoModelForCausalLM.from_config(config, **how).eval().requires_grad_(False)
        for name, parameter in self.model.named_parameters():
            parameter.copy_(as_tensor(checkpoint.weights[name.removeprefix("model.")], device))

    def __call__(self, tokens: Sequence[int], first: int = 0) -> NDArray[np.float32]:
        """Gives the logits at positions `first` onwards."""
        output = self.model(
            token_ids(self.model, tokens), use_cache=False, logits_to_keep=len(tokens) - first
        )
        return output.logits[0].float().cpu().numpy()
