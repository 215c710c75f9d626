"""The project's CUDA files, and the check that one compiles."""

import re

from labkit.gpu import Source
from tests.conftest import CHECKOUT

KERNELS = sorted([*CHECKOUT.glob("labs/*/*.cu"), *CHECKOUT.glob("labkit/**/kernels/*.cu")])


def kernels_in(path):
    """Names the kernels that a file and the headers beside it write out, but not those of a macro."""
    text = path.read_text()
    beside = [path.with_name(name) for name in re.findall(r'#include "(\w+\.cuh)"', text)]
    outside_macros = re.sub(r"#define(.*\\\n)*.*", "", text)
    own = re.findall(r'extern "C" __global__ void\s+(?:__\w+__\(.*?\)\s+)*(\w+)\(', outside_macros)
    return {*own, *(name for header in beside for name in kernels_in(header))}


def assert_compiles(path, targets):
    """Each architecture must give code of its own, with all the file's kernels."""
    source = Source.read(path)
    cubins = {source.cubin(sm) for sm in targets}
    assert len(cubins) == len(targets) > 0
    for name in kernels_in(path):
        assert all(f".text.{name}".encode() in cubin for cubin in cubins)
