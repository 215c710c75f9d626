"""The names of the arms of `sampler`."""

FLUSH = "flush alone"
FULL = "full head"
ALLOWED = "allowed rows only"
HOT = "allowed rows, left in L2"

BARE = "no mask"
FREE = "Sampler, no mask"
MASKED = "Sampler, dense mask"
RANDOM = "Sampler, no mask, temperature 1"
TRIE = "Sampler, trie"

XGRAMMAR = "XGrammar's mask + torch.argmax"
XGRAMMAR_MASK = "XGrammar's mask alone"

# The batches and masks on which XGrammar is raced.
BATCH_1 = "batch 1"
BATCH_64 = "batch 64"
HALF_ALLOWED = "batch 64, half allowed"

ON_THE_HOST = "XGrammar on the host"
CALLED = "Sampler called, read back"
BOUND = "Sampler bound once, read back"
