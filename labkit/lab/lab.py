"""The one object that a notebook opens and reports to."""

import re
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.display import HTML, DisplayHandle, display

from labkit import plots
from labkit.errors import LabkitError, Unsupported, UsageError, WrongResult
from labkit.gpu import Gpu, Source
from labkit.lab import outdated, views
from labkit.lab.controls import show_with_controls
from labkit.lab.experiments import Live, Replay, can_replay, source_of
from labkit.lab.findings import Findings, plain
from labkit.lab.interactive import after_each_cell, shorten_errors
from labkit.lab.redraw import Redrawing
from labkit.lab.rehearsal import NoRecord, Rehearsal
from labkit.lab.settings import GIVEN, Settings, is_watched
from labkit.measure import Estimate, Subject, check_contracts
from labkit.notebook.document import RECORDED_CARD, Notebook
from labkit.notebook.fingerprint import analysis_hash
from labkit.notebook.places import project_root, results_to_read, shipped
from labkit.records.claims import Better, Claim, Clock, Documented, Prior
from labkit.records.history import RUNS_MISSING
from labkit.records.lookup import figures_of, recorded
from labkit.records.record import LIVE, Record, card_slug
from labkit.records.writing import write_files


class Lab:
    """`lab = Lab("name", globals())`, after the parameters cell. The answer appears under that cell.

    Live, `measure` runs an experiment on the card and keeps its table. Without a driver it returns the
    recorded table instead, so everything else in the notebook runs anywhere. Raise `revision` when a row
    changes meaning: earlier runs then lend it no spread, and are not replayed.
    """

    def __init__(self, name: str, namespace: Mapping[str, Any], *, revision: int = 1) -> None:
        if is_watched() and GIVEN not in namespace:
            shorten_errors()
        self._settings = settings = Settings.for_lab(name, namespace)
        self._notebook = Notebook(settings.notebook)
        self._namespace = namespace
        self._changed = ""  # how a parameter has changed since this was opened
        self._refusal = ""  # why opening the Lab again failed
        self._is_replaced = False
        self._findings = Findings()
        self._top = DisplayHandle()
        self._fold: list[str] | None = None
        self._card = namespace.get(RECORDED_CARD, "")
        #: What `finish` has made of the claims.
        self.answer: views.Answer | None = None
        earlier = [value for value in namespace.values() if isinstance(value, Lab)]
        try:
            self._parameters = outdated.parameter_values(self._notebook, namespace)
            self._check_tagged()
            measuring = {name: self._parameters[name] for name in self._notebook.measuring_parameters}
            self._tables = self._source_of_tables(measuring, revision)
        except LabkitError as error:
            for lab in earlier:
                lab._refusal = f" The last try at that failed: {error}"
            raise
        # Whatever was computed may be of another card or other parameters, and reports to an earlier Lab.
        for lab in earlier:
            lab._is_replaced = True
        if earlier and isinstance(namespace, MutableMapping):
            outdated.clear_computed(self._notebook, namespace)
        self._analysis = analysis_hash(self._notebook)
        self.live: bool = settings.live
        #: The facts of the card that the numbers come from.
        self.card: dict[str, Any] = self._tables.record.card
        plots.use_style()
        if settings.watched:
            after_each_cell(self._notice_change)
        self._top.display(HTML(views.waiting(self.provenance, outdated.CLEARED if earlier else "")))

    @property
    def provenance(self) -> str:
        if isinstance(self._tables, Rehearsal):
            return "NO CARD, and no record to replay: this lab can only be checked here"
        how = LIVE if self.live else "REPLAY, not measured here: recorded on"
        record = self._tables.record
        where = f"{how} {self.card['gpu']}, driver {self.card['driver']}, {record.recorded_at[:10]}"
        return "; ".join([where, *self._caveats("STALE: the code has changed since")])

    def kernels(self, filename: str) -> Source:
        """Reads and compiles a CUDA file, in a replay too.

        The path starts from the notebook's folder, or with `labkit/`.
        """
        source = source_of(self._notebook, filename)
        needs = f"{filename} needs sm_{min(source.targets)} or later, and this card is sm_{self.card['sm']}"
        self.require(self.card["sm"] >= min(source.targets), needs, headline="run")
        source.cubin(self.card["sm"])
        return source

    def measure(self, step: Callable[..., pd.DataFrame], *args: Any, **kwargs: Any) -> pd.DataFrame:
        """Runs the experiment `step(gpu, *args, **kwargs)`, and records its table under its name."""
        self._check_current()
        with self._ending_a_rehearsal():
            return self._tables.table(step.__name__, lambda gpu: step(gpu, *args, **kwargs))

    def has(self, experiment: Callable[..., pd.DataFrame]) -> bool:
        """Tells whether `experiment` has a table. Only the replay of a record from before it has none."""
        return self._tables.has(experiment.__name__)

    def recall(self, lab: str) -> dict[str, float]:
        """Gives another lab's figures on this model of card, by claim; empty if it has no record there.

        Call it inside an experiment, so that a replay has the figures that the run had.
        """
        folders = (self._settings.results, project_root() / "results", shipped() / "results")
        for folder in folders:
            if figures := figures_of(folder / card_slug(self.card["gpu"]), lab):
                return figures
        return {}

    def verify(self, *subjects: Subject, seed: int = 0) -> None:
        """Holds kernels to the contracts and shows the outcome. If one is broken, nothing more is timed."""
        if isinstance(self._tables, Rehearsal):
            for subject in subjects:
                self._tables.verify(subject, seed)
            display(HTML(views.banner("The reference runs. Holding the kernel to it needs a card.")))
            return

        def contracts(gpu: Gpu) -> pd.DataFrame:
            table = pd.concat([check_contracts(gpu, subject, seed) for subject in subjects])
            if broken := list(table[table["outcome"] == "broken"].itertuples()):
                display(HTML(views.contracts(table, self.provenance)))
                raise WrongResult(
                    "; ".join(f"{b.kernel} breaks {b.contract} ({b.detail})" for b in broken[:3])
                )
            return table

        contracts.__name__ += "_" + re.sub(r"[^a-z0-9]+", "_", subjects[0].name.lower()).strip("_")
        display(HTML(views.contracts(self.measure(contracts), self.provenance)))

    def claim(
        self,
        id: str,
        statement: str,
        measured: Estimate | float | str,
        unit: str = "",
        *,
        headline: bool = False,
        documented: Documented | str | None = None,
        prior: Prior | str | None = None,
        driver_reported: float | str | None = None,
        clock: Clock | None = None,
        better: Better | None = None,
        slack: float = 0.0,
        method: str = "",
        inconclusive: str = "",
        note: str = "",
        follows: str = "",
    ) -> None:
        """Adds a row to the results, and shows it. `inconclusive` names a control that failed, if any.

        `documented` and `prior` may be keys of the catalogue. A figure that varies between runs names its
        `clock`; the gate also needs which way is `better`. For a figure near zero, where percentages mean
        little, `slack` is a move that the gate lets pass. `follows` names a claim that this one rescales.
        """
        self._check_current()
        wording = Claim(
            id,
            statement,
            measured=0,
            unit=unit,
            headline=headline,
            driver_reported=plain(driver_reported),
            clock=clock,
            better=better,
            slack=slack,
            method=method,
            note=note,
            follows=follows,
        )
        self._findings.claim(wording, measured, documented, prior, inconclusive)
        self._show_claim(id)

    def unsupported(self, id: str, statement: str, reason: str, *, optional: bool = False) -> None:
        """Adds a row that cannot be measured here. The gate excuses it if a package is `optional`."""
        self._check_current()
        self._findings.claims[id] = Claim(
            id, statement, withheld="unsupported", note=reason, optional=optional
        )
        self._show_claim(id)

    @contextmanager
    def folded(self, summary: str) -> Iterator[None]:
        """Shows the claims made inside as one line that unfolds."""
        self._fold = lines = list[str]()
        try:
            yield
        finally:
            self._fold = None
        display(HTML(views.folded(f"{summary}: {len(lines)} rows", "".join(lines))))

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
        """Adds the decision "`subject` helps `condition`: `quantity` is ...". The claim picks the verb.

        `against` is the figure that means no effect (0, or 1 for a ratio), or another claim's id.
        """
        self._check_current()
        self._findings.decide(claim, (subject, condition, quantity), better, against)

    def conclude(self, *sentences: str) -> None:
        """Sets the text to paste, which follows "On the <card>, ". The default is the first decision.

        `[claim]` stands for that claim's figure, and `[claim: saves|loses]` words it by its sign.
        """
        self._check_current()
        self._findings.conclude(sentences)

    def require(self, condition: bool, reason: str, *, headline: str) -> None:
        """Ends the lab with an `unsupported` headline unless `condition` holds."""
        if not condition:
            row = Claim(headline, self._notebook.title, headline=True, withheld="unsupported", note=reason)
            self._findings = Findings({headline: row})
            self.finish()
            raise Unsupported(reason)

    def figure(self, columns: int = 1, **options: Any) -> Any:
        """Makes axes in the labs' style, in a figure that says where its numbers come from."""
        self._check_current()
        return plots.figure(self.provenance, columns, **options)

    def show(self, table: pd.DataFrame) -> None:
        """Displays a table that says where its numbers come from."""
        self._check_current()
        display(HTML(views.table(table, self.provenance)))

    def finish(self) -> None:
        """Shows the answer, here and at the top, and hands the record to the runner, if there is one."""
        self._check_current()
        found = self._findings
        with self._ending_a_rehearsal():
            measured = self._tables.finished()
        record = replace(
            self._analysed(measured),
            claims=self._with_history(found.headline_first()),
            decisions=list(found.decisions.values()),
            summary=found.summary,
        )
        self.answer = answer = views.Answer(record, self.provenance, self._caveats("stale"))
        self._show_answer(answer)
        self._hand_over(record)

    def _show_answer(self, answer: views.Answer) -> None:
        if self._settings.watched:
            declared = self._notebook.parameters
            values = {name: self._namespace.get(name, p.default) for name, p in declared.items()}
            redrawing = Redrawing(self._settings, values, answer, self._check_current)
            if controls := redrawing.controls:
                self._top.update(HTML(views.answer(answer) + views.CONTROLS_BELOW))
                show_with_controls(controls, redrawing.draw, views.in_full(answer))
                return
        self._top.update(HTML(views.answer(answer)))
        display(HTML(views.in_full(answer)))

    def _source_of_tables(self, parameters: Mapping[str, Any], revision: int) -> Live | Replay | Rehearsal:
        notebook, settings = self._notebook, self._settings
        if settings.live and not settings.measured:
            return Live(notebook, parameters, settings, revision)
        if can_replay(notebook, settings):
            return Replay(notebook, parameters, settings, revision)
        return Rehearsal(notebook, parameters, self._namespace)

    @contextmanager
    def _ending_a_rehearsal(self) -> Iterator[None]:
        try:
            yield
        except NoRecord as checked:
            row = Claim("run", self._notebook.title, headline=True, withheld="unsupported", note=str(checked))
            outcome = HTML(views.checked(self.provenance, str(checked)))
            self._top.update(outcome)
            display(outcome)
            self._hand_over(replace(self._tables.record, claims=[row]))
            raise

    def _hand_over(self, record: Record) -> None:
        if self._settings.outbox:
            write_files(Path(self._settings.outbox), record.files())

    def _caveats(self, if_stale: str) -> list[str]:
        found = [if_stale] if self._tables.stale else []
        if any(damage.hides_runs_of(self._notebook.name) for damage in self._tables.history.damaged):
            found.append(RUNS_MISSING)
        return found + self._tables.record.flags

    def _analysed(self, record: Record) -> Record:
        values = {name: value for name, value in self._parameters.items() if name not in record.parameters}
        return replace(record, analysis=self._analysis, analysis_parameters=values)

    def _with_history(self, claims: list[Claim]) -> list[Claim]:
        return self._tables.history.annotate(self._analysed(self._tables.record), claims)

    def _show_claim(self, id: str) -> None:
        claims = self._findings.claims
        shown = self._with_history([claims[name] for name in (claims[id].follows, id) if name])[-1]
        if self._fold is None:
            display(HTML(views.claim(shown, self.live)))
        else:
            self._fold.append(views.claim(shown, self.live))

    def _check_current(self) -> None:
        if self._is_replaced:
            raise outdated.Outdated(outdated.REPLACED)
        if reason := self._notice_change():
            raise outdated.Outdated(reason + self._refusal)

    def _notice_change(self) -> str:
        """Says whether a parameter has changed since the Lab was opened.

        A change is remembered: setting the value back would not undo what cells made of it meanwhile.
        """
        try:
            now = outdated.parameter_values(self._notebook, self._namespace)
            now[RECORDED_CARD] = self._namespace.get(RECORDED_CARD, "")
            if change := outdated.change(
                self._notebook, {**self._parameters, RECORDED_CARD: self._card}, now
            ):
                self._changed = change
            elif self._changed:
                self._changed = outdated.CHANGED_BACK
        except UsageError as error:
            self._changed = f"No figure is shown: {error}"
        if self._changed:
            self._top.update(HTML(views.banner(self._changed)))
        return self._changed

    def _check_tagged(self) -> None:
        """Refuses a notebook that was recorded with parameters, and whose cell has since lost its tag."""
        if self._notebook.untagged:
            name, had = self._notebook.name, {}
            with suppress(LabkitError):
                had = recorded(results_to_read(self._settings.results, name), name, {}).settings
            if had.keys() & self._namespace.keys():
                raise UsageError(self._notebook.untagged)
