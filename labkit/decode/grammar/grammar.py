"""The replies that are valid calls of some tools. docs/grammar.md is the manual."""

import json
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.decode.grammar.automaton import START, Place
from labkit.decode.grammar.chat import chat_prompt
from labkit.decode.grammar.compiler import compile_tools
from labkit.decode.grammar.forcing import forced_tokens
from labkit.decode.grammar.styles import STYLES
from labkit.decode.grammar.tables import Tables
from labkit.decode.grammar.trie import DEAD_END, FINISHED
from labkit.decode.grammar.vocabulary import END, Vocabulary, read_vocabulary
from labkit.decode.inputs.quoting import shown
from labkit.decode.toollist.definitions import Definitions, read_definitions
from labkit.errors import UsageError

DEFAULT_DEPTH, MAX_DEPTH = 4, 8


class Grammar:
    """Made by `load_grammar`. It needs no GPU, and never changes."""

    def __init__(self, tools: Definitions, vocabulary: Vocabulary, style: str, depth: int) -> None:
        tokenizer = vocabulary.tokenizer
        self.style, self.names, self.end_tokens = style, tuple(tools.schemas), vocabulary.end_tokens
        #: One past the largest token that can be allowed.
        self.vocabulary = len(vocabulary.spellings)
        self._tools, self._tokens = tools, vocabulary
        space = bool(tokenizer and tokenizer.adds_space)
        self._automaton, self.unenforced, warnings = compile_tools(tools.schemas, STYLES[style], depth, space)
        self._forced = forced_tokens(self._automaton, vocabulary)
        self._tables = Tables(self._automaton, self._forced, vocabulary)
        self.states = len(self._automaton.states)
        self.warnings = (
            *tools.warnings,
            *dict.fromkeys(tokenizer.warnings if tokenizer else ()),
            *warnings,
        )

    def accepts(self, token_ids: Iterable[int]) -> bool:
        """Whether these are a whole reply, without its end token."""
        return self._automaton.walk(self._place(token_ids), END).state == FINISHED

    def allowed(self, token_ids: Iterable[int] = ()) -> NDArray[np.int64]:
        """The tokens that may follow these, in rising order. None follow a wrong prefix or an end token."""
        return self._tables.allowed(self._place(token_ids))

    def forced(self, token_ids: Iterable[int] = ()) -> tuple[int, ...]:
        """The tokens that follow these with no choice for the model."""
        place, found = self._place(token_ids), []
        while (forced := self._forced.get(place.state)) and forced.sure:
            found.append(forced.token)
            place = forced.after
        return tuple(found)

    def text(self, token_ids: Iterable[int]) -> str:
        """Without the end token."""
        return b"".join(map(self._spelling, token_ids)).removesuffix(END).decode(errors="replace")

    def parse(self, token_ids: Iterable[int]) -> list[dict[str, Any]]:
        """The calls of a whole reply, each as its `name` and its `arguments`."""
        ids, style = _checked(token_ids), STYLES[self.style]
        if (state := self._place(ids).state) == DEAD_END:
            raise UsageError(f"These tokens are no reply of this grammar: {shown(self.text(ids), 200)}.")
        if state != FINISHED and not self.accepts(ids):
            raise UsageError(
                f"The call was cut short after {len(ids):,} tokens, as by the cap max_tokens: "
                f"{shown(self.text(ids), 200)}."
            )
        text, calls = self.text(ids), []
        at = text.index("{", text.index(style.opening))
        while at >= 0:
            try:
                call, end = json.JSONDecoder().raw_decode(text, at)
            except ValueError as error:
                raise UsageError(f"The call holds a number that Python will not read: {error}") from None
            calls.append({"name": call["name"], "arguments": call[style.arguments]})
            at = text.find("{", end)
        return calls

    def prompt(self, messages: Sequence[Mapping[str, Any]], **variables: Any) -> list[int]:
        """`messages` and the tools in the tokenizer's chat template, which also gets `variables`."""
        return chat_prompt(
            self._tokens.tokenizer, STYLES[self.style], self._tools.functions, messages, variables
        )

    def words(self) -> NDArray[np.uint32]:
        """What goes to the card, as `Grammar` in kernels/grammar.cuh."""
        return self._tables.words()

    @cached_property
    def nbytes(self) -> int:
        return self.words().nbytes

    def _spelling(self, token: int) -> bytes:
        return self._tokens.spellings[token] if 0 <= token < self.vocabulary else b""

    def _after(self, place: Place, token: int) -> Place:
        return self._automaton.walk(place, self._spelling(token))

    def _place(self, token_ids: Iterable[int]) -> Place:
        place = START
        for token in _checked(token_ids):
            place = self._after(place, token)
        return place


def _checked(token_ids: Iterable[int]) -> list[int]:
    try:
        return list(map(operator.index, token_ids))
    except TypeError:
        raise UsageError(
            "Give a flat sequence of token ids, such as reply.tokens: tokenise text first."
        ) from None


def load_grammar(
    tools: str | os.PathLike[str] | Sequence[Any] | Mapping[str, Any],
    tokenizer: str | os.PathLike[str] | None = "bytes",
    style: str = "json",
    *,
    end_tokens: Iterable[int] | None = None,
    depth: int = DEFAULT_DEPTH,
) -> Grammar:
    """The grammar of a tool list, from its file or its JSON value. Any fault in the input is a UsageError.

    `tokenizer` and `end_tokens` are as in `load_tools`. `style` is json, qwen, llama3 or smollm2.
    `depth` is how far a value without a schema may nest, and how often a reference may recur.
    """
    if not isinstance(style, str) or style not in STYLES:
        raise UsageError(f"The style is one of {', '.join(STYLES)}; not {shown(style)}.")
    if type(depth) is not int or not 1 <= depth <= MAX_DEPTH:
        raise UsageError(f"depth is from 1 to {MAX_DEPTH}, not {shown(depth)}.")
    if not isinstance(tokenizer, str | os.PathLike | None):
        raise UsageError(
            "The tokenizer is a tokenizer.json, its folder (checkpoint.folder) or a Hugging Face name."
        )
    ends = tuple(_checked(() if end_tokens is None else end_tokens))
    vocabulary = read_vocabulary(tokenizer or "bytes", ends, STYLES[style].markers)
    return Grammar(read_definitions(tools, vocabulary.spellings), vocabulary, style, depth)
