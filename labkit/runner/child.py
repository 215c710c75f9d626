"""How a child process comes to import the same labkit as this one, wherever it starts."""

import os
import site
import subprocess
import sys
from pathlib import Path

_HOME = Path(__file__).parents[2]


def python_path() -> str:
    """Builds a child's PYTHONPATH. site-packages stays off it, or it would hide the standard library."""
    inherited = [os.path.abspath(p) for p in os.environ.get("PYTHONPATH", "").split(os.pathsep) if p]
    installed = _HOME.resolve() in (Path(folder).resolve() for folder in site.getsitepackages())
    return os.pathsep.join(inherited if installed else [str(_HOME), *inherited])


def python(*arguments: str, timeout: float) -> subprocess.CompletedProcess[str]:
    """Runs this interpreter in a child process, which ignores any modules in the working folder."""
    return subprocess.run(
        [sys.executable, "-P", *arguments],
        env=os.environ | {"PYTHONPATH": python_path()},
        capture_output=True,
        errors="replace",
        timeout=timeout,
    )
