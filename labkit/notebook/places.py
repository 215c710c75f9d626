"""Where labs and results are: in the user's project, or else among those that came with labkit."""

from contextlib import suppress
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def shipped() -> Path:
    """Finds the folder with labkit's own `labs/`, `docs/` and `results/`: in the package, or its checkout."""
    return _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent


def project_root() -> Path:
    """Finds where runs and results go: the nearest folder with labs at or above this one, or this one."""
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if _is_project(folder, here)), here)


def labs_folder() -> Path:
    root = project_root()
    return (root if _has_labs(root) else shipped()) / "labs"


def results_to_read(results: Path, lab: str = "*") -> Path:
    """Gives `results`, or the shipped ones while the project's own folder has no record of `lab`."""
    is_default = results.resolve() == (project_root() / "results").resolve()
    name = "*.json" if lab == "*" else "record.json"  # a failure can be reported, but not replayed
    has_any = any(any(results.glob(f"{above}*/{lab}/{name}")) for above in ("", "custom/*/"))
    fallback = shipped() / "results"
    is_shipped = any(fallback.glob(f"*/{lab}/*.json"))
    return fallback if is_default and not has_any and is_shipped else results


def _is_project(folder: Path, here: Path) -> bool:
    """Tells whether `folder` is the project of someone working in `here`.

    An unrelated `~/labs/` must not draw in the results of every folder under their home.
    """
    if folder == here or here.is_relative_to(folder / "labs"):
        return _has_labs(folder)
    with suppress(OSError):
        return any(b"labkit" in path.read_bytes().lower() for path in folder.glob("labs/*.ipynb"))
    return False


def _has_labs(folder: Path) -> bool:
    return any(folder.glob("labs/*.ipynb"))
