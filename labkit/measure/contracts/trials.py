"""Trying a kernel against each contract."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from labkit.errors import UsageError
from labkit.gpu import DeviceArray, Gpu
from labkit.gpu.launch import OverLimit
from labkit.measure.checks import mismatch
from labkit.measure.contracts.guarded import GuardedGpu, on_device, overlap
from labkit.measure.contracts.subject import CONTRACTS, Subject
from labkit.measure.contracts.values import INTEGER_WAIVERS, Values

#: Contracts that hold if the kernel matches its reference on these families of values.
_FAMILIES = {
    "values": ("ordinary", "wide range", "negative", "zeros"),
    "ties": ("few distinct", "all equal"),
    "nonfinite": ("NaN", "+inf", "-inf", "all -inf"),
    "subnormals": ("subnormal",),
    "precision": ("last bits",),
}
# As floats, NaN and 1.5e16. Guard bands hold bytes near these, so a stray read spoils a sum or a maximum.
_POISONS = (0xFF, 0x5A)
_ENOUGH_VALUES = 100_000

_Outputs = dict[str, NDArray[Any]]
_Findings = Iterator[tuple[str, str]]  # a contract that was tried, and what broke it, if anything


def check_contracts(gpu: Gpu, subject: Subject, seed: int = 0) -> pd.DataFrame:
    """Tries each contract. A row has `kernel`, `contract`, `outcome`, `checks` and `detail`.

    The outcome is holds, broken or waived.
    """
    found: dict[str, list[str]] = {contract: [] for contract in CONTRACTS}
    try:
        for contract, problem in _trials(gpu, subject, np.random.default_rng(seed)):
            found[contract].append(problem)
    except OverLimit as error:
        found["resources"].append(str(error))
    stopped = any(found["resources"])
    waived = {"gradients": "there is no backward pass", **subject.waived}
    rows = []
    for contract, problems in found.items():
        misused = any(problems) and waived.get(contract) in INTEGER_WAIVERS.values()
        if contract in waived and not misused:
            outcome, detail = "waived", waived[contract]
        elif any(problems):
            outcome = "broken"
            detail = next(filter(None, problems))
        elif not problems:
            advice = "its launch was refused" if stopped else "waive it with a reason if it does not apply"
            outcome, detail = "broken", f"never exercised: {advice}"
        else:
            outcome, detail = "holds", ""
        rows.append((subject.name, contract, outcome, len(problems), detail))
    return pd.DataFrame(rows, columns=["kernel", "contract", "outcome", "checks", "detail"])


def _trials(gpu: Gpu, subject: Subject, rng: np.random.Generator) -> _Findings:
    runs: list[_Outputs]
    outputs: _Outputs
    counts = []
    for shape in subject.shapes:
        values = Values("ordinary", rng)
        inputs = subject.inputs(values, shape)
        runs = []
        counts.append(values.count)
        for poison in _POISONS:
            runs.append({})
            yield from _run(gpu, subject, inputs, poison, runs[-1], f"shape {shape}")
        yield "outputs_written", _unwritten(runs, shape)
        if len(subject.shapes) > 1:
            yield "shapes", _wrong(subject, inputs, runs, f"shape {shape}")
        if values.float_bytes:
            yield from _floats(subject, runs[0], min(values.float_bytes))

    # The largest shape that is still quick: a single element has no ties.
    size = max((count for count in counts if count <= _ENOUGH_VALUES), default=0)
    size = size if size > 1 else min((count for count in counts if count > 1), default=counts[-1])
    shape = [shape for shape, count in zip(subject.shapes, counts, strict=True) if count == size][-1]
    for contract, families in _FAMILIES.items():
        for family in families if contract not in subject.waived else ():
            values = Values(family, rng)
            inputs = subject.inputs(values, shape)
            outputs = {}
            if values.exercised:
                yield from _run(gpu, subject, inputs, _POISONS[0], outputs, f"{family} values")
                yield contract, _wrong(subject, inputs, [outputs], f"{family} values")

    # A wide range makes the order of a sum visible in its last bits.
    inputs = subject.inputs(Values("wide range", rng), shape)
    runs = [{} for _ in range(4)]
    for outputs in runs:
        yield from _run(gpu, subject, inputs, _POISONS[0], outputs, "wide range values")
    moving = [name for name in runs[0] if len({outputs[name].tobytes() for outputs in runs}) > 1]
    yield "repeatable", f"{', '.join(moving)} changed between identical runs" if moving else ""


def _floats(subject: Subject, outputs: _Outputs, input_bytes: int) -> _Findings:
    """Catches the two ways in which a floating-point kernel could avoid being compared with float64."""
    for contract, reason in INTEGER_WAIVERS.items():
        if subject.waived.get(contract) == reason:
            yield contract, f'waived as "{reason}", but it takes floats'
    narrow = [
        name for name, array in outputs.items() if array.dtype.kind == "f" and array.itemsize < input_bytes
    ]
    if narrow:
        yield "precision", f"{', '.join(narrow)} is narrower than every input; waive this if that is meant"


def _run(
    gpu: Gpu, subject: Subject, inputs: Mapping[str, Any], poison: int, outputs: _Outputs, case: str
) -> _Findings:
    """Runs the kernel once, with the checks that every run gets. Fills `outputs`."""

    def naming(names: list[str], problem: str) -> str:
        return f"{case}: {', '.join(names)} {problem}" if names else ""

    with GuardedGpu(gpu, poison) as guarded:
        arrays = {k: guarded.array(v) for k, v in inputs.items() if isinstance(v, np.ndarray)}
        results = subject.run(guarded, **{**inputs, **arrays})
        guarded.sync()
        yield "resources", ""
        yield "guard_bands", naming(guarded.trampled(), "was written outside its bounds")
        yield "resident", naming([k for k, v in results.items() if not on_device(v)], "is not device memory")

        read_only = {name: array for name, array in arrays.items() if name not in subject.in_place}
        changed = [k for k, v in read_only.items() if v.get().tobytes() != inputs[k].tobytes()]
        yield "inputs_unchanged", naming(changed, "was modified")

        written = {name: value for name, value in results.items() if isinstance(value, DeviceArray)}
        shared = [
            name
            for name, array in written.items()
            if any(overlap(array, v) for v in read_only.values())
            or any(overlap(array, v) for k, v in written.items() if k != name)
        ]
        yield "no_aliasing", naming(shared, "shares memory with another array")
        for name, value in results.items():
            outputs[name] = value.get() if name in written else np.array(getattr(value, "host", value))


def _wrong(subject: Subject, inputs: Mapping[str, Any], runs: list[_Outputs], case: str) -> str:
    with np.errstate(all="ignore"):
        expected = subject.reference(**inputs)
    if not expected or set(expected) != set(runs[0]):
        raise UsageError(f"{subject.name} returns {sorted(runs[0])} and its reference {sorted(expected)}.")
    found = ((name, mismatch(outputs[name], expected[name])) for outputs in runs for name in expected)
    return next((f"{case}: {name}: {problem}" for name, problem in found if problem), "")


def _unwritten(runs: list[_Outputs], shape: object) -> str:
    """Finds output elements that were never written. A right answer may look like one poison, not both."""
    for name, first in runs[0].items():
        if any(outputs[name].shape != first.shape for outputs in runs):
            return f"shape {shape}: the length of {name} depends on unwritten memory"
        kept = [
            (outputs[name].reshape(-1).view(np.uint8).reshape(-1, first.itemsize) == poison).all(axis=1)
            for outputs, poison in zip(runs, _POISONS, strict=True)
        ]
        if count := int(np.logical_and(*kept).sum()):
            return f"shape {shape}: {count} of {first.size} elements of {name} were never written"
    return ""
