"""The names of the arms, as the tables and figures give them."""

NONE = "no mask"
CHAIN = "causal chain"
BITS = "tree bitmask"
DENSE = "dense byte mask"
EACH = "each path separately"
PACKED = "paths packed together"

SDPA = "PyTorch: SDPA"
FORMS = (
    "PyTorch: matmul, mask the tail, softmax, matmul",
    "PyTorch: addmm with the mask, softmax, matmul",
    SDPA,
    "PyTorch: matmul, mask, softmax, matmul",
)
