"""The files that a notebook's code depends on, found from imports and includes. Nothing is imported.

A lab's own modules count one by one, and labkit's by sub-package. A CUDA header counts where it is included.
"""

import ast
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from labkit.notebook.canonical import canonical_cuda, canonical_python

PACKAGE = Path(__file__).parents[1]
#: Every experiment runs on these, whatever its notebook imports.
_ALWAYS_USED = ("gpu", "measure")
_CUDA_FILE = re.compile(r"[\w./-]+\.cuh?")
_INCLUDE = re.compile(r'#\s*include\s*"([^"]+)"')


@dataclass(frozen=True)
class Code:
    """What a source file, or a list of statements, says and refers to."""

    text: str  # canonical
    imports: tuple[tuple[str, str], ...] = ()  # the name that is bound, and its dotted path
    cuda_files: tuple[str, ...] = ()  # named or included
    lab_methods: frozenset[str] = frozenset()  # `claim` for `lab.claim`
    fingerprinted: bool = True  # unless it says `FINGERPRINTED = False`

    @classmethod
    def of(cls, statements: list[ast.stmt]) -> "Code":
        imports = list[tuple[str, str]]()
        cuda_files = list[str]()
        lab_methods = set[str]()
        fingerprinted = True
        for node in (node for statement in statements for node in ast.walk(statement)):
            match node:
                case ast.Import(aliases):
                    imports += ((bound(alias), alias.name) for alias in aliases)
                case ast.ImportFrom(module, aliases):
                    imports += ((bound(alias), f"{module or ''}.{alias.name}") for alias in aliases)
                case ast.Constant(str(text)) if _CUDA_FILE.fullmatch(text):
                    cuda_files.append(text)
                case ast.Constant(str(text)):  # CUDA may be written inline
                    cuda_files += _INCLUDE.findall(text)
                case ast.Attribute(ast.Name("lab") | ast.Attribute(_, "lab" | "_lab"), method):
                    lab_methods.add(method)
                case ast.Assign([ast.Name("FINGERPRINTED")], ast.Constant(False)):
                    fingerprinted = False
        text = canonical_python(statements)
        return cls(text, tuple(imports), tuple(cuda_files), frozenset(lab_methods), fingerprinted)

    @classmethod
    def read(cls, path: Path) -> "Code":
        return _parse(path.read_bytes(), is_python=path.suffix == ".py")


def bound(alias: ast.alias) -> str:
    """Gives the name that an import binds."""
    return alias.asname or alias.name.partition(".")[0]


def lab_modules(code: Code, labs: Path) -> set[Path]:
    """Finds the modules in the folder `labs` that `code` imports, directly or through others."""

    def imported_by(path: Path) -> Iterator[Path]:
        return _modules(Code.read(path), [labs, path.parent])

    return _reachable(_modules(code, [labs]), imported_by)


def all_files(code: Code, labs: Path, lab: str) -> set[Path]:
    """Finds the Python and CUDA files that `code`, from the notebook of `lab`, can run."""

    def used_by_lab(code: Code, folder: Path) -> list[Path]:
        cuda = _cuda_files(code, [folder, labs, labs / lab, labs / "common"])
        return [*_decode_parts(code), *cuda, *_modules(code, [labs, folder])]

    def used_by(path: Path) -> list[Path]:
        if not path.is_file():
            return list(_package_files(path))
        code = Code.read(path)
        if path.is_relative_to(labs.resolve()) or not path.is_relative_to(PACKAGE.resolve()):
            return used_by_lab(code, path.parent)
        return [*_decode_parts(code), *_cuda_files(code, [path.parent])] if code.fingerprinted else []

    start = [*(PACKAGE / name for name in _ALWAYS_USED), *used_by_lab(code, labs)]
    return {path for path in _reachable(start, used_by) if path.is_file() and Code.read(path).fingerprinted}


def _reachable(start: Iterable[Path], neighbours: Callable[[Path], Iterable[Path]]) -> set[Path]:
    found = set[Path]()
    waiting = set(start)
    while waiting:
        path = waiting.pop().resolve()
        if path not in found:
            found.add(path)
            waiting.update(neighbours(path))
    return found


def _modules(code: Code, folders: list[Path]) -> Iterator[Path]:
    """Finds the files under `folders` that the imports of `code` run, each `__init__.py` included."""
    for _, dotted in code.imports:
        parts = dotted.strip(".").split(".")
        if parts[0] == "labkit":
            continue
        for place in (folder.joinpath(*parts[: end + 1]) for folder in folders for end in range(len(parts))):
            yield from filter(Path.is_file, (place.with_suffix(".py"), place / "__init__.py"))


def _cuda_files(code: Code, folders: list[Path]) -> Iterator[Path]:
    """Finds every file that a CUDA file's name in `code` could mean."""
    places = [*folders, *(folder / "kernels" for folder in folders), PACKAGE.parent]
    return filter(Path.is_file, (place / name for name in code.cuda_files for place in places))


def _decode_parts(code: Code) -> Iterator[Path]:
    """Finds the sub-packages and top-level modules of `labkit.decode` that `code` imports from."""
    for _, dotted in code.imports:
        match dotted.split("."):
            case ["labkit", "decode"]:
                yield PACKAGE / "decode"
            case ["labkit", "decode", name, *_]:
                yield _part_that_defines(name)


def _part_that_defines(name: str) -> Path:
    """Finds the sub-package or module behind `labkit.decode.<name>`. In doubt, it is all of `decode`."""
    decode = PACKAGE / "decode"
    if (decode / "__init__.py").is_file():
        exported = dict(Code.read(decode / "__init__.py").imports)
        name = exported.get(name, name).removeprefix("labkit.decode.").partition(".")[0]
    for place in (decode / name, decode / f"{name}.py"):
        # A folder that git has emptied can outlive a move, for its __pycache__.
        if place.is_file() or (place / "__init__.py").is_file():
            return place
    return decode


def _package_files(folder: Path) -> Iterator[Path]:
    """Lists a package's modules, `.cu` files and folders, unless it is not fingerprinted."""
    if (folder / "__init__.py").is_file() and not Code.read(folder / "__init__.py").fingerprinted:
        return
    yield from (path for path in folder.glob("[!.]*") if path.is_dir() or path.suffix in (".py", ".cu"))


@lru_cache(maxsize=1024)
def _parse(data: bytes, is_python: bool) -> Code:
    text = data.decode("utf-8-sig", "replace")
    if not is_python:
        text = canonical_cuda(text)
        return Code(text, cuda_files=tuple(_INCLUDE.findall(text)))
    try:
        return Code.of(ast.parse(text).body)
    except SyntaxError:  # importing the file reports that
        return Code(text)
