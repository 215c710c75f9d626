"""Cells can run in any order. This keeps a figure from showing under another card or other parameters."""

import ast
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from labkit.errors import UsageError
from labkit.notebook.document import Notebook
from labkit.notebook.statements import with_dependencies

CHANGED_BACK = (
    "No figure is shown, because cells have run with another value of a parameter. "
    "Run all cells again from the one that opens the Lab."
)
CLEARED = "The Lab was opened again, so what the cells below had computed is gone. Run them again, in order."
REPLACED = (
    "This reports to a Lab that has been opened anew since. Run all cells again from the one that opens it."
)


class Outdated(UsageError):
    """A value was computed before a parameter changed, or before the Lab was opened again."""


def parameter_values(notebook: Notebook, namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Gives the parameters as a record holds them. A bad one gets the command line's message."""
    values = {}
    for name, parameter in notebook.parameters.items():
        value = namespace.get(name, parameter.default)
        parameter.check(value)
        try:
            values[name] = parameter.recorded(value)
        except TypeError:
            raise UsageError(f"The parameter {name} must be a plain literal, not {value!r}.") from None
    return values


def change(notebook: Notebook, opened_with: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """Says which parameters have changed since a Lab was opened, and what to run again. Empty if none has."""
    changed = [name for name in now if now[name] != opened_with.get(name)]
    if not changed:
        return ""
    said = ", ".join(f"{name} is now {now[name]!r} and was {opened_with.get(name)!r}" for name in changed)
    experiments = ", ".join(_experiments_reading(set(changed), notebook))
    remedy = f", which repeats {experiments}" if experiments else ""
    return f"No figure is shown, because {said}. Run all cells again from the one that opens the Lab{remedy}."


def clear_computed(notebook: Notebook, namespace: MutableMapping[str, Any]) -> None:
    """Deletes the names that the cells below the Lab have bound, so that using one is a NameError."""
    statements = notebook.statements
    opening = next((at for at, each in enumerate(statements) if "Lab" in each.reads), len(statements))
    kept = set(notebook.parameters).union(*(statement.writes for statement in statements[: opening + 1]))
    for statement in statements[opening + 1 :]:
        if not statement.is_import:
            for name in statement.writes - kept:
                namespace.pop(name, None)


def _experiments_reading(parameters: set[str], notebook: Notebook) -> Iterator[str]:
    """Names the experiments that depend on one of `parameters`."""
    for statement in notebook.measuring:
        if any(used.reads & parameters for used in with_dependencies([statement], notebook.measuring)):
            yield from map(ast.unparse, statement.first_arguments("measure"))
