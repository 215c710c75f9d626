"""The CUDA driver API with its status codes checked."""

from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from labkit.errors import LabkitError

_RESTART = "The context cannot be used again: in Jupyter, restart the kernel."
_UPDATE = "Install an NVIDIA driver of branch 580 or later."
_REMEDIES = {
    "CUDA_ERROR_ILLEGAL_ADDRESS": _RESTART,
    "CUDA_ERROR_ILLEGAL_INSTRUCTION": _RESTART,
    "CUDA_ERROR_MISALIGNED_ADDRESS": _RESTART,
    "CUDA_ERROR_LAUNCH_FAILED": _RESTART,
    "CUDA_ERROR_ASSERT": _RESTART,
    "CUDA_ERROR_HARDWARE_STACK_ERROR": _RESTART,
    "CUDA_ERROR_INVALID_ADDRESS_SPACE": _RESTART,
    "CUDA_ERROR_INVALID_PC": _RESTART,
    "CUDA_ERROR_ECC_UNCORRECTABLE": _RESTART,
    "CUDA_ERROR_LAUNCH_TIMEOUT": f"A watchdog ended a long kernel, as on a card with a display. {_RESTART}",
    "CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER": _UPDATE,
    "CUDA_ERROR_NO_DEVICE": "The driver sees no card: check nvidia-smi and CUDA_VISIBLE_DEVICES.",
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": "The driver's library and kernel module differ: reboot.",
}


class CudaError(LabkitError):
    """A driver call failed. `call` and `status` are their names in cuda.h."""

    def __init__(self, call: str, status: str, remedy: str = "") -> None:
        self.call, self.status = call, status
        super().__init__(f"{call} failed with {status}. {remedy or _REMEDIES.get(status, '')}".strip())

    @property
    def ends_context(self) -> bool:
        """Tells whether a kernel has crashed, after which every call on its context fails."""
        return _RESTART in _REMEDIES.get(self.status, "")


def _checked(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        status, *values = function(*args)
        if status:
            raise CudaError(name, status.name)
        return values[0] if len(values) == 1 else tuple(values) or None

    return call


class _CheckedDriver:
    """`cuda.bindings.driver`, except that a call raises CudaError and returns only its outputs."""

    def __getattr__(self, name: str) -> Any:
        member = getattr(driver, name)
        if name.startswith("cu") and name[2].isupper():
            member = _checked(name, member)
        setattr(self, name, member)
        return member


cu: Any = _CheckedDriver()


def refusal(attempt: Callable[[], object]) -> str:
    """Calls `attempt`, and says which call refused it with what status; empty if none did."""
    try:
        attempt()
    except CudaError as error:
        if error.ends_context:  # a crashed kernel is not the driver saying no
            raise
        return f"{error.call}: {error.status}"
    return ""
