"""The one object that a notebook opens and reports to."""

import ast
import json
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from IPython.display import HTML, display

from labkit import moved, plots
from labkit.errors import LabkitError, Unsupported, UsageError, WrongResult
from labkit.gpu import Gpu, Source
from labkit.gpu.card import driver_installed, facts, open_card
from labkit.gpu.source import PACKAGE_PARENT
from labkit.lab import views
from labkit.lab.interactive import ProgressLine, in_notebook, shorten_errors
from labkit.measure import Estimate
from labkit.measure.conditions import conditions
from labkit.measure.contracts.trials import Subject, check_contracts, overview
from labkit.notebook.document import Notebook, labs_in
from labkit.notebook.fingerprint import fingerprint, measuring_parameters, vouches_for
from labkit.notebook.places import project_root, results_to_read, shipped
from labkit.records.claims import Better, Claim, Clock, Documented, Prior
from labkit.records.decisions import NO_EFFECT, Decision
from labkit.records.folder import recorded, write_files
from labkit.records.record import RECORD, Record, card_slug
from labkit.step_gpu import StepGpu, reads_a_clock


class NoRecord(LabkitError):
    """There is no GPU to measure on, and no record to replay."""


class Lab:
    """`lab = Lab("name", globals())`, after the parameters cell.

    Live, `measure` runs a GPU step and keeps its table. Without a driver it returns the recorded table
    instead, so everything else in the notebook runs anywhere.
    """

    def __init__(self, name: str, namespace: Mapping[str, Any]) -> None:
        self._run: dict[str, Any] = json.loads(os.environ.get("LABKIT_RUN", "{}"))  # set by the runner
        self._watched = in_notebook() and not self._run
        if self._watched:
            shorten_errors()
        self._notebook = self._find_notebook(name)
        self._namespace, self._device = namespace, self._run.get("device", 0)
        self._measuring = measuring_parameters(self._notebook)
        self._claims: dict[str, Claim] = {}
        self._decisions: dict[str, Decision] = {}
        self._wrong: dict[str, str] = {}
        self.live: bool = self._run["live"] if "live" in self._run else driver_installed()

        name, parameters = self._notebook.name, self._parameters(measuring=True)
        self._results = Path(self._run.get("results", project_root() / "results"))
        if self.live:
            self._record = Record(
                name,
                facts(open_card(self._device)),
                notebook=self._run.get("place", ""),
                fingerprint=fingerprint(self._notebook, parameters),
                wide_fingerprint=fingerprint(self._notebook, parameters, wide=True),
                parameters=parameters,
            )
        else:
            self._record = self._to_replay(parameters)
        self._stale = not self.live and not vouches_for(self._notebook, parameters, self._record)
        #: The facts of the card that the numbers come from.
        self.card: dict[str, Any] = self._record.card
        plots.use_style()
        display(HTML(views.banner(self.provenance)))

    @property
    def provenance(self) -> str:
        record = self._record
        how = "Measured live on" if self.live else "REPLAY, not measured here: recorded on"
        caveats = ["STALE: the code has changed since"] * self._stale + record.flags
        where = f"{how} {self.card['gpu']}, driver {self.card['driver']}, {record.recorded_at[:10]}"
        return "; ".join([where, *caveats])

    def kernels(self, filename: str) -> Source:
        """A file in `kernels/` beside the notebook, or `labkit/...`. Compiled at once, in a replay too."""
        source = self._source(filename)
        needs = f"{filename} needs sm_{min(source.targets)} or later, and this card is sm_{self.card['sm']}"
        self.require(self.card["sm"] >= min(source.targets), needs, headline="run")
        source.cubin(self.card["sm"])
        return source

    def measure(self, step: Callable[..., pd.DataFrame], *args: Any, **kwargs: Any) -> pd.DataFrame:
        """The table that `step(gpu, *args, **kwargs)` returns, recorded under the function's name."""
        name, record = step.__name__, self._record
        if self._parameters(measuring=True) != record.parameters:
            raise UsageError(
                "A parameter has changed: run the notebook again from the cell that opens the Lab."
            )
        if self.live:
            self._measure(name, lambda gpu: step(gpu, *args, **kwargs), plain=reads_a_clock(step))
        elif name not in record.steps:
            raise LabkitError(f"The record has no step named {name}. Measuring it needs a GPU.")
        return record.table(name)  # through the CSV also when live, so that a replay gives the same numbers

    def recall(self, lab: str) -> dict[str, float]:
        """Another lab's figures on this model of card, by claim; empty if it has no record there.

        Call it inside a step, so that a replay has the figures that the run had.
        """
        for results in (self._results, project_root() / "results", shipped() / "results"):
            path = results / card_slug(self.card["gpu"]) / lab / RECORD
            if path.exists():
                claims = Record.read(path).claims
                return {c.id: c.measured for c in claims if isinstance(c.measured, int | float)}
        return {}

    def verify(self, *subjects: Subject, seed: int = 0) -> None:
        """Hold kernels to the contracts and show the table. If one is broken, nothing more is timed."""

        def contracts(gpu: StepGpu) -> pd.DataFrame:
            table = pd.concat([check_contracts(gpu, gpu.checking(subject), seed) for subject in subjects])
            if broken := list(table[table["outcome"] == "broken"].itertuples()):
                self.show(overview(table))
                raise WrongResult(
                    "; ".join(f"{b.kernel} breaks {b.contract} ({b.detail})" for b in broken[:3])
                )
            return table

        contracts.__name__ += "_" + re.sub(r"[^a-z0-9]+", "_", subjects[0].name.lower()).strip("_")
        self.show(overview(self.measure(contracts)))

    def _measure(self, name: str, step: Callable[[Gpu], pd.DataFrame], plain: bool) -> None:
        if blockers := [reason for other, reason in self._wrong.items() if other != name]:
            raise WrongResult(f"Nothing is timed until this is mended: {blockers[0]}")
        start = time.perf_counter()
        with self._progress(name) as advance, Gpu(self._device) as gpu:
            before = conditions(gpu)
            try:
                with gpu.scope() if plain else StepGpu(gpu, advance) as scope:
                    table = step(scope)
            except WrongResult as error:
                self._wrong[name] = str(error)
                raise
            readings = [before, conditions(gpu)]
        self._wrong.pop(name, None)
        seconds = round(time.perf_counter() - start, 2)
        self._record.add_table(name, table, seconds=seconds, peak_bytes=gpu.peak_bytes, conditions=readings)

    @contextmanager
    def _progress(self, step: str) -> Iterator[Callable[[], None]]:
        if not self._watched:
            yield lambda: None
            return
        with ProgressLine(step, self._recorded_seconds.get(step)) as line:
            yield line.advance

    @cached_property
    def _recorded_seconds(self) -> dict[str, float]:
        """How long each step took in a record with these parameters. This card's wins, if it has one."""
        name, seconds = self._notebook.name, dict[str, float]()
        for card in ("", card_slug(self.card["gpu"])):
            with suppress(LabkitError):
                record = recorded(results_to_read(self._results, name), name, self._record.parameters, card)
                seconds |= {
                    step: about["seconds"] for step, about in record.steps.items() if "seconds" in about
                }
        return seconds

    def claim(
        self,
        id: str,
        statement: str,
        measured: Estimate | float | str,
        unit: str = "",
        *,
        headline: bool = False,
        documented: Documented | None = None,
        prior: Prior | None = None,
        driver_reported: float | str | None = None,
        clock: Clock | None = None,
        better: Better | None = None,
        slack: float = 0.0,
        method: str = "",
        inconclusive: str = "",
        note: str = "",
    ) -> None:
        """Add a row to the results. `inconclusive` names a control that failed, if one did.

        A figure that varies between runs names its `clock`; the gate also needs which way is `better`.
        For a figure near zero, where percentages mean little, `slack` is a move that the gate lets pass.
        """
        low = high = None
        if isinstance(measured, Estimate):
            note = note if measured.measurable else f"{NO_EFFECT}; {note}".strip("; ")
            low, high = float(measured.low), float(measured.high)
            measured = measured.value
            clock = clock or "device"
        self._claims[id] = Claim(
            id=id,
            statement=statement,
            measured=_scalar(measured),
            unit=unit,
            low=low,
            high=high,
            headline=headline,
            documented=documented and replace(documented, value=_scalar(documented.value)),
            prior=prior,
            driver_reported=_scalar(driver_reported),
            clock=clock,
            better=better,
            slack=slack,
            method=method,
            withheld="inconclusive" if inconclusive else None,
            note="; ".join(filter(None, (inconclusive, note))),
        )

    def unsupported(self, id: str, statement: str, reason: str, *, optional: bool = False) -> None:
        """A row that cannot be measured here. The gate excuses one that lacks only an `optional` package."""
        self._claims[id] = Claim(id, statement, withheld="unsupported", note=reason, optional=optional)

    def decide(
        self,
        claim: str,
        subject: str,
        condition: str,
        quantity: str,
        *,
        better: Better | None = None,
        against: float | str | None = None,
    ) -> None:
        """End the lab with "`subject` helps `condition`: `quantity` is ...", or hurts, as the claim has it.

        `against` is the figure that means no effect (0, or 1 for a ratio), or another claim's id.
        The first decision is the one that the sentence for a design doc quotes.
        """
        if claim not in self._claims:
            raise UsageError(f"Claim {claim} before deciding on it.")
        row = self._claims[claim]
        way: Any = better or row.better or ("higher" if row.withheld else None)
        neutral = row.neutral if against is None else _scalar(against)
        decision = Decision(claim, subject, condition, quantity, way, neutral)
        decision.figures(list(self._claims.values()))
        self._decisions[claim] = decision

    def require(self, condition: bool, reason: str, *, headline: str) -> None:
        """End the lab with an `unsupported` headline unless `condition` holds."""
        if not condition:
            row = Claim(headline, self._notebook.title, headline=True, withheld="unsupported", note=reason)
            self._claims, self._decisions = {headline: row}, {}
            self.finish()
            raise Unsupported(reason)

    def figure(self, columns: int = 1, **options: Any) -> Any:
        """Axes in the labs' style, in a figure that says where its numbers come from."""
        return plots.figure(self.provenance, columns, **options)

    def show(self, table: pd.DataFrame) -> None:
        """Display a table that says where its numbers come from."""
        display(HTML(views.table(table, self.provenance)))

    def finish(self) -> None:
        """Show the headline, the claims and the decisions, and hand the record to the runner, if any."""
        claims = sorted(self._claims.values(), key=lambda claim: not claim.headline)
        if (count := sum(claim.headline for claim in claims)) != 1:
            raise LabkitError(
                f"A lab records exactly one headline; this one recorded {count or 'no headline'}."
            )
        if self._wrong:
            raise WrongResult(next(iter(self._wrong.values())))
        record = replace(self._record, claims=claims, analysis_parameters=self._parameters(measuring=False))
        record.decisions = list(self._decisions.values())
        display(HTML(views.headline(record)))
        self.show(views.claim_rows(claims))
        display(HTML(views.conclusion(record, ["stale"] * self._stale + record.flags)))
        if "outbox" in self._run:
            write_files(Path(self._run["outbox"]), record.files())

    def _to_replay(self, parameters: dict[str, Any]) -> Record:
        name = self._notebook.name
        results = results_to_read(self._results, name)
        card = self._run.get("card") or os.environ.get("LABKIT_CARD", "")
        try:
            return recorded(results, name, parameters, card)
        except LabkitError:
            if any(results.rglob(f"{name}/{RECORD}")):
                raise
        # The cells that would compile these are never reached, and compiling needs no GPU.
        files = _kernel_files(self._notebook)
        for source in map(self._source, files):
            source.cubin(min(source.targets))
        compiled = f"{', '.join(files)} compiled without errors. " if files else ""
        raise NoRecord(
            f"{compiled}There is no record of {name} to replay yet, and measuring it needs an NVIDIA GPU: "
            f"on a machine with one, run `labkit run {name}`."
        )

    def _source(self, filename: str) -> Source:
        folder = PACKAGE_PARENT if filename.startswith("labkit/") else self._notebook.path.parent / "kernels"
        return Source.read(folder / moved.KERNELS.get(filename, filename))

    def _find_notebook(self, name: str) -> Notebook:
        if "notebook" in self._run:
            return Notebook(Path(self._run["notebook"]))
        if notebook := labs_in(Path.cwd()).get(name):
            return notebook
        raise UsageError(f"Save this notebook as {name}.ipynb or NN_{name}.ipynb: a Lab reads its own file.")

    def _parameters(self, measuring: bool) -> dict[str, Any]:
        values = {}
        for name, parameter in self._notebook.parameters.items():
            if (name in self._measuring) == measuring:
                parameter.check(value := self._namespace.get(name, parameter.default))
                try:
                    values[name] = parameter.recorded(value)
                except TypeError:
                    raise UsageError(
                        f"The parameter {name} must be a plain literal, not {value!r}."
                    ) from None
        return values


def _scalar(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return ("yes" if value else "no") if isinstance(value, bool) else value


def _kernel_files(notebook: Notebook) -> list[str]:
    """The files that the notebook names in calls of `lab.kernels`."""
    files = []
    for node in (node for statement in notebook.statements for node in ast.walk(statement)):
        match node:
            case ast.Call(ast.Attribute(_, "kernels"), [ast.Constant(str(filename))]):
                files.append(filename)
    return list(dict.fromkeys(files))
