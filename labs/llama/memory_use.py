"""The GPU memory that a decoder takes, beside what its weights and its KV cache need.

The driver's count of free memory is read before a decoder of the default context is built, and again after
a request that fills that context.
"""

import pandas as pd

from common.models import Model
from labkit.decode import Decoder
from labkit.gpu import Gpu, cu


def memory(gpu: Gpu, model: Model) -> pd.DataFrame:
    free_before, _ = cu.cuMemGetInfo()
    decoder = Decoder(gpu, model.checkpoint, engine="chain")
    model.request(decoder, model.prompt(decoder.context - 2), 2)
    free_after, _ = cu.cuMemGetInfo()
    weights = 2 * decoder.config.parameters - model.saved_bytes()
    needed = weights + model.facts()["cache_bytes"] * decoder.context
    return pd.DataFrame([{"taken": free_before - free_after, "needed": needed, "context": decoder.context}])
