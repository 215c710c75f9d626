"""Messages and tools as a prompt, by the chat template that comes with a tokenizer."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from labkit.decode.grammar.styles import Style
from labkit.decode.grammar.tokenizer import Tokenizer
from labkit.decode.inputs.quoting import shown
from labkit.errors import UsageError

Messages = Sequence[Mapping[str, Any]]


def chat_prompt(
    tokenizer: Tokenizer | None,
    style: Style,
    functions: Sequence[Any],
    messages: Messages,
    variables: Mapping[str, Any],
) -> list[int]:
    if (
        isinstance(messages, str)
        or not messages
        or not all(isinstance(m, Mapping) and "role" in m for m in messages)
    ):
        raise UsageError('messages is a list such as [{"role": "user", "content": "..."}].')
    template, named = tokenizer.chat_template() if tokenizer else ("", {})
    if not (tokenizer and template):
        raise UsageError("This tokenizer has no chat template, so write the prompt and tokenise it yourself.")
    given = {**named, "add_generation_prompt": True, **variables}
    tools = [{"type": "function", "function": function} for function in functions]
    text = _rendered(template, given | {"messages": messages, "tools": tools})
    if text == _rendered(template, given | {"messages": messages, "tools": None}):  # it has no place for them
        text = _rendered(
            template, given | {"messages": _with_tools(messages, functions, style), "tools": None}
        )
    return tokenizer.encode_with_special(text)


def _with_tools(messages: Messages, functions: Sequence[Any], style: Style) -> Messages:
    call = json.dumps({"name": "the tool", style.arguments: {"parameter": "value"}})
    text = f"You have these tools:\n{_to_json(functions)}\n"
    text += f"Answer with a call in this form:\n{style.opening}{call}{style.closing}"
    if messages[0]["role"] == "system":
        return [{"role": "system", "content": f"{messages[0].get('content')}\n\n{text}"}, *messages[1:]]
    return [{"role": "system", "content": text}, *messages]


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML, which templates do not expect."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


@lru_cache(maxsize=4)
def _compiled(template: str) -> Any:
    from jinja2.sandbox import ImmutableSandboxedEnvironment  # a template is a stranger's program

    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    jinja.filters["tojson"] = _to_json
    return jinja.from_string(template)


def _rendered(template: str, variables: Mapping[str, Any]) -> str:
    try:
        return _compiled(template).render(
            variables, raise_exception=_refuse, strftime_now=datetime.now().strftime
        )
    except Exception as error:  # whatever its expressions raise
        raise UsageError(f"The chat template refused these messages: {shown(str(error), 300)}.") from None
