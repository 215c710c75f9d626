"""Which of a notebook's statements measure: those that call the Lab to, and whatever they read."""

import ast
import symtable
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_MEASURES = {"measure", "verify", "kernels"}
_MUTATORS = {"append", "extend", "insert", "update", "setdefault", "add", "pop", "remove", "sort", "clear"}


@dataclass(frozen=True)
class Statement:
    """A top-level statement, with the notebook's names that it reads, and those that it binds or changes."""

    node: ast.stmt
    section: str  # the heading above it
    reads: frozenset[str] = frozenset()
    writes: frozenset[str] = frozenset()

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)

    def first_arguments(self, method: str) -> list[ast.expr]:
        calls = (node for node in ast.walk(self.node) if isinstance(node, ast.Call) and node.args)
        return [call.args[0] for call in calls if getattr(call.func, "attr", "") == method]


def measuring(statements: Sequence[Statement]) -> list[Statement]:
    roots = [s for s in statements if any(getattr(n, "attr", "") in _MEASURES for n in ast.walk(s.node))]
    while True:  # calling a function that measures is measuring
        functions = {s.node.name for s in roots if isinstance(s.node, ast.FunctionDef)}
        if not (callers := [s for s in statements if s.reads & functions and s not in roots]):
            return behind(roots, statements)
        roots += callers


def behind(roots: Sequence[Statement], statements: Sequence[Statement]) -> list[Statement]:
    """`roots`, and every statement whose work they use."""
    names = {"*"}
    while True:
        chosen = [s for s in statements if s in roots or s.writes & names]
        if (grown := names.union(*(s.reads for s in chosen))) == names:
            return chosen
        names = grown


def describe(node: ast.stmt, section: str) -> Statement:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return Statement(node, section, writes=frozenset(map(bound, node.names)))
    try:
        tables = [symtable.symtable(ast.unparse(node), "<cell>", "exec")]
    except SyntaxError:  # running the cell reports it
        return Statement(node, section)
    writes = {s.get_name() for s in tables[0].get_symbols() if s.is_local()}
    for table in tables:
        tables += table.get_children()
    reads = {s.get_name() for t in tables for s in t.get_symbols() if s.is_referenced() and s.is_global()}
    if not isinstance(node, ast.FunctionDef | ast.ClassDef):
        # Loop variables are the statement's own; Python 3.12 also lists those of comprehensions here.
        loops = [part.target for part in ast.walk(node) if isinstance(part, ast.For | ast.comprehension)]
        own = {name.id for target in loops for name in ast.walk(target) if isinstance(name, ast.Name)}
        reads, writes = reads - (own - _unshadowed(node)), (writes | set(_changed_in_place(node))) - own
    return Statement(node, section, frozenset(reads), frozenset(writes))


def bound(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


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
