"""The names of the arms and directions of `cache_copy`."""

WHOLE = "one unbroken copy"
KERNEL = "a kernel"
BATCH = "a batch"
OVERLAPPING = "a batch, overlap flag"
EACH = "a copy a page"
QUEUED = "a copy a page, queued ahead"
#: The arms that are also tried on pageable memory.
UNPINNED = {arm: f"pageable, {arm}" for arm in (WHOLE, BATCH)}
ALONE = "no copy"
IN, OUT = "to the card", "to the host"
