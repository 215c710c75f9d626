"""What the runner tells a Lab, and what stands in for that in JupyterLab."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from labkit.errors import UsageError
from labkit.gpu.card import driver_installed
from labkit.lab.interactive import in_notebook
from labkit.notebook.document import RECORDED_CARD, labs_in
from labkit.notebook.places import project_root
from labkit.records.record import Record

#: Among a notebook's names, this holds the settings of a Lab that labkit itself opens.
GIVEN = "__labkit_settings__"


def is_watched() -> bool:
    """Tells whether a person runs this notebook, and not labkit."""
    return in_notebook() and "LABKIT_RUN" not in os.environ


@dataclass(frozen=True)
class Settings:
    notebook: Path
    results: Path
    live: bool
    watched: bool = False  # by a person, who gets progress and short errors
    device: int = 0
    card: str = ""  # the one to replay
    record: str = ""  # or the very file to replay
    measured: Record | None = None  # or a live run of this process, whose tables are used again
    place: str = ""  # the notebook's, as a record names it
    outbox: str = ""  # where the runner collects the record

    @classmethod
    def for_lab(cls, name: str, namespace: Mapping[str, Any]) -> "Settings":
        if GIVEN in namespace:
            return namespace[GIVEN]
        given = json.loads(os.environ.get("LABKIT_RUN", "{}"))
        # A run has its own --card, and must measure whatever a reader left in the notebook.
        if (chosen := namespace.get(RECORDED_CARD, "")) and not given:
            if not isinstance(chosen, str):
                raise UsageError(f'{RECORDED_CARD} takes text in quotes, such as "h200", not {chosen!r}.')
            given = {"card": chosen, "live": False}
        if "notebook" not in given:
            if not (notebook := labs_in(Path.cwd()).get(name)):
                raise UsageError(
                    f"Save this notebook as {name}.ipynb or NN_{name}.ipynb: a Lab reads its own file."
                )
            given["notebook"] = notebook.path
        paths = {
            "notebook": Path(given["notebook"]),
            "results": Path(given.get("results", project_root() / "results")),
        }
        live = given["live"] if "live" in given else driver_installed()
        card = given.get("card") or os.environ.get("LABKIT_CARD", "")
        return cls(**{**given, **paths, "live": live, "card": card, "watched": is_watched()})
