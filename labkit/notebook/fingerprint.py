"""Two hashes of a lab: of the code that can change its samples, and of the code that makes its claims.

Both err towards a change, which costs one rerun or one reanalysis.
"""

import ast
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from labkit.notebook.dependencies import Code, all_files, bound, lab_modules
from labkit.notebook.document import Notebook
from labkit.notebook.statements import Statement, claiming


def fingerprint(notebook: Notebook, parameters: Mapping[str, Any]) -> str:
    """Hashes `parameters`, the statements that measure, and the Python and CUDA files that they use."""
    code = _code_of(notebook.measuring)
    files = all_files(code, notebook.path.parent, notebook.name)
    return _hash([json.dumps(parameters, sort_keys=True), code.text], files)


def analysis_hash(notebook: Notebook) -> str:
    """Hashes the statements that make claims, those whose work they use, and the lab modules of both."""
    labs = notebook.path.parent
    code = _code_of(claiming(notebook.statements, labs))
    return _hash([code.text], lab_modules(code, labs))


def _code_of(statements: Sequence[Statement]) -> Code:
    """Joins `statements`. An import loses the names that none of them reads."""
    used = {"*"}.union(*(statement.reads for statement in statements))
    nodes = []
    for node in (statement.node for statement in statements):
        if isinstance(node, ast.ImportFrom):
            aliases = [alias for alias in node.names if bound(alias) in used]
            node = ast.ImportFrom(node.module, aliases, node.level)
        nodes.append(node)
    return Code.of(nodes)


def _hash(texts: list[str], files: Iterable[Path]) -> str:
    # Unlabelled and sorted, so that the project's place on the disk changes nothing.
    parts = sorted([*texts, *(Code.read(path).text for path in files)])
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]
