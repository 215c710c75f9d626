"""Mistakes in cells that cannot run yet, as far as their text shows them."""

import ast
import builtins
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

from labkit.errors import UsageError
from labkit.notebook.dependencies import bound
from labkit.notebook.document import Notebook, as_python, suggestion
from labkit.records.catalogue import cite, published
from labkit.records.claims import Claim

_OF_IPYTHON = {"display", "get_ipython"}
_CHECKS: dict[str, Callable[[Any], object]] = {
    "documented": cite,
    "prior": published,
    "better": lambda word: Claim("claim", "", 0, better=word),
    "clock": lambda word: Claim("claim", "", 0, clock=word),
}


def typos(notebook: Notebook, namespace: Mapping[str, Any]) -> list[str]:
    """Lists them for the saved notebook. `namespace` has what its cells have imported so far."""
    trees, found = {}, []
    for number, cell in enumerate(notebook.cells, 1):
        try:
            if cell["code"] and not cell["text"].startswith("%%"):
                trees[number] = ast.parse(as_python(cell["text"]))
        except SyntaxError as error:
            found.append(f"cell {number}, line {error.lineno}: {error.msg}")
    if found:  # the names that such a cell binds would seem to be missing
        return found

    nodes = [node for tree in trees.values() for node in ast.walk(tree)]
    imported = {bound(node) for node in nodes if isinstance(node, ast.alias)}
    assigned = {name for node in nodes for name in _binds(node)}
    known = imported | assigned | {*namespace, *dir(builtins), *_OF_IPYTHON}
    # What an import or the Lab is stays the same throughout, unless some cell takes its name.
    fixed = {name: namespace[name] for name in (imported - assigned | {"lab"}) & namespace.keys()}
    claims = _claim_ids(nodes)
    for number, tree in trees.items():
        for node in ast.walk(tree):
            if problem := _problem(node, None if "*" in known else known, fixed) or _wrong_text(node, claims):
                found.append(f"cell {number}, line {getattr(node, 'lineno', 1)}: {problem}")
    return found


def _binds(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Name(name, ast.Store()) | ast.arg(name) | ast.FunctionDef(name) | ast.ClassDef(name):
            yield name
        case ast.ExceptHandler(_, str(name)) | ast.MatchAs(_, str(name)) | ast.MatchStar(str(name)):
            yield name


def _problem(node: ast.AST, known: set[str] | None, fixed: Mapping[str, Any]) -> str:
    match node:
        case ast.Name(name, ast.Load()) if known and name not in known:
            return f"nothing is named {name}. {_close(name, known)}".strip()
        case ast.Attribute(ast.Name(owner), name, ast.Load()) if owner in fixed:
            is_whole = owner == "lab" or isinstance(fixed[owner], ModuleType)
            if is_whole and not hasattr(fixed[owner], name):
                return f"{owner} has no {name}. {_close(name, set(dir(fixed[owner])))}".strip()
        case ast.Call(ast.Name(name)) if name in fixed:
            return _wrong_call(node, fixed[name])
        case ast.Call(ast.Attribute(ast.Name(owner), name)) if owner in fixed:
            return _wrong_call(node, getattr(fixed[owner], name, None))
    return ""


def _claim_ids(nodes: Sequence[ast.AST]) -> set[str] | None:
    """Lists the claims that the cells make. Gives None if the text does not show them all."""
    ids = []
    for node in nodes:
        match node:
            case ast.Call(
                ast.Attribute(ast.Name("lab"), "claim" | "unsupported"), [ast.Constant(str(id)), *_]
            ):
                ids.append(id)
            case ast.Call(args=args) if any(ast.unparse(each) == "lab" for each in args):
                return None
    uses = sum(
        ast.unparse(node) in ("lab.claim", "lab.unsupported")
        for node in nodes
        if isinstance(node, ast.Attribute)
    )
    return set(ids) if uses == len(ids) else None


def _wrong_text(node: ast.AST, claims: set[str] | None) -> str:
    """Checks the words that a claim or a decision is given, where they are written out."""
    match node:
        case ast.Call(ast.Attribute(ast.Name("lab"), "decide"), [ast.Constant(str(id)), *_]) if (
            claims is not None and id not in claims
        ):
            return f"there is no claim {id}. {_close(id, claims)}".strip()
        case ast.Call(ast.Attribute(ast.Name("lab"), "claim" | "decide"), keywords=keywords):
            words = {k.arg: k.value.value for k in keywords if isinstance(k.value, ast.Constant)}
            try:
                for name, check in _CHECKS.items():
                    if isinstance(word := words.get(name), str):
                        check(word)
            except UsageError as error:
                return str(error)
    return ""


def _close(name: str, names: set[str]) -> str:
    hint = suggestion(name, sorted(names))
    return hint if hint.endswith("?") else ""


def _wrong_call(call: ast.Call, function: Any) -> str:
    """Holds a call of one of labkit's own functions to its signature."""
    is_spread = any(isinstance(each, ast.Starred) for each in call.args) or any(
        not k.arg for k in call.keywords
    )
    if is_spread or not str(getattr(function, "__module__", "")).startswith("labkit"):
        return ""
    try:
        inspect.signature(function).bind(*call.args, **{str(keyword.arg): None for keyword in call.keywords})
    except TypeError as error:
        return f"{ast.unparse(call.func)}: {error}"
    except ValueError:  # it has no signature, as with an exception's class
        pass
    return ""
