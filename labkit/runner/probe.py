"""The facts that `labkit doctor` judges, each gathered by a stage in a child process.

Any library here may be missing, crash or hang, so each is imported inside its stage, and a stage's answer
is printed before the next one starts. Nothing here changes a setting.
"""

import ctypes
import json
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from labkit.runner.child import python

Fact = dict[str, Any]  # with "error" where the stage failed
TIMEOUT_S = 60.0
_MARK = "labkit-fact "  # libraries print too
_KERNEL = 'extern "C" __global__ void probe(int* out) { *out = 1; }'


def ask(stages: Sequence[str], device: int) -> dict[str, Fact]:
    """Runs `stages` in a child, and gives their answers up to and including the first that fails."""
    try:
        child = python("-m", __name__, str(device), *stages, timeout=TIMEOUT_S)
        output = child.stdout
        code = child.returncode
        last = child.stderr.strip().rpartition("\n")[2]
        cause = f"signal {-code}" if code < 0 else f"exit code {code}"
        ending = f"the check died with {cause} {last}".strip()
    except subprocess.TimeoutExpired as late:
        output = (late.stdout or b"").decode(errors="replace")
        ending = f"no answer within {TIMEOUT_S:g} s"
    answers = [json.loads(line.removeprefix(_MARK)) for line in output.splitlines() if line.startswith(_MARK)]
    if not (answers and "error" in answers[-1]):
        answers.append({"error": ending})  # for the stage that was cut short, if any
    return dict(zip(stages, answers, strict=False))


def _bindings(device: int) -> Fact:
    import cuda.bindings.driver
    import cuda.core
    import cuda.pathfinder

    return {"bindings": cuda.bindings.__version__, "core": cuda.core.__version__}


def _nvrtc(device: int) -> Fact:
    from cuda.bindings import nvrtc
    from cuda.pathfinder import load_nvidia_dynamic_lib

    from labkit.gpu.source import Source

    path = load_nvidia_dynamic_lib("nvrtc").abs_path
    Source(_KERNEL).cubin(80)
    _, major, minor = nvrtc.nvrtcVersion()
    return {"version": f"{major}.{minor}", "path": path}


def _headers(device: int) -> Fact:
    from cuda.pathfinder import find_nvidia_header_directory

    from labkit.gpu.source import Source

    folders = {name: find_nvidia_header_directory(name) for name in ("cudart", "cccl")}
    if absent := [name for name, folder in folders.items() if not folder]:
        return {"error": f"none found for {' or '.join(absent)}"}
    Source(f"#include <cooperative_groups.h>\n{_KERNEL}").cubin(80)  # which draws on cudart, cccl and crt
    return {"path": folders["cudart"]}


def _driver(device: int) -> Fact:
    """Starts the driver through ctypes, so that it is judged even where the bindings are not there."""
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        if str(error).startswith("libcuda.so.1: cannot open") or sys.platform != "linux":
            return {"installed": False}
        raise
    version = ctypes.c_int()
    count = ctypes.c_int()
    cards = []
    library.cuDriverGetVersion(ctypes.byref(version))
    status = library.cuInit(0)
    with suppress(AttributeError):  # a library that lacks these fails at the next stage
        library.cuDeviceGetCount(ctypes.byref(count))
        for index in range(0 if status else count.value):
            handle = ctypes.c_int()
            name = ctypes.create_string_buffer(256)
            library.cuDeviceGet(ctypes.byref(handle), index)
            library.cuDeviceGetName(name, len(name), handle)
            cards.append(name.value.decode(errors="replace"))
    return {"installed": True, "cuda": version.value, "status": status, "cards": cards}


def _card(device: int) -> Fact:
    from cuda.bindings import nvml

    from labkit.gpu.card import attribute, facts, open_card
    from labkit.gpu.driver import cu

    opened = open_card(device)

    def managed(read: Callable[[Any], Any]) -> Any:
        """Reads a fact from NVML. Gives None where NVML will not say, as in many containers."""
        with suppress(Exception):
            nvml.init_v2()
            return read(nvml.device_get_handle_by_pci_bus_id_v2(opened.pci_bus_id))
        return None

    return facts(opened) | {
        "free_bytes": cu.cuMemGetInfo()[0],
        "shared_bytes": attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        "mig": managed(lambda card: int(nvml.device_get_mig_mode(card)[0]) == 1),
        "utilisation": managed(lambda card: int(nvml.device_get_utilization_rates(card).gpu)),
    }


def _load(device: int) -> Fact:
    """Takes the readings that a lab takes around each experiment, which also prove that a kernel runs."""
    from labkit.gpu import Gpu
    from labkit.measure.conditions import conditions
    from labkit.records.record import Record

    with Gpu(device) as gpu:
        readings = [conditions(gpu) for _ in range(3)]
    return {
        "lost_to_others": sorted(reading["lost_to_others"] for reading in readings)[1],
        "flags": Record("doctor", {}, steps={"load": {"conditions": readings}}).flags,
    }


_STAGES = {stage.__name__[1:]: stage for stage in (_bindings, _nvrtc, _headers, _driver, _card, _load)}


def _answer(device: int, stages: Sequence[str]) -> None:
    for stage in stages:
        try:
            fact = _STAGES[stage](device)
        except Exception as error:  # a broken installation raises anything
            fact = {"error": " ".join(str(error).split())[:300] or type(error).__name__}
        print(f"\n{_MARK}{json.dumps(fact)}", flush=True)
        if "error" in fact:
            return


if __name__ == "__main__":
    _answer(int(sys.argv[1]), sys.argv[2:])
