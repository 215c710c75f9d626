"""The tool names that the trie labs decode: your own list, or made-up ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from labkit.decode import Trie, load_tools

_SERVICES = """git mail chat drive docs sheets calendar tickets wiki crm billing search maps files db queue
logs metrics deploy dns vault users orders stock ship pay notes tasks forms video photos music"""
_VERBS = "get list create update delete find sync export"
_NOUNS = "item user group comment label event record report"
_ENDINGS = ["", "", "", " s", " _by _id", " s _by _date"]


@dataclass(frozen=True)
class Names:
    sequences: Sequence[Sequence[int]]  # each name's token ids
    trie: Trie
    warnings: Sequence[str] = ()

    def along(self, count: int, seed: int) -> NDArray[np.int32]:
        """Picks the root, and then nodes as often as a decoder meets them on its way through random names."""
        rng = np.random.default_rng(seed)
        nodes: list[int] = []
        for name in rng.integers(len(self.sequences), size=count):
            nodes += accumulate(self.sequences[name], self.trie.advance, initial=0)
        return np.array([0, *rng.choice(nodes, count - 1, replace=False)], np.int32)

    def sizes(self) -> pd.DataFrame:
        trie = self.trie
        row: dict[str, int | str] = {
            "names": len(self.sequences),
            "logits": trie.vocabulary,
            "nodes": trie.nodes,
            "widest node": trie.max_children,
            "bytes as lists": trie.nbytes,
            "bytes as dense masks": trie.nodes * trie.bitmask(0).nbytes,
        }
        if self.warnings:
            row["warnings"] = " ".join(self.warnings)
        return pd.DataFrame([row])


def made_up(count: int, vocabulary: int, seed: int) -> Names:
    """Makes up `count` names. Each word gets a random id, and the two highest ids end a name."""
    rng = np.random.default_rng(seed)
    spelled: dict[str, None] = {}
    while len(spelled) < count:
        service, verb, noun = (rng.choice(words.split()) for words in (_SERVICES, _VERBS, _NOUNS))
        spelled[f"{service} _{verb} _{noun}{rng.choice(_ENDINGS)}"] = None
    pieces = sorted({piece for name in spelled for piece in name.split()})
    ids = dict(zip(pieces, rng.choice(vocabulary - 2, len(pieces), replace=False).tolist(), strict=True))
    sequences = [[ids[piece] for piece in name.split()] for name in spelled]
    return Names(sequences, Trie.build(sequences, [vocabulary - 2, vocabulary - 1], vocabulary))


def from_file(
    path: str, tokenizer: str, prefix: str, suffix: str, end_tokens: Sequence[int], vocabulary: int
) -> Names:
    """Loads a tool list over at least `vocabulary` logits. With 0, a real tokenizer's own, or 131,072."""
    yours = load_tools(path, tokenizer or None, prefix=prefix, suffix=suffix, end_tokens=end_tokens)
    asked = vocabulary or (131072 if tokenizer in ("", "bytes") else 0)
    width = max(asked, -(-yours.trie.vocabulary // 64) * 64, 1024)
    return Names(yours.sequences, Trie.build(yours.sequences, yours.trie.end_tokens, width), yours.warnings)
