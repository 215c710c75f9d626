"""Everything about a run that can be settled, or refused, before a notebook starts."""

import json
import re
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from labkit.errors import LabkitError, UsageError
from labkit.notebook.document import Notebook, find_lab, labs_in, suggestion
from labkit.notebook.fingerprint import measuring_parameters
from labkit.notebook.places import labs_folder
from labkit.runner.child import python


@dataclass(frozen=True)
class Job:
    notebook: Notebook
    overrides: dict[str, Any]  # only those that differ from their default

    @property
    def values(self) -> dict[str, Any]:
        return {name: self.overrides.get(name, p.default) for name, p in self.notebook.parameters.items()}

    def recorded(self, names: Iterable[str]) -> dict[str, Any]:
        return {name: self.notebook.parameters[name].recorded(self.values[name]) for name in names}

    @property
    def measured_with(self) -> dict[str, Any]:
        return self.recorded(measuring_parameters(self.notebook))


def jobs(labs: Sequence[str], parameters: Sequence[Sequence[str]]) -> list[Job]:
    """A parameter goes to each chosen lab that declares it."""
    folder = labs_folder()
    notebooks = list(dict.fromkeys(map(find_lab, labs))) or list(labs_in(folder).values())
    if not notebooks:
        raise UsageError(f"There are no notebooks in {folder}.")
    names = [notebook.name for notebook in notebooks]
    for notebook in notebooks:
        if not re.fullmatch(r"\w[\w-]*", notebook.name):
            raise UsageError(f"Rename {notebook.path.name}: a lab's name is letters, digits, _ and -.")
        if names.count(notebook.name) > 1:
            raise UsageError(f"Two of the notebooks are named {notebook.name}, and would share one record.")
    known = list(dict.fromkeys(name for notebook in notebooks for name in notebook.parameters))
    for name, _ in parameters:
        if name not in known:
            raise UsageError(f"There is no parameter {name} in {', '.join(names)}. {suggestion(name, known)}")
    planned = []
    for notebook in notebooks:
        declared = notebook.parameters
        values = {name: declared[name].convert(text) for name, text in parameters if name in declared}
        planned.append(Job(notebook, {k: v for k, v in values.items() if v != declared[k].default}))
        _check_tool_list(planned[-1])
    return planned


def _check_tool_list(job: Job) -> None:
    """A faulty list or tokenizer is the caller's mistake, and must not become a failed row."""
    values = job.values
    if not ({"tools", "tokenizer", "prefix"} <= set(values) and job.notebook.parameters["tools"].takes_files):
        return
    if values["tools"]:
        from labkit.decode.grammar.tools import load_tools

        tokenizer, ends = values["tokenizer"] or None, values.get("end_tokens")
        tools = load_tools(values["tools"], tokenizer, prefix=values["prefix"], end_tokens=ends)
        if width := job.notebook.parameters.get("vocabulary"):
            width.check(tools.trie.vocabulary)
        for warning in tools.warnings:
            print(f"labkit: warning: {warning}", file=sys.stderr)
    elif values["tokenizer"] or values["prefix"]:
        raise UsageError("tokenizer and prefix apply to your own list: add -p tools FILE.")


def ask_card(device: int) -> dict[str, Any] | None:
    """The card's facts, or None where no driver is installed. A driver that fails is an error."""
    code = f"from labkit.gpu.card import print_facts; print_facts({device:d})"
    try:
        child = python("-c", code, timeout=120)
    except subprocess.TimeoutExpired:
        raise LabkitError("The NVIDIA driver did not answer within 120 s: check nvidia-smi.") from None
    if child.returncode:
        last = child.stderr.strip().rpartition("\n")[2] or f"exit code {child.returncode}"
        raise LabkitError(f"Opening the card failed: {last}")
    answer = json.loads(child.stdout.strip().rpartition("\n")[2])
    if "error" in answer:
        raise (UsageError if answer["usage"] else LabkitError)(answer["error"])
    return answer["card"]
