"""A kernel as the contracts see it, and the names of the contracts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from labkit.errors import UsageError
from labkit.measure.contracts.values import Values

CONTRACTS = (
    *("values", "shapes", "outputs_written", "guard_bands", "inputs_unchanged", "no_aliasing", "repeatable"),
    *("ties", "nonfinite", "subnormals", "precision", "resident", "resources", "gradients"),
)


@dataclass(frozen=True)
class Subject:
    """A kernel and its independent CPU reference.

    `inputs(values, shape)` makes the named inputs for one of `shapes`. `reference(**inputs)` returns the
    named outputs: arrays, which must match exactly, or `Within`. `run(gpu, **inputs)` gets the arrays on
    the device, launches, and returns the outputs as device arrays. `waived` gives the reason for each
    contract that does not apply, and `in_place` names the inputs that the kernel is meant to change.
    """

    name: str
    inputs: Callable[[Values, Any], Mapping[str, Any]]
    reference: Callable[..., Mapping[str, Any]]
    run: Callable[..., Mapping[str, Any]]
    shapes: Sequence[Any]
    waived: Mapping[str, str] = field(default_factory=dict)
    in_place: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not self.shapes:
            raise UsageError(f"{self.name} needs at least one shape.")
        for contract, reason in self.waived.items():
            if contract not in CONTRACTS:
                raise UsageError(
                    f"{self.name} waives {contract!r}; the contracts are {', '.join(CONTRACTS)}."
                )
            if not reason.strip():
                raise UsageError(f"{self.name} waives {contract} without a reason.")
