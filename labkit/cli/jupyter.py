"""`labkit jupyter`: JupyterLab, set up so that its notebooks, links and terminals all work."""

import json
import os
import sys
import sysconfig
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ipykernel.kernelspec import get_kernel_dict

from labkit.errors import UsageError
from labkit.notebook.places import labs_folder, project_root
from labkit.records.writing import write_files, writing

_FIRST = "labs/00_start_here.ipynb"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("options", nargs="*", metavar="OPTION", help="JupyterLab's own, after --")


def command(args: Namespace) -> None:
    root = project_root()
    if labs_folder() != root / "labs":
        raise UsageError("There are no labs here to open: `labkit init` copies them out.")
    options = [
        f"--ServerApp.root_dir={root}",  # above labs/, so that links to the manual stay inside it
        "--FileContentsManager.preferred_dir=labs",
        # Left to itself it may start a login shell, whose profile can reset PATH.
        f"--ServerApp.terminado_settings={json.dumps({'shell_command': [os.environ.get('SHELL', 'sh')]})}",
    ]
    if (root / _FIRST).is_file():
        options.append(f"--LabApp.default_url=/lab/tree/{_FIRST}")
    given = {option.partition("=")[0] for option in args.options}
    options = [option for option in options if option.partition("=")[0] not in given]
    environment = os.environ | _first_in("PATH", sysconfig.get_path("scripts"))
    environment |= _first_in("JUPYTER_PATH", _own_kernel(root))
    os.execve(sys.executable, [sys.executable, "-m", "jupyterlab", *options, *args.options], environment)


def _first_in(variable: str, folder: str | Path) -> dict[str, str]:
    return {variable: os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))}


def _own_kernel(root: Path) -> Path:
    """Makes a folder whose `python3` is this interpreter. One of the user's own would otherwise win."""
    folder = root / "runs/.jupyter"
    with writing(folder):
        write_files(folder / "kernels/python3", {"kernel.json": json.dumps(get_kernel_dict())})
    return folder
