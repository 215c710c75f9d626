"""Other libraries' device tensors, seen through DLPack without a copy."""

from functools import cache
from typing import Any, NamedTuple

from cuda.core.utils import StridedMemoryView

from labkit.errors import UsageError
from labkit.gpu import DeviceArray

_LEGACY_STREAM = 1  # DLPack's name for the default stream, which CUDA calls 0


class Matrix(NamedTuple):
    """Rows of adjacent elements, `stride` elements apart."""

    pointer: int
    rows: int
    columns: int
    stride: int
    dtype: str
    itemsize: int
    owner: Any  # keeps the memory alive


@cache
def _name(dtype: Any) -> str:
    return dtype.name  # NumPy spends microseconds on it each time


def as_matrix(tensor: Any, what: str, device: int, stream: int, dtypes: tuple[str, ...]) -> Matrix:
    """A one-dimensional tensor is one row. Its producer orders its pending work before `stream`."""
    if isinstance(tensor, DeviceArray):
        pointer = tensor.pointer
        shape = tensor.shape
        strides = None
        dtype = tensor.dtype
        owner = tensor
    else:
        owner = _view(tensor, what, device, stream)
        pointer = owner.ptr
        shape = owner.shape
        strides = owner.strides
        dtype = owner.dtype
    if _name(dtype) not in dtypes:
        raise UsageError(f"The {what} must be {' or '.join(dtypes)}, not {_name(dtype)}.")
    if len(shape) not in (1, 2) or 0 in shape:
        raise UsageError(f"The {what} must have one or two dimensions, none empty, not the shape {shape}.")
    rows, columns = (1, *shape)[-2:]
    stride = strides[0] if strides and rows > 1 else columns
    if (strides and columns > 1 and strides[-1] != 1) or not 0 <= stride < 2**32:
        raise UsageError(
            f"Each row of the {what} must be contiguous, and the rows in order: strides {strides}."
        )
    return Matrix(pointer, rows, columns, stride, _name(dtype), dtype.itemsize, owner)


def _view(tensor: Any, what: str, device: int, stream: int) -> Any:
    if not hasattr(tensor, "__dlpack_device__"):
        raise UsageError(f"The {what} must support DLPack, and a {type(tensor).__name__} does not.")
    if tuple(map(int, tensor.__dlpack_device__())) != (2, device):  # kDLCUDA
        raise UsageError(
            f"The {what} must be in the memory of CUDA device {device}; nothing is copied there."
        )
    if getattr(tensor, "requires_grad", False):  # PyTorch exports no tensor that has a gradient
        tensor = tensor.detach()
    return StridedMemoryView.from_dlpack(tensor, stream or _LEGACY_STREAM)
