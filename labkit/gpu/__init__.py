"""Checked driver calls, compiling, device memory and launches."""

from labkit.gpu.arrays import DeviceArray, MappedArray
from labkit.gpu.card import attribute
from labkit.gpu.driver import CudaError, cu, refusal
from labkit.gpu.graphs import add_loop, capture_into, launch_with, set_attribute
from labkit.gpu.launch import Launch, Module
from labkit.gpu.scope import Gpu
from labkit.gpu.source import CompileError, Source

__all__ = [
    "CompileError",
    "CudaError",
    "DeviceArray",
    "Gpu",
    "Launch",
    "MappedArray",
    "Module",
    "Source",
    "add_loop",
    "attribute",
    "capture_into",
    "cu",
    "launch_with",
    "refusal",
    "set_attribute",
]
