"""What a released notebook takes from labkit is all still there."""

import ast
from types import ModuleType

import pytest

from labkit.lab import Lab
from labkit.lab.experiments import source_of
from labkit.notebook.document import Notebook
from tests.released.notebooks import NAMES, copy_to


@pytest.mark.parametrize("name", ["start_here", *NAMES.split()])
def test_its_imports_attributes_and_kernel_files_resolve(project, name):
    copy_to(project)
    notebook, names = Notebook(next(project.labs.glob(f"*_{name}.ipynb"))), {}
    exec(compile(ast.Module([s.node for s in notebook.statements if s.is_import], []), name, "exec"), names)
    owners = {k: v for k, v in names.items() if isinstance(v, ModuleType) and "labkit" in v.__name__}
    known = {k: set(dir(v)) for k, v in owners.items()} | {"lab": {*dir(Lab), "card", "live"}}
    nodes = (node for statement in notebook.statements for node in ast.walk(statement.node))
    used = {(getattr(n.value, "id", ""), n.attr) for n in nodes if isinstance(n, ast.Attribute)}
    assert [(owner, member) for owner, member in used if member not in known.get(owner, {member})] == []
    assert all(source_of(notebook, filename).text for filename in notebook.kernel_files)
