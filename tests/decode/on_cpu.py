"""Compiles a kernel's source for the CPU, against warps.h."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.conftest import CHECKOUT

needs_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")


def compiled(source, folder, file=None, old="", new=""):
    """With `file`, a path in labkit/decode, `old` becomes `new` there: a planted fault."""
    kernels = folder / "labkit/decode"
    shutil.copytree(CHECKOUT / "labkit/decode", kernels, ignore=shutil.ignore_patterns("*.py*"))
    shutil.copytree(CHECKOUT / "labkit/gpu/kernels", folder / "labkit/gpu/kernels")
    if file:
        text = (kernels / file).read_text()
        assert old in text
        (kernels / file).write_text(text.replace(old, new))
    command = ["c++", "-std=c++17", "-O1", "-fno-strict-aliasing", "-shared", "-fPIC", "-I."]
    # Each library keeps its own shared memory.
    command += ["-fno-gnu-unique", "-include", Path(__file__).with_name("warps.h"), "-xc++", "-"]
    subprocess.run([*command, "-o", "kernels.so"], cwd=folder, input=source, text=True, check=True)
    return ctypes.CDLL(folder / "kernels.so")
