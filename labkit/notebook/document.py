"""A lab's notebook as a file: its name, title, code, parameters and needs. Nothing is executed."""

import ast
import difflib
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from labkit.errors import UsageError
from labkit.notebook.needs import Needs
from labkit.notebook.parameters import Parameter, declared
from labkit.notebook.places import labs_folder, shipped


def suggestion(word: str, choices: list[str]) -> str:
    close = difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(choices) or '(none)'}."


@dataclass(frozen=True)
class Notebook:
    path: Path

    @property
    def name(self) -> str:
        return re.sub(r"^\d+_", "", self.path.stem)

    @cached_property
    def cells(self) -> list[dict[str, Any]]:
        try:
            cells = json.loads(self.path.read_text(encoding="utf-8"))["cells"]
            return [
                {
                    "code": cell["cell_type"] == "code",
                    "text": "".join(cell["source"]),
                    "tags": cell.get("metadata", {}).get("tags", []),
                }
                for cell in cells
            ]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{self.path} is not a readable notebook ({error}).") from None

    @cached_property
    def needs(self) -> Needs:
        try:
            metadata = json.loads(self.path.read_text(encoding="utf-8")).get("metadata", {})
            stated = metadata.get("labkit", {}).get("needs", {})
        except (OSError, ValueError, AttributeError) as error:
            raise UsageError(f"The metadata of {self.path} cannot be read ({error}).") from None
        return Needs.read(stated, f"{self.path.name}: labkit.needs")

    @property
    def is_guide(self) -> bool:
        """A notebook to read, which records nothing: one of its cells is tagged `guide`."""
        with suppress(UsageError):  # an unreadable lab is reported when it is run
            return any("guide" in cell["tags"] for cell in self.cells)
        return False

    @property
    def title(self) -> str:
        headings = (re.search(r"^# (.+)", cell["text"], re.M) for cell in self.cells if not cell["code"])
        return next((heading[1] for heading in headings if heading), self.name)

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        text = "\n".join(cell["text"] for cell in self.cells if "parameters" in cell["tags"])
        return declared(text, self.path.name)

    @cached_property
    def statements(self) -> list[ast.stmt]:
        """The top-level code outside the parameters cell."""
        found: list[ast.stmt] = []
        for cell in self.cells:
            if cell["code"] and not {"parameters", "injected-parameters"} & set(cell["tags"]):
                found += _parse(cell["text"])
        return found


def _parse(text: str) -> list[ast.stmt]:
    for code in (text, re.sub(r"^(\s*)[%!].*", r"\1pass", text, flags=re.M)):  # IPython's magics
        try:
            return ast.parse(code).body
        except SyntaxError:
            continue
    return []  # running the cell reports the error, with its place


def labs_in(folder: Path) -> dict[str, Notebook]:
    notebooks = map(Notebook, sorted(folder.glob("[!.]*.ipynb")))
    return {notebook.name: notebook for notebook in notebooks if not notebook.is_guide}


def known_labs() -> dict[str, Notebook]:
    """The shipped labs and the project's, which win where they share a name."""
    return labs_in(shipped() / "labs") | labs_in(labs_folder())


def find_lab(name_or_path: str) -> Notebook:
    if name_or_path.endswith(".ipynb"):
        if not Path(name_or_path).is_file():
            raise UsageError(f"There is no notebook at {name_or_path}.")
        return Notebook(Path(name_or_path).resolve())
    labs = known_labs()
    for notebook in labs.values():
        if name_or_path in (notebook.name, notebook.path.stem):
            return notebook
    raise UsageError(f"There is no lab named {name_or_path}. {suggestion(name_or_path, list(labs))}")
