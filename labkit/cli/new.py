"""`labkit new`: a small working lab, to be made into the user's own."""

import keyword
import os
import re
import sys
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from importlib.metadata import packages_distributions
from pathlib import Path

from labkit.errors import UsageError
from labkit.notebook.document import Notebook
from labkit.notebook.places import project_root, shipped
from labkit.records.writing import writing
from labkit.runner.console import say, shown

_TEMPLATE = Path(__file__).with_name("template")
_PLACEHOLDER = "my_lab"
_LONGEST = 40  # keeps the lines that hold the name within the line length


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="in snake_case")


def command(args: Namespace) -> None:
    new(args.name)


def new(name: str) -> None:
    """Writes the notebook `labs/NN_name.ipynb`, and the folder `labs/name/` with its kernel."""
    _check_as_package(name)
    labs = project_root() / "labs"
    with writing(labs), ExitStack() as undo:
        # The shipped labs count too: `labkit init` may bring them here later.
        notebooks = [path for folder in (labs, shipped() / "labs") for path in folder.glob("[!.]*.ipynb")]
        _check_free(name, labs, notebooks)
        numbers = [int(found[1]) for path in notebooks if (found := re.match(r"(\d+)_", path.name))]
        notebook = labs / f"{max(numbers, default=0) + 1:02}_{name}.ipynb"
        folder = labs / name
        kernel = folder / f"{name}.cu"
        texts = {
            folder / "__init__.py": f'"""The code of `{name}` that no other lab uses."""\n',
            kernel: _from_template(".cu", name),
            notebook: _from_template(".ipynb", name),
        }
        folder.mkdir()
        undo.callback(folder.rmdir)  # half a lab would hold on to the name
        for path, text in texts.items():
            with path.open("x", encoding="utf-8") as file:
                undo.callback(path.unlink)
                file.write(text)
        undo.pop_all()
    say(f"Created {shown(notebook)} and {shown(kernel)}.")
    say(f"Open the notebook in JupyterLab, or measure and record it with `labkit run {name}`.")
    if not any(path.is_relative_to(labs) for path in notebooks):
        say("From now on `labkit run` runs this folder's labs. `labkit init` adds labkit's own to them.")


def _check_as_package(name: str) -> None:
    """Refuses a name that would not do for the lab's folder, which is first on every notebook's path."""
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name) or len(name) > _LONGEST:
        raise UsageError(
            f"A lab's name is snake_case, such as bank_conflicts: a lower-case letter, then letters, digits "
            f"and _, {_LONGEST} at most. {name!r} is not."
        )
    if name == "common":
        raise UsageError("labs/common/ holds what the labs share: choose another name.")
    if keyword.iskeyword(name):
        raise UsageError(f"Python cannot import a folder named {name}, its own keyword: choose another name.")
    if name == "labkit" or name in sys.stdlib_module_names or name in packages_distributions():
        raise UsageError(
            f"labs/{name}/ would hide the Python module {name} from every notebook: choose another name."
        )


def _check_free(name: str, labs: Path, notebooks: list[Path]) -> None:
    """Refuses a name that a notebook, a folder or a module has already."""
    taken = [path for path in notebooks if Notebook(path).name == name]
    taken += [path for path in (labs / name, labs / f"{name}.py") if os.path.lexists(path)]
    if taken:
        owner = shown(taken[0]) if taken[0].is_relative_to(labs) else f"labkit's own {taken[0].name}"
        raise UsageError(f"The name {name} is taken by {owner}: choose another.")


def _from_template(suffix: str, name: str) -> str:
    return (_TEMPLATE / f"{_PLACEHOLDER}{suffix}").read_text(encoding="utf-8").replace(_PLACEHOLDER, name)
