"""A question as a prompt and a grammar, with its right call as a script."""

import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from common.calls.bfcl import Case
from common.calls.padded_tokenizer import padded_tokenizer
from labkit.decode import Grammar, load_grammar
from labkit.decode.engine import Pass, passes
from labkit.decode.grammar import read_tokenizer

MOST_TOKENS, CONTEXT = 250, 8192  # of a call; of a prompt with its call


@dataclass(frozen=True)
class Call:
    case: Case
    grammar: Grammar
    prompt: list[int]
    tokens: tuple[int, ...]  # without the end token

    @property
    def script(self) -> tuple[int, ...]:
        return *self.tokens, self.grammar.end_tokens[0]

    def passes(self, **how: bool) -> list[Pass]:
        return passes(self.grammar, self.prompt, self.script, **how)


class Scriptwriter:
    """Makes calls for a model of `vocabulary` tokens. Nothing is loaded until one is asked for."""

    def __init__(self, tokenizer: str, vocabulary: int) -> None:
        self._source, self._vocabulary = tokenizer, vocabulary

    @cached_property
    def folder(self) -> Path:
        self._temporary = tempfile.TemporaryDirectory()
        return padded_tokenizer(self._source, self._vocabulary, Path(self._temporary.name))

    def prepared(self, case: Case, before: str = "") -> Call:
        """Tokenises a case and builds its grammar. With free text `before` it, it is in Qwen's style."""
        grammar = load_grammar(case.tools, self.folder, "qwen" if before else "json", tool_choice="required")
        text = f"{before}\n<tool_call>\n{case.text}\n</tool_call>" if before else case.text
        tokenizer = read_tokenizer(self.folder)
        assert tokenizer
        [tokens] = tokenizer.encode([text])
        return Call(case, grammar, grammar.prompt(case.messages), tokens)
