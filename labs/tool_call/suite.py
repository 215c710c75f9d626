"""The calls of `tool_call`, as prompts, grammars and scripts."""

import tempfile
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

from labkit.decode import Checkpoint, Grammar, load_grammar
from labkit.decode.engine import Pass, passes
from labkit.decode.grammar import read_vocabulary
from labkit.decode.model import SHAPES, seeded
from labkit.errors import UsageError
from tool_call.bfcl import Case, read_suite
from tool_call.own_calls import FREE_TEXT, OWN_CALLS
from tool_call.padded_tokenizer import padded_tokenizer
from tool_call.peer_grammars import Llguidance

SHAPE = SHAPES["1b"]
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


class Suite:
    """The questions, and the model that answers them. Nothing is loaded until an experiment asks."""

    def __init__(self, path: str, tokenizer: str, seed: int) -> None:
        self._path, self._source, self._seed = path, tokenizer, seed

    @cached_property
    def model(self) -> Checkpoint:
        return seeded(SHAPE, self._seed, name="The seeded 1b shape")

    @cached_property
    def folder(self) -> Path:
        self._temporary = tempfile.TemporaryDirectory()
        return padded_tokenizer(self._source, SHAPE.vocabulary, Path(self._temporary.name))

    @cached_property
    def llguidance(self) -> Llguidance | None:
        return Llguidance(self.folder) if find_spec("llguidance") else None

    def prepared(self, case: Case, before: str = "") -> Call:
        """Tokenises a case and builds its grammar. With free text `before` it, it is in Qwen's style."""
        grammar = load_grammar(case.tools, self.folder, "qwen" if before else "json", tool_choice="required")
        text = f"{before}\n<tool_call>\n{case.text}\n</tool_call>" if before else case.text
        tokenizer = read_vocabulary(self.folder, (), ()).tokenizer
        assert tokenizer
        [tokens] = tokenizer.encode([text])
        return Call(case, grammar, grammar.prompt(case.messages), tokens)

    @cached_property
    def free_text(self) -> Call:
        return self.prepared(FREE_TEXT)

    @cached_property
    def _judged(self) -> list[tuple[Case, Call | None, str]]:
        cases = read_suite(self._path) if self._path else OWN_CALLS
        return [(case, *self._usable(case)) for case in cases]

    @property
    def calls(self) -> list[Call]:
        return [call for _, call, _ in self._judged if call]

    def table(self) -> pd.DataFrame:
        rows = [{"id": case.id, "left_out": why, **_counts(call)} for case, call, why in self._judged]
        if len(self.calls) < 2:
            raise UsageError(f"The suite needs two calls that can be scripted. The first: {rows[0]}.")
        return pd.DataFrame(rows)

    def _usable(self, case: Case) -> tuple[Call | None, str]:
        """Gives the call if every arm can write its very tokens, and otherwise the reason."""
        try:
            call = self.prepared(case)
        except UsageError:
            return None, "its tools or its question were refused"
        if len(call.tokens) > MOST_TOKENS or len(call.prompt) + 2 * MOST_TOKENS > CONTEXT:
            return None, "too long"
        if not call.grammar.accepts(call.tokens):
            return None, "not in the grammar"
        try:
            call.passes(skip=True)
        except UsageError:
            return None, "our forced tokens cut it differently"
        if self.llguidance and not _follows(self.llguidance.matcher(case.tools), list(call.tokens)):
            return None, "llguidance refuses it or cuts it differently"
        return call, ""


def _counts(call: Call | None) -> dict[str, int]:
    if not call:
        return {"prompt": 0, "tokens": 0, "forced": 0, "drafted": 0}
    return {
        "prompt": len(call.prompt),
        "tokens": len(call.tokens),
        "forced": len(call.passes(skip=True, draft=False)),
        "drafted": len(call.passes()),
    }


def _follows(matcher: Any, tokens: list[int]) -> bool:
    """Tells whether llguidance accepts `tokens`, and forces no others on the way."""
    while tokens:
        step = matcher.compute_ff_tokens() or tokens[:1]
        if step != tokens[: len(step)] or not matcher.consume_tokens(step):
            return False
        tokens = tokens[len(step) :]
    return bool(matcher.is_accepting())
