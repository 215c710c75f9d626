"""A lab's notebook as a file: its name, title, code, parameters and needs. Nothing is executed."""

import ast
import difflib
import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from labkit.errors import UsageError
from labkit.notebook.about import About
from labkit.notebook.needs import Needs
from labkit.notebook.parameters import Parameter, declared
from labkit.notebook.places import labs_folder, shipped
from labkit.notebook.statements import Statement, describe, measuring

#: In the parameters cell, this picks the record that a person sees. It is no parameter of the lab.
RECORDED_CARD = "recorded_card"
_IPYTHON = (
    (re.compile(r"^(\s*(?:[\w, ]+=\s*)?)%time\s+"), r"\1"),  # what it times may measure
    (re.compile(r"^(\s*(?:[\w, ]+=\s*)?)[%!?].*"), r"\1None"),
    (re.compile(r"^(\s*)[\w.]+\?+\s*$"), r"\1None"),
)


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
        return Needs.read(self._stated.get("needs", {}), f"{self.path.name}: labkit.needs")

    @cached_property
    def about(self) -> About:
        return About.read(self._stated, f"{self.path.name}: labkit")

    @cached_property
    def _stated(self) -> dict[str, Any]:
        try:
            return {**json.loads(self.path.read_text(encoding="utf-8")).get("metadata", {}).get("labkit", {})}
        except (OSError, ValueError, AttributeError, TypeError) as error:
            raise UsageError(f"The metadata of {self.path} cannot be read ({error}).") from None

    @property
    def is_guide(self) -> bool:
        """Tells whether a cell is tagged `guide`. Such a notebook is only read, and records nothing."""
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
        found = declared(as_python(text), self.path.name)
        found.pop(RECORDED_CARD, None)
        # Only an experiment needs a whole number, as a size or a count. The analysis just computes.
        measured = set[str]().union(*(statement.reads for statement in self.measuring))
        return {
            name: p if name in measured else replace(p, takes_any_number=True) for name, p in found.items()
        }

    @cached_property
    def statements(self) -> list[Statement]:
        """The top-level code outside the parameters cell."""
        found: list[Statement] = []
        section = self.title
        for cell in self.cells:
            if not cell["code"]:
                section = [section, *re.findall(r"^##+ (.+)", cell["text"], re.M)][-1]
            elif not {"parameters", "injected-parameters"} & set(cell["tags"]):
                with suppress(SyntaxError):  # running the cell reports the error, with its place
                    nodes = ast.parse(as_python(cell["text"])).body
                    found += (
                        replace(describe(node, section), tags=frozenset(cell["tags"])) for node in nodes
                    )
        return found

    @cached_property
    def measuring(self) -> list[Statement]:
        return measuring(self.statements, self.path.parent)

    @cached_property
    def measuring_parameters(self) -> list[str]:
        """Those that an experiment can see. The rest are for analysis, and can change in a replay."""
        return [name for name in self.parameters if any(name in s.reads for s in self.measuring)]

    @property
    def defaults(self) -> dict[str, Any]:
        return {name: parameter.default for name, parameter in self.parameters.items()}

    @property
    def kernel_files(self) -> list[str]:
        named = (name for statement in self.statements for name in statement.first_arguments("kernels"))
        return list(dict.fromkeys(str(name.value) for name in named if isinstance(name, ast.Constant)))

    @property
    def revision(self) -> int:
        """The number in `Lab(..., revision=2)`. Only a record of the same revision replays."""
        nodes = (node for statement in self.statements for node in ast.walk(statement.node))
        openings = (node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) == "Lab")
        given = (word.value for call in openings for word in call.keywords if word.arg == "revision")
        return next((ast.literal_eval(value) for value in given if isinstance(value, ast.Constant)), 1)

    @property
    def untagged(self) -> str:
        """What to say where parameters were expected, if there is no cell for them."""
        if any("parameters" in cell["tags"] for cell in self.cells):
            return ""
        return (
            f"No cell of {self.path.name} is tagged `parameters`, as after a tool that strips tags. "
            "Tag the cell again in JupyterLab's property inspector."
        )


def as_python(text: str) -> str:
    """Replaces IPython's own syntax. Only lines that Python refuses change: `% n` may continue a line."""
    lines = text.split("\n")
    while True:
        try:
            text = "\n".join(lines)
            ast.parse(text)
            return text
        except SyntaxError as error:
            at = min(error.lineno or 1, len(lines)) - 1
        plain = (pattern.sub(instead, lines[at]) for pattern, instead in _IPYTHON)
        line = next((line for line in plain if line != lines[at]), None)
        if line is None:
            return text
        lines[at] = line


def notebooks_in(folder: Path) -> list[Notebook]:
    return [Notebook(path) for path in sorted(folder.glob("[!.]*.ipynb"))]


def labs_in(folder: Path) -> dict[str, Notebook]:
    return {notebook.name: notebook for notebook in notebooks_in(folder) if not notebook.is_guide}


def known_labs() -> dict[str, Notebook]:
    """Lists the shipped labs and the project's, which win where they share a name."""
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
