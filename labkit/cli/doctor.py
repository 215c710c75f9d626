"""`labkit doctor`: what this machine has, and which labs will run on it."""

import os
import platform
import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from labkit.errors import UsageError
from labkit.notebook.document import Notebook, known_labs
from labkit.notebook.needs import Needs
from labkit.notebook.places import project_root, results_to_read
from labkit.runner import diagnosis, probe
from labkit.runner.console import say
from labkit.runner.diagnosis import Machine


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--device", type=int, default=0, metavar="N", help="the card to check (default: 0)")


def command(args: Namespace) -> int:
    return doctor(args.device)


def doctor(device: int) -> int:
    """Prints the checks, and gives 1 if something is broken or no lab will run on the card.

    Having no driver is neither.
    """
    machine = examine(device)
    labs = known_labs()
    checks = [*diagnosis.checks(machine), *_jupyter()]
    for check in checks:
        say(f"{check.subject:<11} {check.state:<8} {check.found}")
        if check.remedy:
            say(f"{'':<20} {check.remedy}")
    broken = any(check.state == "PROBLEM" for check in checks)
    if machine.passed("load") and not broken:
        return int(not _print_labs(labs, machine))
    say("\nNo lab will run live until that is mended." if broken else "\nThere is no GPU to measure.")
    _print_what_works(labs, machine)
    return int(broken)


def examine(device: int) -> Machine:
    # In separate children, so that a crash in the compiler does not hide the driver, or the reverse.
    facts = probe.ask(["driver"], device)
    count = len(facts["driver"].get("cards", []))
    if device < 0 or 0 < count <= device:
        raise UsageError(f"There is no device {device}: the driver sees {count}, numbered from 0.")
    facts |= probe.ask(["bindings", "nvrtc", "headers"], device)
    machine = Machine(facts, device, wsl="microsoft" in platform.release().lower())
    if diagnosis.driver(machine).state != "ok" or not machine.passed("nvrtc"):
        return machine
    return replace(machine, facts=facts | probe.ask(["card", "load"], device))


def _jupyter() -> Iterator[diagnosis.Check]:
    """Notebooks ask for the kernel named python3, and Jupyter may find another environment's first."""
    with suppress(ImportError, LookupError, OSError, ValueError):
        from jupyter_client.kernelspec import KernelSpecManager

        spec = KernelSpecManager().get_kernel_spec("python3")
        # Jupyter reads a bare "python" as its own interpreter.
        if os.sep in (program := spec.argv[0]) and Path(program).parent != Path(sys.executable).parent:
            found = f"its python3 kernel is {program}, which may lack labkit ({spec.resource_dir})"
            remedy = f"Use `make jupyter`, or start JupyterLab with JUPYTER_PATH={sys.prefix}/share/jupyter."
            yield diagnosis.Check("Jupyter", "note", found, remedy)


def _print_labs(labs: dict[str, Notebook], machine: Machine) -> bool:
    """Prints each lab's outlook, and tells whether any will run."""
    say(f"\nLabs on card {machine.device}, with their default parameters:")
    width = max(map(len, labs), default=0)
    any_runs = False
    for name, notebook in labs.items():
        try:
            found = diagnosis.outlook(notebook.needs, with_software(machine, notebook))
        except UsageError as error:
            say(f"  {name:<{width}}  cannot tell\n      {error}")
            continue
        say("\n      ".join([f"  {name:<{width}}  {found.state}", *found.notes]))
        any_runs |= found.state != "will not run"
    return any_runs


def _print_what_works(labs: Iterable[str], machine: Machine) -> None:
    results = project_root() / "results"
    recorded = [lab for lab in labs if any(results_to_read(results, lab).glob(f"*/{lab}/record.json"))]
    say("What still works:")
    if recorded and machine.passed("headers"):  # a replay compiles the kernels too
        say(f"  labkit run --replay  reruns the analysis on recorded samples: {', '.join(recorded)}")
    say("  labkit report        writes the recorded results as a page to quote from")
    if machine.passed("bindings"):
        say("  labkit trie FILE     sizes the trie of your tool list")


def with_software(machine: Machine, notebook: Notebook) -> Machine:
    """Adds to `machine` which of the notebook's packages and models it has."""
    wanted: list[Needs] = list(filter(None, (notebook.needs, notebook.needs.some_rows)))
    versions = {}
    for requirement in (name for needs in wanted for name in needs.packages):
        with suppress(metadata.PackageNotFoundError, ValueError):
            versions[requirement] = metadata.version(re.split(r"[^\w.-]", requirement)[0])
    models = {needs.model for needs in wanted if needs.model and _on_disk(needs.model, notebook.path.parent)}
    return replace(machine, packages=versions, models=frozenset(models))


def _on_disk(model: str, beside: Path) -> bool:
    """Tells whether a model is on this machine. Unlike `model_folder`, it never asks the network."""
    from huggingface_hub import try_to_load_from_cache

    from labkit.decode.model.files import weight_files

    with suppress(UsageError, ValueError):  # no weights, or not a name on the Hub
        folder = beside / Path(model).expanduser()
        if not folder.is_dir() and isinstance(config := try_to_load_from_cache(model, "config.json"), str):
            folder = Path(config).parent
        return (folder / "tokenizer.json").is_file() and bool(weight_files(folder))
    return False
