"""No driver means a replay; a driver that fails is an error. The fake drivers here only ever refuse."""

import shutil
import subprocess

import pytest

from labkit.gpu.card import driver_installed
from labkit.runner.plan import ask_card

pytestmark = pytest.mark.skipif(driver_installed(), reason="needs a machine without an NVIDIA driver")

DRIVER = """
#include <string.h>
int cuInit(unsigned flags) { return STATUS; }
int cuDriverGetVersion(int* version) { *version = VERSION; return 0; }
int cuGetProcAddress_v2(const char* name, void** found, int version, unsigned long flags, void* status) {
  *found = !strcmp(name, "cuInit") ? (void*)cuInit
         : !strcmp(name, "cuDriverGetVersion") ? (void*)cuDriverGetVersion : 0;
  return 0;
}
"""


@pytest.fixture
def library(project, monkeypatch):
    project.lab("demo", "pass")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(project.root))
    return project.root / "libcuda.so.1"


def assert_refused(project, outcome, message):
    assert (outcome.code, outcome.out, outcome.err.count("\n")) == (1, "", 1)
    assert message in outcome.err
    assert not project.results.exists() and not (project.root / "runs").exists()


def test_without_a_driver_there_is_no_card():
    assert ask_card(0) is None


def test_live_without_a_driver_exits_1_with_one_message(project, labkit):
    project.lab("demo", "pass")
    assert_refused(project, labkit("run", "--live"), "needs an NVIDIA driver")


def test_a_driver_that_does_not_load_is_an_error(project, labkit, library):
    library.write_text("not a library")
    assert_refused(project, labkit("run"), "installed but does not load")


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize(
    ("status", "version", "message"),
    [(100, 13000, "The driver sees no card"), (0, 12040, "supports CUDA 12.4 and the labs need 13.0")],
)
def test_a_driver_that_refuses_or_is_too_old_is_an_error(project, labkit, library, status, version, message):
    options = [f"-DSTATUS={status}", f"-DVERSION={version}", "-Wl,-soname,libcuda.so.1", "-o", library]
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", *options], input=DRIVER, text=True, check=True)
    assert_refused(project, labkit("run"), message)
