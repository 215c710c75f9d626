"""From tools' schemas to one automaton for a whole reply."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from labkit.decode.grammar.automaton import Automaton
from labkit.decode.grammar.nodes import Builder, Nodes, union
from labkit.decode.grammar.styles import Style
from labkit.decode.inputs.quoting import shown
from labkit.decode.schema.reading import Reading, TooLarge
from labkit.decode.schema.terms import Object, anything, spelled
from labkit.errors import UsageError

MAX_TOOL_STATES, MAX_STATES = 100_000, 1_000_000
_OF_A_TOOL, _OF_A_LIST = f"{MAX_TOOL_STATES:,} states a tool", f"{MAX_STATES:,} states in all"

_WHY = {
    "maxItems": ": counting that many such items would take too many states",
    "oneOf": ": a value may satisfy more than one branch",
    "$ref": ": only references that begin with #/ are followed",
    "$id": ": references are read from the schema's root",
    "type": ": its name is unknown, so any value is allowed",
    "required": ": it is true or false there, where it should list names",
}


class Compiled(NamedTuple):
    automaton: Automaton
    unenforced: dict[str, tuple[str, ...]]  # the tools that use each such keyword
    warnings: list[str]


def compile_tools(
    schemas: Mapping[str, Sequence[Any]], style: Style, depth: int, leading_space: bool
) -> Compiled:
    """A tool with no schema takes any object."""
    impossible: list[str] = []
    builder = Builder()
    automaton, any_object = Automaton(builder), Object((), anything(depth))
    after_call, next_call = style.after_call(builder)
    automaton.put_off(after_call)
    after_arguments, key = builder.literal(b"}", after_call), b", " + spelled(style.arguments) + b": "
    starts, unenforced, with_key = dict[bytes, Nodes](), dict[str, dict[str, None]](), dict[Nodes, Nodes]()
    for name, variants in schemas.items():
        room = MAX_STATES - max(len(automaton.states), len(builder.classes))
        most, limit = min((MAX_TOOL_STATES, _OF_A_TOOL), (room, _OF_A_LIST))
        builder.allow(most, limit)
        try:
            readings = [Reading(schema, depth) for schema in variants]
            terms = [reading.arguments() for reading in readings] or [any_object]
            arguments = union(*(builder.value(term, after_arguments) for term in terms))
            automaton.add(arguments, most, limit)
            if arguments not in with_key:
                with_key[arguments] = builder.literal(key, arguments)
        except (UsageError, RecursionError) as error:
            cause = TooLarge("nesting") if isinstance(error, RecursionError) else error
            raise UsageError(f"The tool {shown(name)}: {cause}") from None
        starts[spelled(name)] = with_key[arguments]
        impossible += [f"{shown(key)} of {shown(name)}" for each in readings for key in each.impossible]
        for keyword in (keyword for reading in readings for keyword in reading.unenforced):
            unenforced.setdefault(keyword, {})[name] = None

    builder.allow(MAX_STATES - len(builder.classes), _OF_A_LIST)
    try:
        call = next_call[0] = builder.literal(b'{"name": ', builder.one_of(starts))
        start = style.before_call(builder, call)
        start = union(start, builder.literal(b" " * leading_space, start))
        automaton.finish(start, MAX_STATES - len(automaton.states), _OF_A_LIST)
    except TooLarge:
        raise UsageError(
            f"The names of these {len(starts):,} tools are past the limit of {_OF_A_LIST}."
        ) from None
    tools = {keyword: tuple(unenforced[keyword]) for keyword in sorted(unenforced)}
    warnings = [
        f"{key} is not enforced in {_some([*map(shown, names)])}{_WHY.get(key, '')}."
        for key, names in tools.items()
    ]
    if impossible:
        warnings.append(f"No value satisfies the schema of {_some(impossible)}, so it is never written.")
    return Compiled(automaton, tools, warnings)


def _some(texts: list[str]) -> str:
    return ", ".join(texts[:3]) + (f" and {len(texts) - 3:,} more" if texts[3:] else "")
