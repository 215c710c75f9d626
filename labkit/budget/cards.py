"""The card that a budget is for: one that the labs have measured, or one that only a datasheet describes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path

from labkit.budget.datasheets import DATASHEETS, datasheet
from labkit.budget.timing import Predictor
from labkit.decode.model.cost import Constants
from labkit.decode.weights import Tiler
from labkit.errors import LabkitError, UsageError
from labkit.notebook.places import results_to_read
from labkit.records.lookup import figures_in, figures_of, recorded
from labkit.records.staleness import stale

#: The budget lab's rows for the card, in the order that `Tiler.best_for` takes.
TILER_ROWS = "card_sm", "card_multiprocessors", "card_shared_bytes"
_OTHER_LABS = "l2_window", "trie_mask", "tool_call", "agent_turn", "budget"


@dataclass(frozen=True)
class Card:
    bandwidth: float  # GB/s
    name: str | None = None
    memory_bytes: int | None = None
    source: str | None = None  # of a datasheet's figures
    l2_bytes: int = 0
    predictor: Predictor | None = None
    figures: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # by lab, and then by row
    warnings: tuple[str, ...] = ()


def predictor_of(llama: Mapping[str, float], budget: Mapping[str, float]) -> Predictor:
    """Takes the figures of those two labs. It raises KeyError if the first lacks one of its constants."""
    constants = Constants(*(llama[each.name] for each in fields(Constants)))
    costs = {id.removeprefix("cost_"): figure for id, figure in budget.items() if id.startswith("cost_")}
    tiler = Tiler.best_for(*(int(budget[id]) for id in TILER_ROWS)) if costs else None
    return Predictor(constants, costs, tiler)


def find_card(results: Path, name: str) -> Card:
    """Prefers a record to a datasheet. With no name, it takes the first card that has a record."""
    try:
        return _recorded_card(results, name)
    except (LabkitError, KeyError):
        if sheet := datasheet(name):
            return Card(sheet.bandwidth, sheet.name, sheet.memory_bytes, sheet.source)
    where = f"a card named like {name!r}" if name else "any card"
    raise UsageError(
        f"The llama lab has no usable record for {where}. Run `labkit run llama` on it, pass --bandwidth "
        f"GB/S for the floor alone, or name one of these: {', '.join(sheet.name for sheet in DATASHEETS)}."
    )


def _recorded_card(results: Path, name: str) -> Card:
    record = recorded(results_to_read(results, "llama"), "llama", {"model": ""}, name)
    folder = Path(record.path or "").parents[1]
    figures = {lab: figures_of(folder, lab) for lab in _OTHER_LABS}
    figures["llama"] = figures_in(record)
    predictor = predictor_of(figures["llama"], figures["budget"])
    warnings = []
    if stale(record):
        warnings.append("The card's record is stale: the code has changed since it was measured.")
    if record.flags:
        warnings.append(f"The card's record is flagged: {', '.join(record.flags)}.")
    return Card(
        predictor.constants.read_bandwidth,
        record.card["gpu"],
        record.card["memory_bytes"],
        l2_bytes=record.card["l2_bytes"],
        predictor=predictor,
        figures=figures,
        warnings=tuple(warnings),
    )
