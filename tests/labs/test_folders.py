"""Each lab stands on its own folder and `common/`. test_replay.py replays it with nothing else."""

from collections import Counter

import pytest

from labkit.notebook.dependencies import Code, lab_modules
from labkit.notebook.document import Notebook, labs_in
from tests.conftest import CHECKOUT, write_notebook
from tests.on_card import LABS

NOTEBOOKS = labs_in(LABS)
OF_THE_DECODER = {"sampler", "decoder", "llama", "tool_call", "agent_turn", "energy"}


def files_of(notebook):
    """Finds the modules beside a notebook that it imports, and all the CUDA that they name or include."""
    labs = notebook.path.parent
    code = Code.of([statement.node for statement in notebook.statements])
    found = lab_modules(code, labs)
    waiting = [(labs, code), *((path.parent, Code.read(path)) for path in found)]
    for folder, code in waiting:
        places = {(base / name).resolve() for name in code.cuda_files for base in (folder, labs, CHECKOUT)}
        for path in places - found:
            if path.is_file():
                found.add(path)
                waiting.append((path.parent, Code.read(path)))
    return found


def test_files_are_found_through_imports_and_includes(tmp_path):
    texts = {
        "mine/first.py": "from theirs.second import KERNEL",
        "theirs/second.py": 'KERNEL = "kernel.cu"',
        "theirs/kernel.cu": '#include "../common/header.cuh"',
        "common/header.cuh": '#include "labkit/gpu/kernels/edge.cuh"',
    }
    for name, text in {**texts, "mine/unused.py": ""}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    notebook = Notebook(write_notebook(tmp_path / "mine.ipynb", "from mine import first"))
    expected = {CHECKOUT / "labkit/gpu/kernels/edge.cuh", *(tmp_path / name for name in texts)}
    assert files_of(notebook) == expected


def test_every_folder_is_a_labs_or_common():
    assert {path.parent.name for path in LABS.glob("*/__init__.py")} == {*NOTEBOOKS, "common"}


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_lab_uses_no_file_of_another(name):
    used = [path.relative_to(LABS) for path in files_of(NOTEBOOKS[name]) if path.is_relative_to(LABS)]
    assert used and [path for path in used if path.parts[0] not in (name, "common")] == []


def test_every_common_file_serves_two_labs_or_more():
    users = Counter(path for notebook in NOTEBOOKS.values() for path in files_of(notebook))
    common = [path for path in (LABS / "common").rglob("*") if path.suffix in (".py", ".cu", ".cuh")]
    assert common and [path.name for path in common if users[path] < 2] == []


@pytest.mark.parametrize("name", sorted(NOTEBOOKS.keys() - OF_THE_DECODER))
def test_a_mechanism_lab_includes_no_header_of_the_decoders(name):
    assert [
        path for path in files_of(NOTEBOOKS[name]) if path.is_relative_to(CHECKOUT / "labkit/decode")
    ] == []


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_measuring_code_does_not_import_the_claims(name):
    measuring = Code.of([statement.node for statement in NOTEBOOKS[name].measuring])
    assert LABS / name / "claims.py" not in lab_modules(measuring, LABS)
