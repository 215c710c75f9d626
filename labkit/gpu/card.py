"""Opening a card, and the facts about it that a record keeps."""

import ctypes
import hashlib
import json
import platform
import re
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from labkit.errors import LabkitError, UsageError
from labkit.gpu.driver import cu

_NEEDED_CUDA = 13000
_PACKAGES = ("cuda-bindings", "cuda-core", "numpy", "pandas", "papermill")


def driver_installed() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        # A library that is there but will not load is a broken driver, not an absent one.
        return not str(error).startswith("libcuda.so.1: cannot open") and sys.platform == "linux"
    return True


def open_card(index: int = 0) -> Any:
    """Makes card `index` current on this thread, and returns its `cuda.core.Device`."""
    if not driver_installed():
        raise LabkitError("No NVIDIA driver is installed (libcuda.so.1 not found), so nothing can run live.")
    try:
        cu.cuInit(0)
    except RuntimeError as error:
        raise LabkitError(f"The NVIDIA driver is installed but does not load: {error}") from error
    if (found := cu.cuDriverGetVersion()) < _NEEDED_CUDA:
        raise LabkitError(
            f"The driver supports CUDA {_dotted(found)} and the labs need {_dotted(_NEEDED_CUDA)}: "
            "install an NVIDIA driver of branch 580 or later."
        )
    if not 0 <= index < (count := cu.cuDeviceGetCount()):
        raise UsageError(f"There is no device {index}: the driver sees {count}, numbered from 0.")

    from cuda.core import Device

    device = Device(index)
    device.set_current()
    return device


def attribute(name: str) -> int:
    """Reads `CU_DEVICE_ATTRIBUTE_<name>` of the current card."""
    which = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return cu.cuDeviceGetAttribute(which, cu.cuCtxGetDevice())


def facts(device: Any) -> dict[str, Any]:
    """Describes the card, driver, host and package versions, as plain data."""
    _, *nvrtc_version = nvrtc.nvrtcVersion()
    return {
        "gpu": device.name,
        # Tells two cards of one model apart without publishing a serial number.
        "unit": hashlib.sha256(str(device.uuid).encode()).hexdigest()[:8],
        "sm": int(device.arch),
        "multiprocessors": attribute("MULTIPROCESSOR_COUNT"),
        "threads_per_multiprocessor": attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
        "memory_bytes": cu.cuDeviceTotalMem(cu.cuCtxGetDevice()),
        "l2_bytes": attribute("L2_CACHE_SIZE"),
        "max_persisting_l2_bytes": attribute("MAX_PERSISTING_L2_CACHE_SIZE"),
        "max_window_bytes": attribute("MAX_ACCESS_POLICY_WINDOW_SIZE"),
        "constant_bytes": attribute("TOTAL_CONSTANT_MEMORY"),
        "max_sm_mhz": attribute("CLOCK_RATE") // 1000,
        "max_memory_mhz": attribute("MEMORY_CLOCK_RATE") // 1000,
        "memory_bus_bits": attribute("GLOBAL_MEMORY_BUS_WIDTH"),
        "mps": bool(attribute("MPS_ENABLED")),
        "driver": _driver_release(),
        "cuda": _dotted(cu.cuDriverGetVersion()),
        "nvrtc": ".".join(map(str, nvrtc_version)),
        "cpu": _cpu(),
        "python": platform.python_version(),
        "packages": {name: _version(name) for name in _PACKAGES},
    }


def _dotted(cuda_version: int) -> str:
    return f"{cuda_version // 1000}.{cuda_version % 1000 // 10}"


def _driver_release() -> str:
    from cuda.bindings import nvml

    with suppress(nvml.NvmlError, RuntimeError):
        nvml.init_v2()
        return nvml.system_get_driver_version()
    return "unknown"


def _cpu() -> str:
    """Names the CPU with its family and model, because a virtual machine may show only a generic name."""
    found = dict(
        re.findall(r"^(model name|cpu family|model)\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.M)
    )
    if len(found) < 3:
        return platform.machine()
    return f"{found['model name']} (family {found['cpu family']}, model {found['model']})"


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def print_facts(index: int) -> None:
    """Prints the card's facts as JSON, for the runner, which must never hold a context itself."""
    try:
        print(json.dumps({"card": facts(open_card(index)) if driver_installed() else None}))
    except LabkitError as error:
        print(json.dumps({"error": str(error), "usage": isinstance(error, UsageError)}))
