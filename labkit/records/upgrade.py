"""Earlier formats, brought to today's as they are read. The files themselves are never changed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from labkit.records.record import Record

#: Columns that an earlier `results.csv` may have, and today's lacks.
DROPPED_COLUMNS = ("moved_to",)
_CONTROL_FAILED = "no measurable effect"


@dataclass(frozen=True)
class _Split:
    """A lab whose rows were once part of another's records."""

    lab: str
    parent: str
    headline: str
    patterns: str  # of its other rows' ids


_SPLITS = (
    _Split(
        "constant_cache",
        parent="trie_mask",
        headline="consult_latency",
        patterns="constant_capacity broadcast cost_of_an_address serialising_* cache_working_set*",
    ),
    _Split(
        "sampler",
        parent="trie_mask",
        headline="allowed_rows_speedup",
        patterns="allowed_rows_* full_head_time constrained_over_free sampler_* *xgrammar* host_grammar_*",
    ),
    _Split(
        "fetch_size",
        parent="hash_probe",
        headline="fetch_with_hint_default",
        patterns="fetch* read_rate_* read_bandwidth hint_*_speedup",
    ),
)


def upgraded_record(data: dict[str, Any], version: int) -> dict[str, Any]:
    """Fills in what a record's format lacks: decisions (1), a summary (2), a revision and an analysis (3)."""
    data.pop("wide_fingerprint", None)
    if version < 4:  # a failed A/A control was a remark in the note
        for claim in data["claims"]:
            remarks = claim.get("note", "").split("; ")
            if _CONTROL_FAILED in remarks:
                remarks.remove(_CONTROL_FAILED)
                claim |= {"note": "; ".join(remarks), "measurable": False}
    return {"decisions": [], "summary": [], "revision": 1, "analysis": ""} | data


def with_rows_moved(records: Mapping[str, "Record"]) -> dict[str, "Record"]:
    """Files each row of a card's records under the lab that measures it today, whose own record wins."""
    moved = {}
    for record in records.values():
        for lab in {_lab_today(record.lab, claim.id) for claim in record.claims} - {record.lab}:
            moved[lab] = replace(_rows_of(lab, record), notebook="", summary=[], path=None)
    own = {lab: _rows_of(lab, record) for lab, record in records.items()}
    return dict(sorted((moved | own).items()))


def has_moved_rows(record: "Record") -> bool:
    """Tells whether `record` holds rows that another lab measures today."""
    return any(_lab_today(record.lab, claim.id) != record.lab for claim in record.claims)


def earlier_history_files(card: Path) -> list[Path]:
    """Lists a card's history files of format 1, which hold the runs of every lab."""
    return list(card.glob("spread.json"))


def upgraded_runs(data: dict[str, Any], version: int) -> Iterator[dict[str, Any]]:
    """Yields the runs in a history file, each figure under the lab that measures it today."""
    for run in _runs_of_spread(data) if version == 1 else [data]:
        figures_by_lab: dict[str, dict[str, float]] = {}
        for id, value in run["figures"].items():
            figures_by_lab.setdefault(_lab_today(run["lab"], id), {})[id] = value
        for lab, figures in figures_by_lab.items():
            yield run | {"lab": lab, "figures": figures}


def _runs_of_spread(data: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Reads format 1: a list of values for each figure, with a place for each run, and no disturbed run."""
    for lab, stored in data["labs"].items():
        for index, about in enumerate(stored["runs"]):
            facts = stored | about  # the earliest files have one fingerprint for a lab
            figures = {id: values[index] for id, values in stored["values"].items()}
            yield {
                "lab": lab,
                **{key: facts[key] for key in ("recorded_at", "unit", "driver", "cpu", "fingerprint")},
                "analysis": "",
                "revision": 1,
                "parameters": stored.get("parameters", {}),
                "flags": [],
                "figures": {id: value for id, value in figures.items() if value is not None},
            }


def _lab_today(lab: str, id: str) -> str:
    """Names the lab that now measures the row `id` of `lab`."""
    for split in _SPLITS:
        patterns = [split.headline, *split.patterns.split()]
        if split.parent == lab and any(fnmatchcase(id, pattern) for pattern in patterns):
            return split.lab
    return lab


def _rows_of(lab: str, record: "Record") -> "Record":
    """Narrows `record` to the rows that `lab` measures today, with their decisions and one headline."""
    claims = [claim for claim in record.claims if _lab_today(record.lab, claim.id) == lab]
    if not claims or (lab == record.lab and claims == record.claims):
        return record
    headlines = [record.headline.id, *(split.headline for split in _SPLITS)]
    headline = next((claim for id in headlines for claim in claims if claim.id == id), claims[0])
    claims = [replace(headline, headline=True), *(claim for claim in claims if claim is not headline)]
    ids = {claim.id for claim in claims}
    decisions = [
        decision
        for decision in record.decisions
        if all(claim.id in ids for claim in decision.figures(record.claims))
    ]
    return replace(record, lab=lab, claims=claims, decisions=decisions)
