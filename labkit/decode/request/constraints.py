"""The latest trie or grammar, checked against the model and kept on the card."""

import numpy as np

from labkit.decode.grammar.grammar import Grammar
from labkit.decode.grammar.trie import Trie
from labkit.errors import UsageError
from labkit.gpu import Gpu


class Uploaded:
    def __init__(self, gpu: Gpu, vocabulary: int) -> None:
        self._gpu = gpu
        self._vocabulary = vocabulary
        self._words = gpu.empty(4096, np.uint32)
        self._latest: Trie | Grammar | None = None

    def check(self, trie: Trie | None, grammar: Grammar | None) -> None:
        if trie is not None and grammar is not None:
            raise UsageError("Pass a trie or a grammar, not both.")
        if trie is not None and not isinstance(trie, Trie):
            raise UsageError(f"trie takes a Trie, such as load_tools(...).trie, not a {type(trie).__name__}.")
        if grammar is not None and not isinstance(grammar, Grammar):
            raise UsageError(f"grammar takes what load_grammar returns, not a {type(grammar).__name__}.")
        if grammar:
            self._check_largest("grammar", grammar.vocabulary - 1)
        elif trie is not None and trie is not self._latest:
            self._check_largest("trie", max(int(trie.token.max()), *trie.end_tokens))

    def address(self, constraint: Trie | Grammar | None) -> int:
        """Only while no request runs."""
        if constraint is None:
            return 0
        if constraint is not self._latest:
            words, self._latest = constraint.words(), None
            if len(words) > len(self._words):  # doubling bounds what the outgrown buffers hold
                self._words = self._gpu.empty(2 * len(words), np.uint32)
            self._words[: len(words)].set(words)
            self._latest = constraint
        return self._words.pointer

    def _check_largest(self, what: str, token: int) -> None:
        if token >= self._vocabulary:
            raise UsageError(
                f"The {what} holds the token {token:,}, and this model has {self._vocabulary:,}: "
                "build it with the model's own tokenizer."
            )
