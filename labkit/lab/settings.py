"""What the runner tells a Lab, and what stands in for that in JupyterLab."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from labkit.errors import UsageError
from labkit.gpu.card import driver_installed
from labkit.lab.interactive import in_notebook
from labkit.notebook.document import labs_in
from labkit.notebook.places import project_root


@dataclass(frozen=True)
class Settings:
    notebook: Path
    results: Path
    live: bool
    watched: bool = False  # by a person, who gets progress and short errors
    device: int = 0
    card: str = ""  # the one to replay
    record: str = ""  # or the very file to replay
    place: str = ""  # the notebook's, as a record names it
    outbox: str = ""  # where the runner collects the record

    @classmethod
    def for_lab(cls, name: str) -> "Settings":
        given = json.loads(os.environ.get("LABKIT_RUN", "{}"))
        watched = in_notebook() and not given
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
        return cls(**{**given, **paths, "live": live, "card": card, "watched": watched})
