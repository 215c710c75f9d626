"""Where labs and results are: in the user's project, or else among those that came with labkit."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def shipped() -> Path:
    """The folder with labkit's own `labs/` and `results/`: inside an installed package, or its checkout."""
    return _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent


def project_root() -> Path:
    """Where runs and results are written: the nearest folder at or above this one with labs, or this one."""
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if _has_labs(folder)), here)


def labs_folder() -> Path:
    root = project_root()
    return (root if _has_labs(root) else shipped()) / "labs"


def results_to_read(results: Path, lab: str = "*") -> Path:
    """`results`, or the shipped ones while the project's own folder has no record of `lab`."""
    is_default = results.resolve() == (project_root() / "results").resolve()
    has_any = any(any(results.glob(f"{above}*/{lab}/*.json")) for above in ("", "custom/*/"))
    fallback = shipped() / "results"
    return fallback if is_default and not has_any and any(fallback.glob(f"*/{lab}/*.json")) else results


def _has_labs(folder: Path) -> bool:
    return any(folder.glob("labs/*.ipynb"))
