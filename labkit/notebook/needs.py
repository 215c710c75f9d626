"""What a lab asks of a machine, as its notebook declares under `labkit.needs` in its metadata."""

from dataclasses import dataclass
from typing import Any

from labkit.errors import UsageError

_KINDS: dict[str, tuple[tuple[type, ...], str]] = {
    "sm": ((int,), "a whole number such as 90"),
    "memory_gib": ((int, float), "a number"),
    "shared_kib": ((int, float), "a number"),
    "set_aside": ((bool,), "true or false"),
    "model": ((str,), "a model's name or folder"),
    "model_types": ((list,), "a list of names"),
    "packages": ((list,), "a list of names"),
}


@dataclass(frozen=True)
class Needs:
    sm: int = 80
    memory_gib: float = 1  # free on the card, with the default parameters
    shared_kib: float = 0  # for one block
    set_aside: bool = False  # of L2
    model: str = ""
    model_types: tuple[str, ...] = ()  # that its `model` parameter may have
    packages: tuple[str, ...] = ()  # as pip names them
    some_rows: "Needs | None" = None  # without these the lab runs, and some rows are `unsupported`

    @classmethod
    def read(cls, stated: object, where: str, nested: bool = False) -> "Needs":
        if not isinstance(stated, dict):
            raise UsageError(f"{where} must be a JSON object.")
        # What the whole lab lacks is said once, so the defaults do not apply again to some rows.
        values: dict[str, Any] = {"sm": 0, "memory_gib": 0} if nested else {}
        for key, value in stated.items():
            if key == "some_rows" and not nested:
                values[key] = cls.read(value, f"{where}.{key}", nested=True)
                continue
            if key not in _KINDS:
                keys = ", ".join(_KINDS if nested else [*_KINDS, "some_rows"])
                raise UsageError(f"{where} has no key {key!r}. Choose from: {keys}.")
            types, wanted = _KINDS[key]
            items = value if isinstance(value, list) else []
            if type(value) not in types or not all(isinstance(item, str) and item for item in items):
                raise UsageError(f"{where}.{key} must be {wanted}, not {value!r}.")
            values[key] = tuple(value) if isinstance(value, list) else value
        return cls(**values)
