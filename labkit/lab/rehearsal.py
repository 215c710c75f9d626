"""A lab that has neither a card nor a record: whatever can be checked is, up to its first experiment."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from labkit.errors import Unsupported, UsageError
from labkit.lab.experiments import Experiment, source_of
from labkit.lab.stand_in import StandIn, as_far_as_it_goes
from labkit.lab.typos import typos
from labkit.measure import Subject, Values, Within
from labkit.notebook.document import Notebook
from labkit.notebook.fingerprint import fingerprint
from labkit.notebook.places import shipped
from labkit.records.history import History
from labkit.records.record import NO_CARD, RECORD, Record


class NoRecord(Unsupported):
    """There is no GPU to measure on, and no record to replay."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback. Only an exception can stop Run All."""
        return ["No fault was found. The cells below need measurements, so they were not run."]


class Rehearsal:
    stale = False

    def __init__(
        self, notebook: Notebook, parameters: Mapping[str, Any], namespace: Mapping[str, Any]
    ) -> None:
        self._notebook = notebook
        self._namespace = namespace
        self._gpu = StandIn()
        self._references: list[str] = []
        # Cells may size their work by the card, so they get the facts of one that came with labkit.
        facts = Record.read(min(shipped().glob(f"results/*/*/{RECORD}"))).card
        card = {**facts, "gpu": NO_CARD, "driver": "", "unit": ""}
        self.record = Record(notebook.name, card, fingerprint=fingerprint(notebook, parameters))
        self.record.parameters = {**parameters}
        self.history = History()

    def has(self, name: str) -> bool:
        return True

    def verify(self, subject: Subject, seed: int) -> None:
        """Runs the reference on each shape, and lays out the kernel's launch for it."""
        rng = np.random.default_rng(seed)
        for shape in subject.shapes:
            inputs = subject.inputs(Values("ordinary", rng), shape)
            expected = _shapes(subject.reference(**inputs))
            arrays = {
                name: self._gpu.array(each) for name, each in inputs.items() if isinstance(each, np.ndarray)
            }
            with as_far_as_it_goes():
                if (found := _shapes(subject.run(self._gpu, **{**inputs, **arrays}))) != expected:
                    raise UsageError(
                        f"For the shape {shape}, {subject.name} gives arrays of {found}, "
                        f"and its reference {expected}."
                    )
        self._references.append(subject.name)

    def table(self, name: str, experiment: Experiment) -> NoReturn:
        with as_far_as_it_goes():
            experiment(self._gpu)
        self.finished()

    def finished(self) -> NoReturn:
        """Checks what it can of the cells that will not be reached, and stops."""
        notebook = self._notebook
        for source in (source_of(notebook, filename) for filename in notebook.kernel_files):
            source.cubin(min(source.targets))
        if found := typos(notebook, self._namespace):
            raise UsageError("\n".join([f"In {notebook.path.name}, as it is saved:", *found]))

        checks = {
            "{} compiled without errors": notebook.kernel_files,
            "the reference of {} ran on each shape": self._references,
            "the arguments of {} suit the declaration": list(self._gpu.checked),
        }
        passed = [check.format(", ".join(names)) for check, names in checks.items() if names]
        passed.append("the saved cells use no unknown name, claim or catalogue key")
        raise NoRecord(
            f"Checked with no card: {'; '.join(passed)}. Whether the kernels give the right results, every "
            "timing, and the cells after the first experiment, with the methods, arms and columns that they "
            f"name, need an NVIDIA GPU: on a machine with one, run `labkit run {notebook.name}`."
        )


def _shapes(outputs: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    arrays = {name: each.value if isinstance(each, Within) else each for name, each in outputs.items()}
    return {name: each.shape if hasattr(each, "shape") else np.shape(each) for name, each in arrays.items()}
