"""Whether an argument suits the parameter that a kernel declares. Needs no driver.

A false refusal is worse than a missed one, so whatever the text leaves in doubt is not checked.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from labkit.errors import UsageError
from labkit.gpu.arrays import DeviceArray, MappedArray

#: NumPy's name for each C type of one word.
_TYPES = {
    "bool": "bool",
    "float": "float32",
    "double": "float64",
    "size_t": "uint64",
    "ptrdiff_t": "int64",
    **dict.fromkeys(("half", "__half"), "float16"),
    **dict.fromkeys(("nv_bfloat16", "__nv_bfloat16"), "bfloat16"),
    **{f"{sign}int{bits}_t": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
_INTEGER_WORDS = {"signed", "unsigned", "char", "short", "int", "long"}
_INTEGER_BITS = {"char": 8, "short": 16, "long": 64}
_QUALIFIERS = {"const", "volatile", "__restrict__", "__restrict", "__grid_constant__"}
_HALVES = ("float16", "bfloat16")
_LOWEST_ADDRESS = 2**32  # the driver maps nothing below

_TEXT_OR_COMMENT = re.compile(r"""//(?:\\\n|[^\n])*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.S)
_DIRECTIVE = re.compile(r"^[ \t]*#(?:\\\n|[^\n])*", re.M)
_BOUNDS = r"(?:__\w+__\s*\((?:[^()]|\([^()]*\))*\)\s*)*"
_KERNEL = re.compile(rf"\b__global__\s+{_BOUNDS}void\s+{_BOUNDS}(\w+)\s*\(([^;{{]*)[;{{]")


@dataclass(frozen=True)
class Declared:
    text: str
    pointer: bool
    dtype: str  # of the value, or of what it points at; empty if unknown


def declarations(text: str) -> dict[str, tuple[Declared, ...]]:
    """Reads the parameters of each kernel that `text` itself declares, plainly and in one way only."""
    text = _TEXT_OR_COMMENT.sub(" ", text.replace("\r\n", "\n"))
    macros = set(re.findall(r"#\s*define\s+(\w+)", text))
    text = _DIRECTIVE.sub("#", text)  # the mark spoils any parameter list that a directive interrupts
    types = {name: dtype for name, dtype in _TYPES.items() if name not in macros}
    named = re.findall(r"^using\s+(\w+)\s*=([^;]*);", text, re.M)
    named += [(name, meant) for meant, name in re.findall(r"^typedef\s([^;]*?)(\w+)\s*;", text, re.M)]
    for name, meant in named:
        once = sum(name == other for other, _ in named) == 1
        types[name] = _dtype(meant.split(), types) if once and not macros & {name, *meant.split()} else ""

    found: dict[str, set[tuple[Declared, ...] | None]] = {}
    for name, rest in _KERNEL.findall(text):
        plain = re.fullmatch(r"([\w\s*,:\[\]]*)\)\s*", rest)
        parameters = tuple(_parameter(part, types, macros) for part in plain[1].split(",")) if plain else None
        found.setdefault(name, set()).add(parameters)
    return {name: only for name, ways in found.items() if len(ways) == 1 and (only := ways.pop())}


def _parameter(text: str, types: Mapping[str, str], macros: set[str]) -> Declared:
    declared = " ".join(text.split())
    bare = re.sub(r"\[[^\]]*\]|\b(?:cuda::)?std::", " ", declared)
    words = [word for word in re.findall(r"[\w:]+", bare) if word not in _QUALIFIERS]
    depth = bare.count("*") + declared.count("[")
    # The last word is the parameter's name, unless it has none.
    dtype = _dtype(words, types) or _dtype(words[:-1], types)
    return Declared(declared, depth > 0, dtype if depth < 2 and not macros & set(words) else "")


def _dtype(words: list[str], types: Mapping[str, str]) -> str:
    if words and set(words) <= _INTEGER_WORDS:
        bits = next((bits for word, bits in _INTEGER_BITS.items() if word in words), 32)
        return f"uint{bits}" if "unsigned" in words else f"int{bits}"
    return types.get(words[0], "") if len(words) == 1 else ""


def check_arguments(kernel: str, parameters: Sequence[Declared], args: Sequence[Any]) -> None:
    if len(args) != len(parameters):
        listed = ", ".join(parameter.text for parameter in parameters)
        raise UsageError(f"{kernel} takes {len(parameters)} arguments, not {len(args)}: ({listed}).")
    for position, (parameter, value) in enumerate(zip(parameters, args, strict=True), 1):
        fault = _for_pointer if parameter.pointer else _for_value
        if problem := fault(parameter.dtype, value):
            raise UsageError(f"{kernel}, argument {position} (`{parameter.text}`): got {problem}.")


def _for_pointer(pointee: str, value: Any) -> str:
    if isinstance(value, DeviceArray | MappedArray):
        given = value.dtype if isinstance(value, DeviceArray) else value.host.dtype
        if not _can_hold(given, pointee):
            return f"an array of {given}; make it {pointee}, or pass its .pointer to reinterpret its bytes"
    elif _is_float(value) or (_is_integer(value) and value != 0 and int(value) < _LOWEST_ADDRESS):
        return f"the number {value}; pass an array from gpu.array or gpu.empty, or None for a null pointer"
    return ""


def _for_value(dtype: str, value: Any) -> str:
    if not dtype:
        return ""
    if value is None or isinstance(value, DeviceArray | MappedArray):
        return f"{'None' if value is None else 'an array'}; pass a number, or declare a pointer"
    if dtype in ("float32", "float64") and _is_integer(value) and value != 0:  # 0 has the same bits in both
        return f"the integer {value}, whose bits would be read as a float; pass float({value})"
    if "float" not in dtype and _is_float(value):
        return f"the float {value}, whose bits would be read as an integer; use //, round or int"
    return ""


@cache
def _can_hold(given: np.dtype[Any], pointee: str) -> bool:
    if pointee in ("", "int8", "uint8", given.name) or given.name == "uint8":
        return True  # raw bytes, on either side
    if given.names or given.kind == "c":
        return True  # records and complex numbers are read field by field
    if given.name in _HALVES:
        return pointee == "int16" or pointee.startswith("uint")  # as bits, singly or packed
    if given.kind in "iu":
        wanted = np.dtype("uint16" if pointee in _HALVES else pointee)
        return wanted.kind in "iub" and wanted.itemsize == given.itemsize
    return False


def _is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer | np.bool_)


def _is_float(value: Any) -> bool:
    return isinstance(value, float | np.floating)
