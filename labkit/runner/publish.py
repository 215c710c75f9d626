"""Copying a run's outputs into the notebooks in `labs/`, without what changes from run to run."""

import ast
import json
import tempfile
from pathlib import Path
from typing import Any

from labkit.errors import LabkitError, UsageError
from labkit.notebook.document import Notebook, labs_in, notebooks_in
from labkit.records.figure import pictures
from labkit.records.folder import FAILURE
from labkit.records.record import LIVE, RECORD
from labkit.records.writing import check_ours, write_text, writing
from labkit.runner.execute import LabFailed, execute


def newest_run(root: Path) -> Path:
    if not (runs := sorted(path.parent for path in root.glob("runs/*/results.csv"))):
        raise UsageError("There is no finished run to publish: `labkit run` makes one.")
    return runs[-1]


def publish(run: Path, labs: Path, over_live: bool = False) -> list[Path]:
    """Publishes all of the run's notebooks, or none. Only outputs move, so no edit in `labs/` is lost."""
    executed = labs_in(run)
    targets = labs_in(labs)
    if not executed:
        raise UsageError(f"{run} holds no executed notebooks.")
    texts = {}
    for name, notebook in executed.items():
        if name not in targets:
            raise UsageError(f"{name} is not one of the labs in {labs}.")
        if not (run / name / RECORD).exists() or (run / name / FAILURE).exists():
            raise LabkitError(f"{name} failed in {run}, so nothing was published.")
        if not over_live and _shows(targets[name], LIVE) and not _shows(notebook, LIVE):
            raise UsageError(
                f"{run} is a replay, and {targets[name].path.name} has the outputs of a live run. "
                "Name a live run, or give --over-live to replace them."
            )
        texts[targets[name].path] = _with_outputs(targets[name], notebook)
    texts |= {guide.path: _renewed(guide) for guide in notebooks_in(labs) if guide.is_guide}
    figures = {}  # for the README
    for path, text in texts.items():
        for picture in pictures(json.loads(text)["cells"], "docs-figure")[:1]:
            target = labs.parent / "docs" / f"{Notebook(path).name}.png"
            figures[target] = picture
            earlier = pictures(json.loads(path.read_bytes())["cells"], "docs-figure")
            check_ours(target, earlier.__contains__, "Move it away, and publish again.")
    with writing(labs):
        for path, content in (texts | figures).items():
            path.parent.mkdir(exist_ok=True)
            write_text(path, content)
    return list(texts)


def _shows(notebook: Notebook, text: str) -> bool:
    cells = _code_cells(json.loads(notebook.path.read_text(encoding="utf-8")))
    return any(text in json.dumps(cell.get("outputs", [])) for cell in cells)


def _renewed(guide: Notebook) -> str:
    """Runs a guide now, since it only shows the stored results, and gives it with its new outputs."""
    with tempfile.TemporaryDirectory(prefix="labkit-") as scratch:
        executed = Path(scratch, guide.path.name)
        try:
            execute(guide, executed, {}, {}, timeout=120, on_section=lambda *_: None)
        except LabFailed as error:
            raise LabkitError(f"{guide.path.name} failed, so nothing was published: {error}") from None
        return _with_outputs(guide, Notebook(executed))


def _with_outputs(target: Notebook, executed: Notebook) -> str:
    if any("injected-parameters" in cell["tags"] for cell in executed.cells):
        raise UsageError(f"{target.name} ran with custom parameters; only a default run is published.")
    if _code(target) != _code(executed):
        raise UsageError(f"The code of {target.path.name} has changed since that run: run it again.")
    document, ran = (json.loads(n.path.read_text(encoding="utf-8")) for n in (target, executed))
    if pictures(document["cells"]) and not pictures(ran["cells"]):
        raise UsageError(f"That run of {target.name} drew no figures, as in `make check`: name another run.")
    for count, (cell, done) in enumerate(zip(_code_cells(document), _code_cells(ran), strict=True), 1):
        # Libraries' warnings carry paths of the machine that ran them.
        outputs = [output for output in done["outputs"] if output.get("name") != "stderr"]
        cell["execution_count"], cell["outputs"] = count, outputs
        cell["metadata"] = {k: v for k, v in cell["metadata"].items() if k not in ("execution", "papermill")}
        for output in (output for output in cell["outputs"] if "execution_count" in output):
            output["execution_count"] = count
    return json.dumps(document, indent=1, ensure_ascii=False, sort_keys=True) + "\n"


def _code_cells(document: dict[str, Any]) -> list[dict[str, Any]]:
    return [cell for cell in document["cells"] if cell["cell_type"] == "code"]


def _code(notebook: Notebook) -> list[str]:
    """Lists the code cells, without their comments and layout where they parse."""
    cells = []
    for cell in (cell for cell in notebook.cells if cell["code"]):
        try:
            cells.append(ast.dump(ast.parse(cell["text"])))
        except SyntaxError:
            cells.append(cell["text"])
    return cells
