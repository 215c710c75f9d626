"""Which of the real labs an edit makes stale, on a copy of the package and the labs."""

import re
import shutil

import pytest

from labkit.notebook import dependencies, fingerprint
from labkit.notebook.document import labs_in
from tests.conftest import CHECKOUT

ALL = set(labs_in(CHECKOUT / "labs"))
MORE_CUDA, MORE_PYTHON = (r"\Z", "\n__device__ int added;"), (r"\Z", "\nADDED = 1")
EDITS = {
    "a local renamed": ("labkit/gpu/launch.py", r"\bnumber\b", "whole", set()),
    "a comment": ("labkit/gpu/launch.py", "# ", "# Note: ", set()),
    "a docstring": ("labkit/measure/timers.py", r'\A"""', '"""Reworded. ', set()),
    "a kernel's comment": ("labs/l2_window/l2_window.cu", r"\Z", "// A remark.\n", set()),
    "the plots": ("labkit/plots.py", *MORE_PYTHON, set()),
    "the catalogue": ("labkit/records/catalogue.toml", "guarantee", "hint", set()),
    "the report": ("labkit/report/content.py", *MORE_PYTHON, set()),
    "every grid forced to 1": ("labkit/gpu/launch.py", r"_three\(grid\)", "_three(1)", ALL),
    "the timers' kernels": ("labkit/measure/kernels/timing.cu", *MORE_CUDA, ALL),
    "a kernel": ("labs/l2_window/l2_window.cu", *MORE_CUDA, {"l2_window"}),
    "a header": ("labs/common/scramble.cuh", *MORE_CUDA, {"hash_probe", "fetch_size"}),
    "a common module": ("labs/common/rings.py", *MORE_PYTHON, {"trie_mask", "constant_cache"}),
}


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    """Its folder, and what gives each lab's hash there."""
    root = tmp_path_factory.mktemp("copy")
    for name in ("labkit", "labs"):
        shutil.copytree(CHECKOUT / name, root / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    labs = labs_in(root / "labs")

    def hashes():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(dependencies, "PACKAGE", root / "labkit")
            return {name: fingerprint.fingerprint(lab, {}) for name, lab in labs.items()}

    return root, hashes, hashes()


@pytest.mark.parametrize("what", EDITS)
def test_an_edit_makes_just_these_labs_stale(copy, what):
    (root, hashes, before), (name, old, new, expected) = copy, EDITS[what]
    original = (root / name).read_text()
    edited, places = re.subn(old, new, original)
    assert places
    (root / name).write_text(edited)
    try:
        assert {lab for lab, now in hashes().items() if now != before[lab]} == expected
    finally:
        (root / name).write_text(original)


def test_no_reader_of_users_files_and_no_file_of_claims_makes_a_lab_stale(copy):
    root, hashes, before = copy
    readers = [next(root.rglob(name)) for name in ("table_shapes.py", "text_file.py", "hub.py")]
    originals = {path: path.read_text() for path in [*readers, *root.glob("labs/*/claims.py")]}
    try:
        for path, text in originals.items():
            path.write_text(f"{text}\nADDED = 1")
        assert hashes() == before
    finally:
        for path, text in originals.items():
            path.write_text(text)
