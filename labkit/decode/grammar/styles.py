"""The text that model families put around a call."""

from typing import NamedTuple

from labkit.decode.grammar import lexemes
from labkit.decode.grammar.nodes import Builder, Nodes, union
from labkit.decode.grammar.vocabulary import END


class Style(NamedTuple):
    """A reply is `opening`, calls with `between` them, and `closing`."""

    arguments: str = "arguments"  # the key
    opening: str = ""
    between: str = ""  # empty where a reply has one call
    closing: str = ""
    free_text: bool = False  # before the first marker
    optional: str = ""  # may come first
    markers: tuple[str, ...] = ()  # which a tokenizer may have as special tokens

    def after_call(self, builder: Builder) -> tuple[Nodes, list[Nodes]]:
        """And the slot for where the next call starts."""
        end = builder.literal(self.closing.encode() + END, ())
        return builder.several(end, self.between.encode()) if self.between else (end, [()])

    def before_call(self, builder: Builder, call: Nodes) -> Nodes:
        if self.free_text:
            marker = self.markers[0].encode()
            rest = builder.literal(self.opening.encode().removeprefix(marker), call)
            return builder.lexeme(lexemes.text_until(marker), rest)
        start = builder.literal(self.opening.encode(), call)
        return union(start, builder.literal(self.optional.encode(), start))


_OPEN, _CLOSE, _PYTHON = "<tool_call>", "</tool_call>", "<|python_tag|>"
STYLES = {
    "json": Style(),
    "qwen": Style(
        "arguments", f"{_OPEN}\n", f"\n{_CLOSE}\n{_OPEN}\n", f"\n{_CLOSE}", True, markers=(_OPEN, _CLOSE)
    ),
    "llama3": Style("parameters", optional=_PYTHON, markers=(_PYTHON,)),
    "smollm2": Style("arguments", f"{_OPEN}[", ", ", f"]{_CLOSE}", markers=(_OPEN, _CLOSE)),
}
