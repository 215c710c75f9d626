"""The json style of some tools, in llguidance and in XGrammar, with fixed spacing and order of keys."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from labkit.decode.grammar import read_vocabulary
from labkit.decode.schema import FORMATS
from tool_call.bfcl import standard

Tools = Sequence[Mapping[str, Any]]


def call_schema(tools: Tools) -> dict[str, Any]:
    """Makes the JSON Schema of one call of any of `tools`."""

    def closed(schema: Any) -> Any:
        """Rewrites a schema as our grammar reads it: an object that lists its keys has no others."""
        found = {key: value for key, value in schema.items() if key != "format" or value in FORMATS}
        if "items" in found:
            found["items"] = closed(found["items"])
        if listed := found.get("properties"):
            found["properties"] = {key: closed(inner) for key, inner in listed.items()}
        return {"additionalProperties": not listed, **found} if found.get("type") == "object" else found

    def call(tool: Mapping[str, Any]) -> Any:
        parts = {"name": {"const": tool["name"]}, "arguments": standard(tool["parameters"])}
        return closed({"type": "object", "properties": parts, "required": list(parts)})

    return {"anyOf": list(map(call, tools))}


class Llguidance:
    def __init__(self, folder: Path) -> None:
        from llguidance import LLTokenizer

        end = read_vocabulary(folder, (), ()).end_tokens[0]
        self.tokenizer = LLTokenizer((folder / "tokenizer.json").read_text("utf-8"), eos_token=end)

    def matcher(self, tools: Tools) -> Any:
        from llguidance import LLMatcher

        spacing: Any = {
            "item_separator": ", ",
            "key_separator": ": ",
            "whitespace_flexible": False,
            "coerce_one_of": True,
        }
        grammar = LLMatcher.grammar_from_json_schema(call_schema(tools), overrides=spacing)
        return LLMatcher(self.tokenizer, grammar, log_level=0)


class XGrammar:
    def __init__(self, folder: Path, threads: int = 8) -> None:
        import xgrammar

        tokens = read_vocabulary(folder, (), ())
        info = xgrammar.TokenizerInfo(tokens.spellings, stop_token_ids=list(tokens.end_tokens))
        self._compiler = xgrammar.GrammarCompiler(info, max_threads=threads, cache_enabled=False)

    def compiled(self, tools: Tools) -> Any:
        spacing = {"any_whitespace": False, "separators": (", ", ": "), "strict_mode": False}
        return self._compiler.compile_json_schema(json.dumps(call_schema(tools)), **spacing)

    def matcher(self, tools: Tools) -> Any:
        import xgrammar

        return xgrammar.GrammarMatcher(self.compiled(tools))
