"""A finished lab's answer again, for another recorded card or for the reader's own numbers.

Each answer is worked out from a record's tables alone, in names of its own. So it can hold nothing of an
earlier one, and it changes nothing in the notebook.
"""

import ast
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import matplotlib.pyplot as plt
from IPython.utils.capture import capture_output

from labkit.errors import LabkitError, Unsupported
from labkit.lab import views
from labkit.lab.controls import Control, picture
from labkit.lab.settings import GIVEN, Settings
from labkit.lab.views import Answer
from labkit.notebook.document import RECORDED_CARD, Notebook
from labkit.notebook.statements import FIGURE_TAGS, answering
from labkit.records.lookup import recorded_cards

_THIS_RUN = "this run"
_ALL = "all, side by side"


class Redrawing:
    """`values` are the parameters that `first` was made with. `check` raises once those are out of date."""

    def __init__(
        self, settings: Settings, values: Mapping[str, Any], first: Answer, check: Callable[[], object]
    ) -> None:
        self._path = settings.notebook
        notebook = Notebook(self._path)
        self._values = values
        self._first = first
        self._check = check
        self._checked_cells: object = None
        self._free = [
            p for name, p in notebook.parameters.items() if name not in notebook.measuring_parameters
        ]
        quiet = replace(settings, watched=False, outbox="")
        recorded = recorded_cards(settings.results, notebook.name)
        cards = {name: replace(quiet, live=False, card=name) for name in recorded}
        if path := first.record.path:  # which may be a custom run's, on a card that has no other record
            self._own = path.parents[1].name
            self._cards = dict(sorted((cards | {self._own: quiet}).items()))
        else:
            self._own = _THIS_RUN
            self._cards = {_THIS_RUN: replace(quiet, measured=first.record), **cards}

    @property
    def controls(self) -> list[Control]:
        controls = [Control(p.name, p.as_text(self._values[p.name]), p.comment) for p in self._free]
        if len(self._cards) > 1:
            choices = [*self._cards, _ALL]
            controls.append(Control(RECORDED_CARD, self._own, "whose record to show here", choices))
        return controls

    def draw(self, texts: Mapping[str, str]) -> str:
        self._check()
        values = {**self._values, **{p.name: p.convert(texts[p.name]) for p in self._free}}
        card = texts.get(RECORDED_CARD, self._own)
        notebook = self._as_saved()
        if card != _ALL:
            return views.in_full(answer_again(notebook, self._cards[card], values))
        answers, problems = {}, []
        for name, settings in self._cards.items():
            try:
                answers[name] = answer_again(notebook, settings, values)
            except LabkitError as error:
                problems.append(f"<p>{views.banner(f'{name}: {error}')}</p>")
        return "".join(problems) + views.side_by_side(answers)

    def _as_saved(self) -> Notebook:
        """Reads the notebook, and refuses it unless it gives the answer that the cells as run gave."""
        notebook = Notebook(self._path)
        if notebook.cells != self._checked_cells:
            again = answer_again(notebook, self._cards[self._own], self._values)
            if _findings(again) != _findings(self._first):
                raise LabkitError(
                    f"{self._path.name} as it is saved gives another answer than the cells that were run. "
                    "Save it, and run it again from the cell that opens the Lab."
                )
            self._checked_cells = notebook.cells
        return notebook


def _findings(answer: Answer) -> object:
    record = answer.record
    return [(claim.id, claim.statement, claim.measured) for claim in record.claims], record.decisions


def answer_again(notebook: Notebook, settings: Settings, values: Mapping[str, Any]) -> Answer:
    """Runs the statements that the answer and the key figure need, as they are saved, and shows nothing."""
    names: dict[str, Any] = {"__name__": "__main__", GIVEN: settings, **values}
    earlier, key_figures = set(plt.get_fignums()), list[int]()
    try:
        with capture_output(), suppress(Unsupported):  # which is an answer too
            for statement in answering(notebook.statements, notebook.path.parent):
                before = set(plt.get_fignums())
                exec(compile(ast.Module([statement.node], []), notebook.path.name, "exec"), names)
                if statement.tags & FIGURE_TAGS:
                    key_figures += sorted(set(plt.get_fignums()) - before)
        answers = (
            value.answer for value in names.values() if isinstance(getattr(value, "answer", 0), Answer)
        )
        if not (answer := next(answers, None)):
            raise LabkitError(f"Save {notebook.path.name}: as it is saved, it does not reach lab.finish().")
        pictures = (picture(plt.figure(n), f"The key figure of {notebook.name}") for n in key_figures[:1])
        return replace(answer, figure="".join(pictures))
    finally:
        for number in set(plt.get_fignums()) - earlier:
            plt.close(number)
