"""Everything about a run that can be settled, or refused, before a notebook starts."""

import json
import re
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from labkit.errors import LabkitError, UsageError
from labkit.notebook.document import RECORDED_CARD, Notebook, find_lab, labs_in, suggestion
from labkit.notebook.places import labs_folder
from labkit.records.store import custom_folder
from labkit.runner.child import python
from labkit.runner.console import note


@dataclass(frozen=True)
class Job:
    notebook: Notebook
    overrides: dict[str, Any]  # only those that differ from their default

    @cached_property
    def custom(self) -> Path | None:
        """Where a run with overrides is kept, relative to the results folder."""
        if not self.overrides:
            return None
        return custom_folder(Path(), self.notebook.name, self.recorded(self.overrides))

    @property
    def values(self) -> dict[str, Any]:
        return {name: self.overrides.get(name, p.default) for name, p in self.notebook.parameters.items()}

    def recorded(self, names: Iterable[str]) -> dict[str, Any]:
        return {name: self.notebook.parameters[name].recorded(self.values[name]) for name in names}

    @property
    def measured_with(self) -> dict[str, Any]:
        return self.recorded(self.notebook.measuring_parameters)


def chosen(labs: Sequence[str]) -> list[Notebook]:
    """Finds these labs, or all if none is named."""
    notebooks = list(dict.fromkeys(map(find_lab, labs))) or list(labs_in(labs_folder()).values())
    if not notebooks:
        raise UsageError(f"There are no notebooks in {labs_folder()}.")
    return notebooks


def jobs(labs: Sequence[str], parameters: Sequence[Sequence[str]]) -> list[Job]:
    """Plans a job for each lab. A parameter goes to each of them that declares it."""
    notebooks = chosen(labs)
    names = [notebook.name for notebook in notebooks]
    for notebook in notebooks:
        if not re.fullmatch(r"\w[\w-]*", notebook.name):
            raise UsageError(f"Rename {notebook.path.name}: a lab's name is letters, digits, _ and -.")
        if names.count(notebook.name) > 1:
            raise UsageError(f"Two of the notebooks are named {notebook.name}, and would share one record.")
    known = list(dict.fromkeys(name for notebook in notebooks for name in notebook.parameters))
    for name, _ in parameters:
        if name not in known:
            untagged = [notebook.untagged for notebook in notebooks if notebook.untagged]
            hint = untagged[0] if untagged and not known else suggestion(name, known)
            if name == RECORDED_CARD:
                hint = "Pick the card to replay with --replay --card NAME."
            raise UsageError(f"There is no parameter {name} in {', '.join(names)}. {hint}")
    planned = []
    for notebook in notebooks:
        declared = notebook.parameters
        values = {name: declared[name].convert(text) for name, text in parameters if name in declared}
        planned.append(Job(notebook, {k: v for k, v in values.items() if v != declared[k].default}))
    for warning in dict.fromkeys(warning for job in planned for warning in _check_files(job)):
        note(f"warning: {warning}")
    return planned


def _check_files(job: Job) -> Sequence[str]:
    """Refuses a faulty model, list or tokenizer before it can become a failed row. Gives any warnings."""
    values = job.values
    declared = job.notebook.parameters
    needs = job.notebook.needs
    if "model" in job.overrides and (needs.model or needs.model_types):
        from labkit.decode.model.files import check_model

        check_model(values["model"], needs.model_types)
    if not ({"tools", "tokenizer", "prefix"} <= set(values) and declared["tools"].takes_files):
        return ()
    around = {name: values[name] for name in ("prefix", "suffix") if name in values}
    if not values["tools"]:
        if values["tokenizer"] or any(around.values()):
            raise UsageError("tokenizer, prefix and suffix apply to your own list: add -p tools FILE.")
        return ()
    from labkit.decode import load_tools

    tools = load_tools(
        values["tools"], values["tokenizer"] or None, end_tokens=values.get("end_tokens"), **around
    )
    if "vocabulary" in declared:
        declared["vocabulary"].check(tools.trie.vocabulary)
    return tools.warnings


def ask_card(device: int) -> dict[str, Any] | None:
    """Asks a child for the card's facts. Gives None with no driver; a driver that fails is an error."""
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
