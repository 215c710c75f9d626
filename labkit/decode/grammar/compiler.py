"""From tools' schemas to one automaton for a whole reply."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from labkit.decode.grammar.builder import Builder
from labkit.decode.grammar.calls import Calls
from labkit.decode.grammar.keys import check_bare
from labkit.decode.grammar.replies import Replies
from labkit.decode.grammar.styles import Style
from labkit.decode.inputs.quoting import shown
from labkit.decode.schema.reading import Reading, TooLarge
from labkit.decode.schema.standard import Standard
from labkit.decode.schema.terms import Object, Term, anything, either
from labkit.errors import UsageError

MAX_TOOL_STATES, MAX_STATES = 100_000, 1_000_000
_OF_A_TOOL = f"{MAX_TOOL_STATES:,} states a tool"
_OF_A_LIST = f"{MAX_STATES:,} states in all"
#: Arguments before the name are read for all tools at once. That may take this many times the rest's states.
_FOR_ARGUMENTS_FIRST = 4

_WHY = {
    "$ref": "a reference outside the schema is never fetched, so parse refuses a call that needs it",
    "format": "it is not one of those that are known, so parse does not check it either",
    "pattern": "parse checks it instead, and raises an error if a call breaks it or if it cannot be read",
    "type": "its name is unknown, so any value is allowed",
}


@dataclass(frozen=True)
class Options:
    style: Style
    depth: int
    may_answer: bool
    may_think: bool
    is_thinking: bool  # from the start


@dataclass
class Compiled:
    builder: Builder
    undecided: set[int] = field(default_factory=set)  # as in `Replies`
    standards: dict[str, list[Standard]] = field(default_factory=dict)
    unenforced: dict[str, list[str]] = field(default_factory=dict)  # the tools that use each such keyword
    depth_limited: list[str] = field(default_factory=list)
    impossible: list[str] = field(default_factory=list)
    name_must_lead: bool = False

    def keyword_warnings(self) -> list[str]:
        found = []
        for keyword, names in sorted(self.unenforced.items()):
            why = _WHY.get(keyword, "a model may write a call that breaks it, and parse then raises an error")
            found.append(f"{keyword} is not enforced in {_some([*map(shown, names)])}: {why}.")
        return found

    def other_warnings(self) -> list[str]:
        found = []
        if self.impossible:
            found.append(
                f"No value satisfies the schema of {_some(self.impossible)}, so it is never written."
            )
        if self.name_must_lead:
            found.append(
                "These tools are too many or too alike to be told apart by their arguments, "
                "so a call's name must come first."
            )
        return found


def compile_tools(schemas: Mapping[str, Sequence[Any]], options: Options) -> Compiled:
    """A tool with no schema takes any object."""
    compiled = Compiled(builder := Builder())
    style = options.style
    with builder.within(MAX_STATES, _OF_A_LIST):
        replies = Replies(builder, style, options.may_answer)
    calls = Calls(builder, style, replies.after_call)
    any_object = Object((), anything(options.depth))
    terms: dict[str, Term] = {}
    after_name: dict[str, int] = {}
    for name, variants in schemas.items():
        try:
            with builder.within(
                *min((MAX_TOOL_STATES, _OF_A_TOOL), (MAX_STATES - builder.spent, _OF_A_LIST))
            ):
                if style.python:
                    check_bare(name)
                terms[name] = _arguments(name, variants, options.depth, compiled) or any_object
                after_name[name] = calls.after_name(terms[name])
        except UsageError as error:
            raise UsageError(f"The tool {shown(name)}: {error}") from None

    firsts = after_name
    try:
        if not style.python:
            with builder.within(MAX_STATES - builder.spent, _OF_A_LIST):
                firsts = {"name": calls.name_first(after_name)}
            room = max(_FOR_ARGUMENTS_FIRST * builder.spent, MAX_TOOL_STATES)
            with suppress(TooLarge), builder.within(min(room, (MAX_STATES - builder.spent) // 2), ""):
                firsts[style.arguments] = calls.arguments_first(terms)
            compiled.name_must_lead = style.arguments not in firsts
        with builder.within(MAX_STATES - builder.spent, _OF_A_LIST):
            replies.finish(firsts, options.may_think, options.is_thinking)
    except TooLarge:
        raise UsageError(
            f"The names of these {len(terms):,} tools are past the limit of {_OF_A_LIST}."
        ) from None
    compiled.undecided = replies.undecided
    return compiled


def _arguments(name: str, variants: Sequence[Any], depth: int, compiled: Compiled) -> "Term | None":
    """Reads one tool's schemas, and notes what its term leaves out."""
    compiled.standards[name] = list(map(Standard, variants))
    readings = [Reading(standard, depth) for standard in compiled.standards[name]]
    term = either([reading.arguments() for reading in readings])
    for keyword in set[str]().union(*(reading.unenforced for reading in readings)):
        compiled.unenforced.setdefault(keyword, []).append(name)
    compiled.impossible += [f"{shown(key)} of {shown(name)}" for each in readings for key in each.impossible]
    if not readings or any(reading.is_cut for reading in readings):
        compiled.depth_limited.append(name)
    return term


def _some(texts: list[str]) -> str:
    return ", ".join(texts[:3]) + (f" and {len(texts) - 3:,} more" if texts[3:] else "")
