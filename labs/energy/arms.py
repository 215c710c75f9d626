"""The names of the arms of `energy`."""

IDLE = "idle"
SPINNING = "a spinning wait"
SLEEPING = "a sleeping wait"
#: By the ending of their claims' ids.
TOKENS = {"16_bits": "a token in 16 bits", "fp8": "a token in FP8", "int4": "a token in int4"}
PROMPT = "a prompt's token"
DRAFTED = "a call with drafts"
UNDRAFTED = "a call without drafts"
