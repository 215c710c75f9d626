"""The labs that were split from others, and the rows that went with them. Both names find those rows."""

from fnmatch import fnmatchcase

#: For each such lab: the lab that it came from, and its rows.
MOVED = {
    "constant_cache": (
        "trie_mask",
        "consult_latency constant_capacity broadcast cost_of_an_address serialising_* cache_working_set*",
    ),
    "sampler": (
        "trie_mask",
        "allowed_rows_* full_head_time constrained_over_free sampler_* *xgrammar* host_grammar_token",
    ),
    "fetch_size": ("hash_probe", "fetch* read_rate_* read_bandwidth hint_*_speedup"),
}


def origin(lab: str) -> str:
    """The lab that `lab` was split from, or else itself."""
    return MOVED[lab][0] if lab in MOVED else lab


def split_from(lab: str) -> list[str]:
    return [name for name, (parent, _) in MOVED.items() if parent == lab]


def has_moved(lab: str, claim: str) -> bool:
    """Whether this row of `lab` also belongs to its origin."""
    return lab in MOVED and any(fnmatchcase(claim, pattern) for pattern in MOVED[lab][1].split())


def home(lab: str, claim: str) -> str:
    """The lab that measures this row of `lab` today."""
    return next((name for name in split_from(lab) if has_moved(name, claim)), lab)
