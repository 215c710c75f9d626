"""The replies that are valid calls of some tools, or plain answers. docs/grammar.md is the manual."""

import gc
import operator
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.decode.grammar import tables
from labkit.decode.grammar.automaton import START, Automaton, Place
from labkit.decode.grammar.chat import Chat
from labkit.decode.grammar.compiler import Options, compile_tools
from labkit.decode.grammar.guesses import Guesses
from labkit.decode.grammar.masks import allowed_tokens
from labkit.decode.grammar.parsing import after_thinking, calls_in
from labkit.decode.grammar.styles import STYLES
from labkit.decode.grammar.template import ChatTemplate, read_template
from labkit.decode.grammar.trie import DEAD_END, FINISHED
from labkit.decode.grammar.vocabulary import END, SPECIAL, Vocabulary, read_tokenizer, read_vocabulary
from labkit.decode.inputs.quoting import shown
from labkit.decode.schema.validation import check_arguments
from labkit.decode.toollist.definitions import Definitions, read_definitions
from labkit.errors import UsageError

DEFAULT_DEPTH, MAX_DEPTH = 4, 8


class UnenforcedKeyword(UserWarning):
    """A schema has a keyword that the grammar cannot hold a model to."""


class Grammar:
    """Made by `load_grammar`. It needs no GPU, and never changes."""

    def __init__(
        self,
        tools: Definitions,
        vocabulary: Vocabulary,
        template: ChatTemplate,
        style: str,
        tool_choice: str,
        depth: int,
        thinking: bool,
    ) -> None:
        self.style, self.tool_choice, self.depth = style, tool_choice, depth
        self.names = tuple(tools.schemas)
        self.end_tokens = vocabulary.end_tokens
        #: One past the largest token that can be allowed.
        self.vocabulary = len(vocabulary.spellings)
        self._tools = tools
        self._tokens = vocabulary
        self._template = template
        self._thinking = thinking
        callable_ = self.names if tool_choice in ("auto", "required") else (tool_choice,)
        may_think = thinking or style == "qwen" or template.knows_thinking
        options = Options(STYLES[style], depth, tool_choice == "auto", may_think, thinking)
        compiled = compile_tools({name: tools.schemas[name] for name in callable_}, options)
        self._standards = compiled.standards
        self._undecided = compiled.undecided
        self._automaton = Automaton(compiled.builder.nodes, STYLES[style].escapes)
        self._guesses = Guesses(self._automaton, compiled.builder.hints, vocabulary)
        self._words = tables.words(self._automaton, self._guesses, vocabulary)
        # Within a string, token after token has the same place.
        self._allowed_at = lru_cache(maxsize=8)(partial(allowed_tokens, self._automaton, vocabulary))
        self.states = len(self._automaton.nodes)
        self.nbytes = self._words.nbytes
        self.unenforced = {keyword: tuple(names) for keyword, names in sorted(compiled.unenforced.items())}
        #: The tools of which `depth` leaves out some valid calls.
        self.depth_limited = tuple(compiled.depth_limited)
        self._keyword_warnings = compiled.keyword_warnings()
        of_tokenizer = dict.fromkeys(vocabulary.tokenizer.warnings if vocabulary.tokenizer else ())
        self.warnings = (*tools.warnings, *of_tokenizer, *self._keyword_warnings, *compiled.other_warnings())

    def accepts(self, token_ids: Iterable[int]) -> bool:
        """Tells whether these are a whole reply, without its end token."""
        return self._automaton.walk(self._place(token_ids), END).state == FINISHED

    def allowed(self, token_ids: Iterable[int] = ()) -> NDArray[np.int64]:
        """Gives the tokens that may follow, in rising order. None follow a wrong prefix or an end token."""
        return self._allowed_at(self._place(token_ids)).copy()

    def forced(self, token_ids: Iterable[int] = ()) -> tuple[int, ...]:
        """Gives the tokens that follow with no choice for the model but that of spacing and spelling."""
        place = self._place(token_ids)
        found = []
        while (guess := self._guesses.at(place)) and guess.sure:
            found.append(guess.token)
            place = guess.after
        return tuple(found)

    def text(self, token_ids: Iterable[int]) -> str:
        """Gives a reply as text, without the end token."""
        return self._spelled(token_ids).replace(SPECIAL, b"").removesuffix(END).decode(errors="replace")

    def parse(self, token_ids: Iterable[int]) -> list[dict[str, Any]]:
        """Gives a whole reply's calls, each as its `name` and its `arguments`. A plain answer has none.

        Raises UsageError for a reply that was cut short, and for a call that its schema does not allow.
        """
        ids = _checked(token_ids)
        text = self.text(ids)
        place = START
        has_call = False
        for byte in self._spelled(ids):
            place = self._automaton.step(place, byte)
            has_call |= bool(place.stack)  # which only a call's values use
        if place.state == DEAD_END or not all(map(self._spelling, ids)):
            raise UsageError(f"These tokens are no reply of this grammar: {shown(text, 200)}.")
        may_end = self._automaton.walk(place, END).state == FINISHED and place.state not in self._undecided
        if place.state != FINISHED and not may_end:
            raise UsageError(
                f"The reply was cut short after {len(ids):,} tokens, as by max_tokens: {shown(text, 200)}."
            )
        calls = calls_in(after_thinking(text, self._thinking), STYLES[self.style]) if has_call else []
        for call in calls:
            self._check(call["name"], call["arguments"])
        return calls

    def prompt(self, messages: Sequence[Mapping[str, Any]], **variables: Any) -> list[int]:
        """Puts `messages` and the tools into the tokenizer's chat template, which also gets `variables`."""
        return self._chat.prompt(messages, variables)

    def words(self) -> NDArray[np.uint32]:
        """Gives what goes to the card, as `Grammar` in kernels/grammar.cuh."""
        return self._words

    @cached_property
    def _chat(self) -> Chat:
        if not (self._tokens.tokenizer and self._template.source):
            raise UsageError(
                "This tokenizer has no chat template, so write the prompt and tokenise it yourself."
            )
        style = STYLES[self.style]
        functions = self._tools.functions
        return Chat(
            self._tokens.tokenizer, self._template, style, functions, self.tool_choice, self._thinking
        )

    def _check(self, name: str, arguments: Any) -> None:
        """A tool that is listed with several schemas may meet any one."""
        faults = []
        for standard in self._standards[name]:
            try:
                return check_arguments(standard, arguments)
            except UsageError as error:
                faults.append(error)
        if faults:
            raise UsageError(f"The call of {shown(name)} is refused: {faults[0]}")

    def _spelling(self, token: int) -> bytes:
        return self._tokens.spellings[token] if 0 <= token < self.vocabulary else b""

    def _spelled(self, token_ids: Iterable[int]) -> bytes:
        return b"".join(map(self._spelling, token_ids))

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


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Compiling keeps a million small objects. Searching them for cycles would take as long again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def load_grammar(
    tools: str | os.PathLike[str] | Sequence[Any] | Mapping[str, Any],
    tokenizer: str | os.PathLike[str] | None = "bytes",
    style: str | None = None,
    *,
    tool_choice: str = "auto",
    end_tokens: Iterable[int] | None = None,
    depth: int = DEFAULT_DEPTH,
    thinking: bool | None = None,
) -> Grammar:
    """Compiles a tool list, from its file or its JSON value. Any fault in the input is a UsageError.

    `tokenizer` and `end_tokens` are as in `load_tools`. `style` is json, qwen, llama3, smollm2 or pythonic.
    `tool_choice` is "auto", under which the model may also simply answer, "required" or a tool's name.
    `depth` is how far a value without a schema may nest, and how often a reference may recur.
    `thinking` says whether a prompt ends inside `<think>`. It and `style` default to the template's.
    """
    if style is not None and (not isinstance(style, str) or style not in STYLES):
        raise UsageError(f"The style is one of {', '.join(STYLES)}; not {shown(style)}.")
    if type(depth) is not int or not 1 <= depth <= MAX_DEPTH:
        raise UsageError(f"depth is from 1 to {MAX_DEPTH}, not {shown(depth)}.")
    if not isinstance(tokenizer, str | os.PathLike | None):
        raise UsageError(
            "The tokenizer is a tokenizer.json, its folder (checkpoint.folder) or a Hugging Face name."
        )
    ends = tuple(_checked(() if end_tokens is None else end_tokens))
    source = tokenizer or "bytes"
    template = read_template(read_tokenizer(source))
    style = style or template.style()
    thinking = template.opens_thinking() if thinking is None else bool(thinking)
    vocabulary = read_vocabulary(source, ends, STYLES[style].markers)
    definitions = read_definitions(tools, vocabulary.spellings)
    if not isinstance(tool_choice, str) or tool_choice not in ("auto", "required", *definitions.schemas):
        raise UsageError(
            f'tool_choice is "auto", "required" or the name of a listed tool, not {shown(tool_choice)}.'
        )
    with _collector_paused():
        grammar = Grammar(definitions, vocabulary, template, style, tool_choice, depth, thinking)
    for warning in grammar._keyword_warnings:
        warnings.warn(warning, UnenforcedKeyword, stacklevel=2)
    return grammar
