"""Source code without what cannot change its behaviour: comments, docstrings, layout and local names."""

import ast
import re
from collections.abc import Mapping

_NOT_CODE = {"annotation", "returns", "type_comment", "type_params", "kind", "ctx"}
_STRING_OR_COMMENT = re.compile(r'(?P<string>"(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


def canonical_cuda(text: str) -> str:
    """Drops the comments, and turns each run of whitespace into one blank."""
    code = _STRING_OR_COMMENT.sub(lambda match: match["string"] or " ", text)
    return " ".join(code.split())


def canonical_python(code: list[ast.stmt]) -> str:
    """Dumps `code` like `ast.dump`, but alike in every Python version, with local variables numbered."""
    return _dump(code, {})


def _dump(node: object, numbers: Mapping[str, int]) -> str:
    match node:
        case list():
            items = (_dump(item, numbers) for item in node)
            return "[" + ",".join(item for item in items if item) + "]"
        case ast.Expr(ast.Constant(str())):  # a docstring
            return ""
        case ast.Name(name) if name in numbers:
            return f"local{numbers[name]}"
        case ast.JoinedStr(values):  # some Python versions pad it with empty strings
            return "f" + _dump([value for value in values if getattr(value, "value", None) != ""], numbers)
        case ast.AST():
            if not numbers and isinstance(node, ast.FunctionDef):
                numbers = _number_locals(node)
            fields = (
                f"{name}={_dump(value, numbers)}"
                for name, value in ast.iter_fields(node)
                if name not in _NOT_CODE and value not in (None, [])
            )
            return f"{type(node).__name__}({','.join(fields)})"
    return repr(node)


def _number_locals(function: ast.FunctionDef) -> dict[str, int]:
    """Numbers the function's local variables. Its arguments keep their names, since callers use them."""
    nodes = list(ast.walk(function))
    kept = {node.arg for node in nodes if isinstance(node, ast.arg)}
    kept.update(*(node.names for node in nodes if isinstance(node, ast.Global)))
    stored = (node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    return {name: number for number, name in enumerate(dict.fromkeys(stored)) if name not in kept}
