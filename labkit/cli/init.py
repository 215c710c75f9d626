"""`labkit init`: the shipped labs and their manual, copied out for editing."""

import re
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from labkit.errors import LabkitError, UsageError
from labkit.notebook.document import Notebook, labs_in
from labkit.notebook.places import shipped
from labkit.records.blocks import without_markers
from labkit.runner.console import say

_LINK_TO_THE_REST = re.compile(r"\[([^][]+)\]\(\.\./(?!labs/)[^()]*\)")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, default=Path(), metavar="DIR", help="default: here")


def command(args: Namespace) -> None:
    init(args.folder)


def init(folder: Path) -> None:
    """Copies the labs, and the manual that they link to, into `folder`. What is there stays as it is."""
    source = shipped()
    found = (
        path for part in ("labs", "docs") for path in sorted((source / part).rglob("*")) if path.is_file()
    )
    names = [path.relative_to(source) for path in found]
    names = [name for name in names if not any(part.startswith((".", "__pycache__")) for part in name.parts)]
    if not names:
        raise LabkitError(f"This installation has no labs in {source}: install labkit again.")
    for parent in {parent for name in names for parent in (folder / name).parents}:
        if (parent.exists() or parent.is_symlink()) and not parent.is_dir():
            raise UsageError(f"{parent} is not a folder, so nothing was copied.")

    theirs, copied = labs_in(folder / "labs"), 0
    for name in names:
        content = (source / name).read_bytes()
        if name.suffix == ".md":
            content = _for_a_copy(content.decode()).encode()
        target = folder / name
        if name.suffix == ".ipynb" and (renumbered := theirs.get(Notebook(name).name)):
            target = renumbered.path  # two notebooks of one name would share a record
        if _create(target, content):
            copied += 1
            say(f"copied  {target}")
        else:
            same = target.is_file() and target.read_bytes() == content
            say(f"kept    {target}{'' if same else ', which differs from the shipped one'}")

    say(f"\nCopied {copied} and kept {len(names) - copied} of {len(names)} files. Next:")
    if folder.resolve() != Path.cwd():
        say(f"  cd {shlex.quote(str(folder))}")
    say("  labkit doctor     which labs will run here")
    say("  labkit jupyter    read and edit them")
    say("  labkit run        run your copies; with no GPU, replay the shipped records")


def _for_a_copy(page: str) -> str:
    """Unlinks what is not copied, and keeps a run here from writing its few records over the tables."""
    return _LINK_TO_THE_REST.sub(r"\1", without_markers(page))


def _create(path: Path, content: bytes) -> bool:
    """False if something is at `path`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            file = path.open("xb")
        except FileExistsError:
            return False
        try:
            with file:
                file.write(content)
        except BaseException:
            path.unlink()  # or the next `init` would keep half a file as the user's own
            raise
    except OSError as error:
        raise LabkitError(f"Cannot write {path}: {error.strerror or error}.") from None
    return True
