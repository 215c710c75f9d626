"""One notebook through papermill, in this interpreter, with a deadline."""

import json
import logging
import os
import re
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import papermill
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from papermill.exceptions import PapermillExecutionError

from labkit.errors import LabkitError
from labkit.notebook.document import Notebook
from labkit.runner.child import python_path


class LabFailed(LabkitError):
    """The notebook did not run to its end."""


def execute(
    notebook: Notebook,
    output: Path,
    parameters: dict[str, Any],
    settings: dict[str, Any],
    timeout: float,
    on_section: Callable[[int, str], None],
) -> None:
    """Runs `notebook` and saves it as `output`. `settings` reach its Lab; `on_section` hears of progress."""
    section = notebook.title

    def on_cell_start(cell: Any, cell_index: int) -> None:
        nonlocal section
        if cell.cell_type == "markdown" and (heading := re.search(r"^## (.+)", cell.source, re.M)):
            section = heading[1]
        on_section(cell_index, section)

    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    # Not beside the output: a socket's path may be about 100 bytes at most.
    with tempfile.TemporaryDirectory(prefix="labkit-") as scratch:
        cause = Path(scratch, "cause")
        try:
            with _kernel(Path(scratch), cause, timeout, settings) as manager, _interrupts():
                papermill.execute_notebook(
                    _literal(notebook.path),
                    _literal(output),
                    parameters=parameters,
                    kernel_name="python3",
                    language="python",
                    cwd=str(notebook.path.parent),
                    progress_bar=False,
                    request_save_on_cell_execute=False,
                    km=manager,
                    on_cell_start=on_cell_start,
                )
        except PapermillExecutionError as error:
            if error.ename not in ("Unsupported", "NoRecord"):  # these hand over a record first
                raise LabFailed(f'{error.ename} in "{section}": {error.evalue}') from None
        except (DeadKernelError, RuntimeError) as error:
            raise LabFailed(f'{cause.read_text() if cause.exists() else error} in "{section}"') from None
        except OSError as error:
            raise LabFailed(f"cannot write {error.filename or output}: {error.strerror}") from None
        except Exception as error:  # a notebook that nbformat rejects must not stop the other labs
            raise LabFailed(f"{type(error).__name__}: {error}") from None


def _literal(path: Path) -> str:
    """Escapes a path's braces, since papermill takes it for a format string."""
    return str(path).replace("{", "{{").replace("}", "}}")


class _OwnInterpreter(KernelSpecManager):  # type: ignore[misc]
    """Answers with one kernel, whatever kernelspecs are installed or named in the notebook."""

    spec: Any

    def get_kernel_spec(self, kernel_name: str) -> Any:
        return self.spec


@contextmanager
def _kernel(scratch: Path, cause: Path, timeout: float, settings: dict[str, Any]) -> Iterator[Any]:
    here = Path(__file__)
    supervisor = [sys.executable, "-I", str(here.with_name("supervisor.py")), str(os.getpid()), str(timeout)]
    kernel = [
        sys.executable,
        "-m",
        "ipykernel_launcher",
        "-f",
        "{connection_file}",
        "--HistoryManager.enabled=False",
    ]
    backend = "agg" if os.environ.get("LABKIT_NO_FIGURES") else "module://matplotlib_inline.backend_inline"
    environment = {
        "LABKIT_RUN": json.dumps(settings).replace("$", "\\u0024"),  # Jupyter expands $NAME here
        "PYTHONPATH": python_path(),
        "IPYTHONDIR": str(scratch / "ipython"),  # the user's profile is neither run nor created
        "MPLBACKEND": backend,
    }
    specs = _OwnInterpreter()
    specs.spec = KernelSpec(argv=[*supervisor, str(cause), *kernel], language="python", env=environment)
    manager = AsyncKernelManager(
        kernel_spec_manager=specs,
        transport="ipc",
        ip=str(scratch / "kernel"),
        connection_file=str(scratch / "kernel.json"),
    )
    try:
        yield manager
    finally:
        if process := getattr(manager.provisioner, "process", None):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@contextmanager
def _interrupts() -> Iterator[None]:
    """Raises Ctrl-C again, since papermill swallows it and returns as if the notebook had ended."""
    seen = []

    def note(number: int, frame: object) -> None:
        seen.append(number)
        raise KeyboardInterrupt

    earlier = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        if seen:
            raise KeyboardInterrupt
