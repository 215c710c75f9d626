"""A lab's parameters: literals in one cell, each with a comment.

The comment may end in limits, `(1 to 64)`, or say that the value is `(a file)` or may be one, `(or a file)`.
"""

import ast
import hashlib
import json
import math
import os
import re
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from labkit.errors import UsageError

_UNITS = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_TRUTH = {
    "true": True,
    "yes": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "off": False,
    "0": False,
}
_LIMITS = re.compile(r"\((\S+) to (\S+)\)$")
_NUMBER = re.compile(r"([-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?)\s*([a-z]*)")


@dataclass(frozen=True)
class Parameter:
    name: str
    default: Any
    comment: str
    takes_any_number: bool = False  # though its default may be written as a whole one

    @property
    def example(self) -> Any:
        """The default in the type that is meant, though 150 was saved for 150.0, or "150" for 150."""
        is_number_as_text = isinstance(self.default, str) and re.fullmatch(r"-?\d+\.?\d*", self.default)
        is_mistyped = is_number_as_text and (self._limits or self.takes_any_number)
        value = _as_written(_number(self.default)) if is_mistyped else self.default
        has_fractions = self.takes_any_number or any(limit % 1 for limit in self._limits or ())
        return float(value) if type(value) is int and has_fractions else value

    @property
    def _limits(self) -> tuple[float, ...] | None:
        if not (limits := _LIMITS.search(self.comment)):
            return None
        try:
            return tuple(float(_number(limit)) for limit in limits.groups())  # as a Decimal, 0.3 > float(0.3)
        except ValueError:
            return None  # ordinary words in brackets

    def convert(self, text: str) -> Any:
        """Converts `text` from the command line to the default's type, and checks its limits."""
        try:
            value = _convert(text, self.example)
        except ValueError as error:
            raise UsageError(f"{self.name} takes {error}, not {text!r}.") from None
        if type(self.default) is int and isinstance(value, float):
            value = _as_written(value)  # the notebook may count with it
        self.check(value)
        path = self._file(value)
        return str(path) if path else value  # the notebook runs in another folder

    def as_text(self, value: Any) -> str:
        """Writes `value` as `convert` reads it."""
        return value if isinstance(value, str) else json.dumps(value)

    @property
    def takes_files(self) -> bool:
        return self.comment.endswith(("(a file)", "(or a file)"))

    def recorded(self, value: Any) -> Any:
        """Gives the value as a record holds it. A file is known by its name and contents, not its place."""
        if not (path := self._file(value)):
            return plain(value)
        digest = hashlib.sha256()
        for part in sorted(path.glob("*.json")) if path.is_dir() else [path]:
            with part.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return f"{path.name} (sha256 {digest.hexdigest()[:16]})"

    def _file(self, value: Any) -> Path | None:
        path = os.path.expanduser(value) if self.takes_files and value else ""
        return Path(path).resolve() if os.path.isfile(path) or os.path.isdir(path) else None

    def check(self, value: Any) -> None:
        example = self.example
        if isinstance(value, str) and isinstance(example, int | float | list):
            raise UsageError(f"{self.name} takes a value such as {example!r}, not the text {value!r}.")
        if isinstance(example, str) and isinstance(value, int | float | list):
            raise UsageError(f"{self.name} takes text in quotes, not {value!r}.")
        if type(example) is int and isinstance(value, float):
            raise UsageError(f"{self.name} takes a whole number, not {value!r}.")
        if isinstance(example, list) and example and isinstance(value, int | float):
            raise UsageError(f"{self.name} takes a list such as {example!r}, not {value!r}.")
        if self.comment.endswith("(a file)") and value and not self._file(value):
            raise UsageError(f"{self.name} takes a file, and there is none at {value}.")
        if not self._limits:
            return
        low, high = self._limits
        for number in value if isinstance(value, list | tuple) else [value]:
            if not isinstance(number, int | float) or not low <= number <= high:
                limits = self.comment.rpartition("(")[2].removesuffix(")")
                raise UsageError(f"{self.name} must be from {limits}, not {number!r}.")


def declared(cell: str, where: str) -> dict[str, Parameter]:
    try:
        statements = ast.parse(cell).body
    except SyntaxError as error:
        raise UsageError(f"The parameters cell of {where} is not Python: {error}.") from None
    found = {}
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                try:
                    default = plain(ast.literal_eval(value))
                except (ValueError, TypeError):
                    raise UsageError(f"The parameter {name} of {where} must be a plain literal.") from None
                # A formatter puts brackets round a value whose comment is long, and the comment inside them.
                comment = _after(statement, cell) or _after(value, cell)
                is_float = (
                    isinstance(statement, ast.AnnAssign) and ast.unparse(statement.annotation) == "float"
                )
                found[name] = Parameter(name, default, comment, is_float)
    return found


def _after(node: ast.stmt | ast.expr, cell: str) -> str:
    rest = cell.split("\n")[(node.end_lineno or 1) - 1].encode()[node.end_col_offset :]
    return rest.decode().partition("#")[2].strip(" #")


def plain(value: Any) -> Any:
    """Converts a value to what comes back from a record, where a tuple is a list."""
    return json.loads(json.dumps(value))


def _convert(text: str, default: Any) -> Any:
    if isinstance(default, bool):
        if text.strip().lower() not in _TRUTH:
            raise ValueError("true or false")
        return _TRUTH[text.strip().lower()]
    if isinstance(default, int):
        if (number := _number(text)) != int(number):
            raise ValueError("a whole number")
        return int(number)
    if isinstance(default, float):
        return float(_number(text))
    if isinstance(default, list) and not any(isinstance(item, list | dict) for item in default):
        inner = re.sub(r"^[\[(](.*)[\])]$", r"\1", text.strip()).strip().rstrip(",")
        items = re.findall(r"""\s*(?:"([^"]*)"|'([^']*)'|([^,]*?))\s*,""", inner + ",") if inner else []
        if default and not items:
            raise ValueError("a list with at least one item")
        example = next((item for item in default if isinstance(item, float)), default[0] if default else None)
        return [_convert("".join(item), example) for item in items]
    if isinstance(default, str):
        return text
    try:
        value = json.loads(text)
    except ValueError:
        value = text
    if default is not None and not _shaped_like(value, default):
        raise ValueError(f"JSON such as {json.dumps(default)}")
    return value


def _shaped_like(value: Any, default: Any) -> bool:
    if isinstance(value, list) and isinstance(default, list):
        return bool(value) and {type(item) for item in value} <= {type(item) for item in default}
    return type(value) is type(default)


def _as_written(number: Decimal | float) -> int | float:
    return int(number) if number == int(number) else float(number)


def _number(text: str) -> Decimal:
    match = _NUMBER.fullmatch(text.strip().lower())
    if not match or match[2] not in _UNITS or not math.isfinite(float(Decimal(match[1]) * _UNITS[match[2]])):
        raise ValueError("a number such as 64, 1e3 or 60MiB")
    return Decimal(match[1]) * _UNITS[match[2]]
