"""A hash of whatever can change a lab's numbers, and of nothing else.

It starts from the statements that measure or make a claim, and follows the names they use: through the
notebook, into labkit's GPU-side packages, and into CUDA files. Prose, plots, comments, layout and code
that this lab never reaches are left out, so editing those does not make a record stale.
"""

import ast
import hashlib
import json
import re
import symtable
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from labkit.notebook.document import Notebook
from labkit.records.record import Record

_PACKAGE = Path(__file__).parents[1]
_FOLLOWED = ("labkit.gpu", "labkit.measure", "labkit.decode")
_READERS = ("labkit.decode.grammar.tools",)
_MEASURES = {"measure", "verify", "kernels"}
_REPORTS = {"claim", "unsupported", "require"}
_MUTATORS = {"append", "extend", "insert", "update", "setdefault", "add", "pop", "remove", "sort", "clear"}
_NOT_CODE = {"annotation", "returns", "type_comment", "type_params", "kind", "ctx"}


@dataclass(frozen=True)
class _Statement:
    node: ast.stmt
    reads: frozenset[str]
    writes: frozenset[str]


def measuring_parameters(notebook: Notebook) -> list[str]:
    """The parameters that a GPU step can see. The rest are for analysis, and can change in a replay."""
    used = {name for statement in _from_calls(notebook, _MEASURES)[0] for name in statement.reads}
    return [name for name in notebook.parameters if name in used]


def fingerprint(notebook: Notebook, parameters: dict[str, Any], wide: bool = False) -> str:
    """`wide` also follows claims made through an alias, as in `timed = partial(lab.claim, ...)`.

    Format 1 and the spreads hold the hash without them.
    """
    statements, names = _from_calls(notebook, _MEASURES | _REPORTS, wide)
    parts = {"parameters": json.dumps(parameters, sort_keys=True)}
    wanted: dict[Path, set[str]] = {}
    queue = [("labkit.gpu.scope", "Gpu"), ("labkit.gpu.source", "Source")]  # a Lab hands these out

    def add(label: str, folder: Path, chosen: list[_Statement], used: set[str]) -> None:
        code = [s.node for s in chosen if not isinstance(s.node, ast.Import | ast.ImportFrom)]
        parts[label] = "\n".join(map(_canonical, code))
        parts.update(_cuda_files(code, folder))
        queue.extend(_imports(chosen, used))

    # The readers of users' files play no part in a run that names none.
    given_files = any(parameters.get(name) for name, p in notebook.parameters.items() if p.takes_files)
    unused = () if given_files else _READERS
    add("notebook", notebook.path.parent, statements, names)
    while queue:
        module, name = queue.pop()
        path = None if module in unused else _module_path(module)
        if path and name not in wanted.setdefault(path, set()):
            wanted[path].add(name)
            everything = _module(path.read_text(encoding="utf-8"))
            roots = {n for s in everything for n in s.writes} if "*" in wanted[path] else wanted[path]
            add(module, path.parent, *_reachable(everything, [], roots))
            queue.append((f"{module}.{name}", "*"))  # the name may be a submodule
    # Unlabelled and sorted, so that moving a function's whole file changes nothing.
    return hashlib.sha256("\0".join(sorted(filter(None, parts.values()))).encode()).hexdigest()[:16]


def _from_calls(
    notebook: Notebook, methods: set[str], aliases: bool = False
) -> tuple[list[_Statement], set[str]]:
    statements = [_describe(node) for node in notebook.statements]
    named = [s for s in statements if aliases and _methods_named(s.node) & methods]
    roots = [s for s in statements if s in named or _methods_called(s.node) & methods]
    while True:  # calling a function that measures is measuring
        functions = {s.node.name for s in roots if isinstance(s.node, ast.FunctionDef)}
        functions |= {name for s in named for name in s.writes}
        if not (callers := [s for s in statements if s.reads & functions and s not in roots]):
            return _reachable(statements, roots, set())
        roots += callers


def _reachable(
    statements: Iterable[_Statement], roots: list[_Statement], names: set[str]
) -> tuple[list[_Statement], set[str]]:
    while True:
        chosen = [s for s in statements if s in roots or s.writes & names or "*" in s.writes]
        if (grown := names.union(*(s.reads for s in chosen))) == names:
            return chosen, names
        names = grown


@cache
def _module(text: str) -> tuple[_Statement, ...]:
    return tuple(map(_describe, ast.parse(text).body))


def _module_path(module: str) -> Path | None:
    if not module.startswith(_FOLLOWED):
        return None
    base = _PACKAGE.joinpath(*module.split(".")[1:])
    return next((path for path in (base.with_suffix(".py"), base / "__init__.py") if path.is_file()), None)


def _imports(statements: list[_Statement], used: set[str]) -> Iterator[tuple[str, str]]:
    for statement in statements:
        for node in ast.walk(statement.node):
            if isinstance(node, ast.ImportFrom | ast.Import):
                for alias in node.names:
                    if node is not statement.node or _bound(alias) in used | {"*"}:
                        module = getattr(node, "module", None)
                        yield (module, alias.name) if module else (alias.name, "*")


def _bound(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _methods_called(node: ast.AST) -> set[str]:
    calls = (call.func for call in ast.walk(node) if isinstance(call, ast.Call))
    return {function.attr for function in calls if isinstance(function, ast.Attribute)}


def _methods_named(statement: ast.stmt) -> set[str]:
    """Those that it gives another name: `f = x.method`, or `f = partial(x.method, ...)`."""
    match statement:
        case ast.Assign(value=ast.Attribute(attr=name) | ast.Call(args=[ast.Attribute(attr=name), *_])):
            return {name}
    return set()


def _describe(node: ast.stmt) -> _Statement:
    """The module-level names that a statement reads, and those that it binds or changes in place."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        return _Statement(node, frozenset(), frozenset(map(_bound, node.names)))
    try:
        tables = [symtable.symtable(ast.unparse(node), "<cell>", "exec")]
    except SyntaxError:  # running the cell reports it
        return _Statement(node, frozenset(), frozenset())
    writes = {s.get_name() for s in tables[0].get_symbols() if s.is_local()}
    for table in tables:
        tables += table.get_children()
    reads = {s.get_name() for t in tables for s in t.get_symbols() if s.is_referenced() and s.is_global()}
    if not isinstance(node, ast.FunctionDef | ast.ClassDef):
        # Loop variables are the statement's own; Python 3.12 also lists those of comprehensions here.
        loops = [part.target for part in ast.walk(node) if isinstance(part, ast.For | ast.comprehension)]
        own = {name.id for target in loops for name in ast.walk(target) if isinstance(name, ast.Name)}
        reads, writes = reads - (own - _unshadowed(node)), (writes | set(_changed_in_place(node))) - own
    return _Statement(node, frozenset(reads), frozenset(writes))


def _unshadowed(node: ast.AST) -> set[str]:
    """The names used outside the loop or function that binds them: the last `n` of `[n for n in f(n)]`."""
    if isinstance(node, ast.Name):
        return {node.id}
    names = {name for child in ast.iter_child_nodes(node) for name in _unshadowed(child)}
    if isinstance(node, ast.Lambda | ast.FunctionDef):
        return names - {arg.arg for arg in ast.walk(node.args) if isinstance(arg, ast.arg)}
    if loops := [node] if isinstance(node, ast.For) else getattr(node, "generators", []):
        return names.difference(*(_unshadowed(loop.target) for loop in loops)) | _unshadowed(loops[0].iter)
    return names


def _changed_in_place(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        match node:
            case ast.Subscript(target, _, ast.Store() | ast.Del()) | ast.Attribute(target, _, ast.Store()):
                pass
            case ast.Call(ast.Attribute(target, method), _, keywords) if method in _MUTATORS or any(
                keyword.arg == "inplace" for keyword in keywords
            ):
                pass
            case _:
                continue
        while isinstance(target, ast.Subscript | ast.Attribute):
            target = target.value
        if isinstance(target, ast.Name):
            yield target.id


def _canonical(node: object) -> str:
    """Like `ast.dump`, but the same in every Python version, and without docstrings or annotations."""
    if isinstance(node, list):
        return "[" + ",".join(filter(None, map(_canonical, node))) + "]"
    match node:
        case ast.Expr(ast.Constant(str())):
            return ""
        case ast.JoinedStr(values):
            return "f" + _canonical([v for v in values if getattr(v, "value", None) != ""])
        case ast.AST():
            fields = [(k, v) for k, v in ast.iter_fields(node) if k not in _NOT_CODE and v not in (None, [])]
            return f"{type(node).__name__}({','.join(f'{k}={_canonical(v)}' for k, v in fields)})"
    return repr(node)


def _cuda_files(code: list[ast.stmt], folder: Path) -> dict[str, str]:
    """The CUDA files that `code` names, and the headers beside them, without comments or indentation."""
    constants = [
        node.value for statement in code for node in ast.walk(statement) if isinstance(node, ast.Constant)
    ]
    names = [name for name in constants if isinstance(name, str) and re.fullmatch(r"[\w./-]+\.cuh?", name)]
    queue, found = (
        [base / name for name in names for base in (folder, folder / "kernels", _PACKAGE.parent)],
        {},
    )
    for path in queue:
        if path.is_file() and str(path.resolve()) not in found:
            text = path.read_text(encoding="utf-8-sig", errors="replace")
            text = re.sub(
                r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', lambda m: m[1] or " ", text, flags=re.S
            )
            found[str(path.resolve())] = " ".join(text.split())
            headers = re.findall(r'#\s*include\s*"([^"]+)"', text)
            queue += [base / header for header in headers for base in (path.parent, _PACKAGE.parent)]
    return found


def vouches_for(notebook: Notebook, parameters: dict[str, Any], record: Record) -> bool:
    """Whether `record` came from this code with these parameters, by the widest hash that it holds."""
    wide = record.wide_fingerprint
    return fingerprint(notebook, parameters, bool(wide)) == (wide or record.fingerprint)


def is_stale(notebook: Notebook, record: Record, overrides: dict[str, Any]) -> bool:
    """Whether running the notebook now, with its defaults except `overrides`, would be another experiment."""
    defaults = {name: notebook.parameters[name].default for name in measuring_parameters(notebook)}
    return not vouches_for(notebook, {k: overrides.get(k, v) for k, v in defaults.items()}, record)
