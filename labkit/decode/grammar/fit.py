"""The size of a tool list's trie, for programs and for people."""

import random
from typing import Any

from labkit.decode.grammar.tools import Tools
from labkit.decode.grammar.trie import CONSTANT_BYTES, MAX_CONSTANT_NODES
from labkit.decode.inputs.quoting import shown

_NAMES_SHOWN = 5


def describe(tools: Tools) -> dict[str, Any]:
    """Only JSON's own types."""
    trie = tools.trie
    return {
        "names": [name if isinstance(name, str) else list(name) for name in tools.names],
        "nodes": trie.nodes,
        "max_children": trie.max_children,
        "bytes": trie.nbytes,
        "fits_constant_memory": trie.fits_constant_memory,
        "constant_memory_bytes": CONSTANT_BYTES,
        "names_that_would_fit": _names_that_would_fit(tools),
        "max_tokens": max(map(len, tools.sequences)),
        "tokenizer": tools.tokenizer,
        "prefix": tools.prefix,
        "suffix": tools.suffix,
        "vocabulary": trie.vocabulary,
        "end_tokens": list(trie.end_tokens),
    }


def _names_that_would_fit(tools: Tools) -> int:
    count = len(tools.sequences)
    if tools.trie.fits_constant_memory:
        # A prefix's tokens are paid for once, not by each name.
        first = min(tools.sequences)
        last = max(tools.sequences)
        shared = sum(first[:n] == last[:n] for n in range(1, len(first))) if count > 1 else 0
        return count * (MAX_CONSTANT_NODES - 1 - shared) // (tools.trie.nodes - 1 - shared)
    # Fewer names share less, so scaling down would promise too many. Fill the bank with a sample instead.
    children: dict[tuple[int, int], int] = {}
    sample = random.Random(0).sample(tools.sequences, min(count, MAX_CONSTANT_NODES))
    for fitted, ids in enumerate(sample):
        node = 0
        for token in ids:
            node = children.setdefault((node, token), len(children) + 1)
        if len(children) + 1 > MAX_CONSTANT_NODES:
            return fitted
    return len(sample)


def as_text(description: dict[str, Any]) -> str:
    """`describe`'s answer in a few lines, with no final line break."""
    d, names = description, description["names"]
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    tokenizer = "none" if d["tokenizer"] is None else shown(d["tokenizer"], 200)
    if not isinstance(names[0], str):
        accepted = "only the token ids as listed"
    else:
        parts = [d["prefix"] and shown(d["prefix"]), "name", d["suffix"] and shown(d["suffix"])]
        text = " + ".join(filter(None, parts)) if d["prefix"] or d["suffix"] else "each name"
        accepted = f"only the tokenizer's own (canonical) tokenisation of {text}"
    rows = {
        "Names": f"{len(names):,}: {', '.join(map(shown, names[:_NAMES_SHOWN]))}{more}",
        "Tokenizer": f"{tokenizer}, with a vocabulary of {d['vocabulary']:,}",
        "End tokens": ", ".join(map(str, d["end_tokens"])),
        "Accepts": f"{accepted}, then an end token",
        "Nodes": f"{d['nodes']:,}",
        "Widest node": f"{d['max_children']:,} {'child' if d['max_children'] == 1 else 'children'}",
        "Longest path": f"{d['max_tokens']:,} token{'' if d['max_tokens'] == 1 else 's'}",
        "Size": f"{d['bytes']:,} bytes of GPU memory",
    }
    return "\n".join(f"{label:<14}{value}" for label, value in rows.items())
