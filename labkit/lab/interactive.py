"""What only a person at a notebook gets: a progress line, and errors that are short and in view."""

import linecache
import time
import traceback
from collections.abc import Callable
from typing import Any, Self

from IPython import get_ipython
from IPython.display import DisplayHandle, display

from labkit.errors import LabkitError

_REDRAW_SECONDS = 0.5
#: It waits for Run All's own scrolling. Of errors that follow one another, the first is the cause.
_SCROLL = """
const isFirst = !(Date.now() - window.labkitLastError < 3000);
window.labkitLastError = Date.now();
setTimeout(() => {
    if (isFirst) element.closest(".jp-OutputArea")?.scrollIntoView({block: "center"});
    element.closest(".jp-OutputArea-child")?.style.setProperty("display", "none");
}, 300);
"""
_watcher: list[Callable[[], object]] = []


def in_notebook() -> bool:
    return hasattr(get_ipython(), "kernel")


def after_each_cell(notice: Callable[[], object]) -> None:
    """Calls `notice` after each cell, in place of the last one given: only the newest Lab watches."""
    if not _watcher:
        get_ipython().events.register("post_run_cell", lambda _: _watcher[0]())
    _watcher[:] = [notice]


class ProgressLine:
    """A line shown while an experiment runs. No thread redraws it: that would disturb host timings."""

    def __init__(self, experiment: str, recorded_seconds: float | None = None) -> None:
        self._experiment, self._recorded = experiment, recorded_seconds
        self._handle, self._rounds = DisplayHandle(), 0

    def __enter__(self) -> Self:
        self._start = self._drawn = time.monotonic()
        self._handle.display(self._line(), raw=True)
        return self

    def __exit__(self, *exception: object) -> None:
        self._handle.update({}, raw=True)  # clear_output would take the cell's other outputs too

    def advance(self) -> None:
        self._rounds += 1
        if (now := time.monotonic()) - self._drawn >= _REDRAW_SECONDS:
            self._drawn = now
            self._handle.update(self._line(), raw=True)

    def _line(self) -> dict[str, str]:
        so_far = f": {self._drawn - self._start:.0f} s, round {self._rounds}" if self._rounds else ""
        estimate = f" (about {max(self._recorded, 1):.0f} s when recorded)" if self._recorded else ""
        return {"text/plain": f"Measuring {self._experiment}{so_far}{estimate}"}


def shorten_errors() -> None:
    """Makes IPython show labkit's errors without their tracebacks, and bring any error into view."""
    LabkitError._render_traceback_ = _brief  # type: ignore[attr-defined]
    get_ipython().events.register("post_run_cell", _scroll_to_error)  # it keeps each function once


def _scroll_to_error(result: Any) -> None:
    """Run All goes to the last cell at once, and stays there when an earlier one stops it."""
    if result and result.error_in_exec:
        display({"application/javascript": _SCROLL}, raw=True)


def _brief(error: LabkitError) -> list[str]:
    """Gives the message, and the innermost line of the notebook's own functions that led to it."""
    lines = [f"{type(error).__name__}: {error}"]
    for frame, number in reversed(list(traceback.walk_tb(error.__traceback__))):
        code = frame.f_code
        if frame.f_globals.get("__name__") == "__main__" and not code.co_name.startswith("<module"):
            return [*lines, f"  in {code.co_name}: {linecache.getline(code.co_filename, number).strip()}"]
    return lines
