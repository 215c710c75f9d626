"""Imports point one way."""

import ast
import subprocess
import sys

import pytest

from tests.conftest import CHECKOUT

PACKAGE = CHECKOUT / "labkit"
#: Each part may import those before it, and no others.
ORDER = "errors notebook records plots gate report gpu measure decode budget lab runner cli".split()  # noqa: SIM905
DECODE_ORDER = [
    *("inputs", "weights", "model", "schema", "toollist", "grammar", "sampler"),
    *("request", "engine", "tiny", "selection", "decoder", "verify"),
]
WITHOUT_CUDA = ("notebook", "records", "gate", "report")
#: What runs on the card is hashed, so it must not lean on code that is not.
HASHED = {"errors", "gpu", "measure", "decode"}


def imports(*paths):
    """Every module that these files name, inside functions too."""
    found = set()
    for node in (node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "a relative import would escape these checks"
            found |= {f"{node.module}.{alias.name}" for alias in node.names}
    return found


def parts_used_by(part):
    names = imports(*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py"))
    return {name.split(".")[1] for name in names if name.startswith("labkit.")} - {part}


def test_every_part_has_its_place():
    assert {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("[!_]*.py")} == {
        *ORDER
    }


@pytest.mark.parametrize("part", ORDER)
def test_a_part_imports_only_those_before_it(part):
    allowed = set(ORDER[: ORDER.index(part)])
    assert parts_used_by(part) <= (allowed & HASHED if part in HASHED else allowed)


@pytest.mark.parametrize("part", DECODE_ORDER)
def test_a_part_of_decode_imports_only_those_before_it(part):
    files = [*PACKAGE.glob(f"decode/{part}.py"), *PACKAGE.glob(f"decode/{part}/**/*.py")]
    used = {name.split(".")[2] for name in imports(*files) if name.startswith("labkit.decode.")}
    assert files
    assert used <= set(DECODE_ORDER[: DECODE_ORDER.index(part) + 1])


def test_every_part_of_decode_has_its_place():
    files = (PACKAGE / "decode").rglob("[!_]*.py")
    parts = {path.relative_to(PACKAGE / "decode").parts[0].removesuffix(".py") for path in files}
    assert parts == set(DECODE_ORDER)


def test_what_reads_records_loads_no_cuda():
    files = (path for part in WITHOUT_CUDA for path in (PACKAGE / part).glob("[!_]*.py"))
    modules = ", ".join(f"labkit.{path.parent.name}.{path.stem}" for path in files)
    code = f"import sys, {modules}; print([name for name in sys.modules if name.startswith('cuda.')])"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=CHECKOUT, text=True) == "[]\n"
    named = imports(*(path for part in WITHOUT_CUDA for path in (PACKAGE / part).rglob("*.py")))
    assert not [name for name in named if name.partition(".")[0] == "cuda"]


def test_labkit_imports_no_lab_and_no_test():
    folders = {path.parent.name for path in CHECKOUT.glob("labs/*/__init__.py")}
    imported = {name.partition(".")[0] for name in imports(*PACKAGE.rglob("*.py"))}
    assert "common" in folders and not imported & {"labs", "tests", *folders}
