"""Which of a notebook's statements measure, which make claims, and whose work they use."""

import ast
import symtable
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from labkit.notebook.dependencies import Code, bound, lab_modules

_MEASURES = {"measure", "verify", "kernels"}
_ANSWERS = {"claim", "unsupported", "require", "decide", "conclude", "finish"}
FIGURE_TAGS = {"key-figure", "docs-figure"}
_MUTATORS = {"append", "extend", "insert", "update", "setdefault", "add", "pop", "remove", "sort", "clear"}


@dataclass(frozen=True)
class Statement:
    """A top-level statement, with the notebook's names that it reads, and those that it binds or changes."""

    node: ast.stmt
    section: str  # the heading above it
    reads: frozenset[str] = frozenset()
    writes: frozenset[str] = frozenset()
    tags: frozenset[str] = frozenset()  # its cell's

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)

    def first_arguments(self, method: str) -> list[ast.expr]:
        calls = (node for node in ast.walk(self.node) if isinstance(node, ast.Call) and node.args)
        return [call.args[0] for call in calls if getattr(call.func, "attr", "") == method]


def measuring(statements: Sequence[Statement], labs: Path) -> list[Statement]:
    """Picks the statements that measure, and every statement whose work they use."""

    def function(statement: Statement) -> set[str]:  # calling a function that measures is measuring
        return {statement.node.name} if isinstance(statement.node, ast.FunctionDef) else set()

    roots = _with_callers(_calling(_MEASURES, statements, labs), statements, function)
    return with_dependencies(roots, statements)


def claiming(statements: Sequence[Statement], labs: Path) -> list[Statement]:
    """Picks the statements that make claims, and every statement whose work they use."""
    # Any name counts here, since a partial makes claims too.
    roots = _with_callers(_calling({"claim"}, statements, labs), statements, attrgetter("writes"))
    return with_dependencies(roots, statements)


def answering(statements: Sequence[Statement], labs: Path) -> list[Statement]:
    """Picks the statements that make the answer and the key figure, and those whose work they use."""
    roots = _with_callers(_calling(_ANSWERS, statements, labs), statements, attrgetter("writes"))
    return with_dependencies([*roots, *(each for each in statements if each.tags & FIGURE_TAGS)], statements)


def _with_callers(
    roots: list[Statement], statements: Sequence[Statement], callables: Callable[[Statement], Iterable[str]]
) -> list[Statement]:
    """Adds the statements that read one of the `callables` of a root, directly or through others."""
    while True:
        names = set[str]().union(*map(callables, roots))
        callers = [s for s in statements if s.reads & names and s not in roots]
        if not callers:
            return roots
        roots = [*roots, *callers]


def _calling(methods: set[str], statements: Sequence[Statement], labs: Path) -> list[Statement]:
    """Picks the statements that use one of the Lab's `methods`, themselves or through a module in `labs`."""
    imports = Code.of([statement.node for statement in statements if statement.is_import]).imports
    through = set[str]()
    for name, dotted in imports:
        modules = lab_modules(Code("", imports=((name, dotted),)), labs)
        if any(Code.read(path).lab_methods & methods for path in modules):
            through.add(name)

    def calls(statement: Statement) -> bool:
        attributes = {node.attr for node in ast.walk(statement.node) if isinstance(node, ast.Attribute)}
        return bool(attributes & methods or statement.reads & through)

    return list(filter(calls, statements))


def with_dependencies(roots: Sequence[Statement], statements: Sequence[Statement]) -> list[Statement]:
    """Picks `roots`, and every statement whose work they use."""
    names = {"*"}
    while True:
        chosen = [s for s in statements if s in roots or s.writes & names]
        grown = names.union(*(statement.reads for statement in chosen))
        if grown == names:
            return chosen
        names = grown


def describe(node: ast.stmt, section: str) -> Statement:
    """Works out which of the notebook's names a statement reads, and which it binds or changes."""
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
        reads -= own - _unshadowed(node)
        writes = (writes | set(_changed_in_place(node))) - own
    return Statement(node, section, frozenset(reads), frozenset(writes))


def _unshadowed(node: ast.AST) -> set[str]:
    """Finds the names used outside the loop or function that binds them: `f(n)` in `[n for n in f(n)]`."""
    if isinstance(node, ast.Name):
        return {node.id}
    names = {name for child in ast.iter_child_nodes(node) for name in _unshadowed(child)}
    if isinstance(node, ast.Lambda | ast.FunctionDef):
        return names - {arg.arg for arg in ast.walk(node.args) if isinstance(arg, ast.arg)}
    loops = [node] if isinstance(node, ast.For) else getattr(node, "generators", [])
    if loops:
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
