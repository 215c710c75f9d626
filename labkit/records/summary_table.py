"""The rows of `headlines.csv`: one for each lab and card, worded to be pasted into a design doc."""

from collections.abc import Iterator, Sequence

from labkit.records import wording
from labkit.records.claims import Claim, verdict
from labkit.records.entries import Entry
from labkit.records.summary import Summary, our_notes, published, summaries

COLUMNS = (
    *("lab", "card", "question", "headline", "measured", "beside", "published", "published_source"),
    *("decision", "statements_held", "statements_settled", "not_held", "cautions"),
    *("claim", "value", "unit", "expect_low", "expect_high", "gpu", "driver", "recorded_at"),
)


def rows(found: Sequence[Entry], others: Sequence[Entry] = ()) -> Iterator[dict[str, object]]:
    return map(_row, summaries(found, others))


def _not_held(claim: Claim) -> str:
    assert claim.documented
    documented = f"documented {wording.documented_in_full(claim)} [{claim.documented.source}]"
    notes = (f"Our note: {note}" for note in our_notes(claim))
    return " ".join([f"{claim.statement}: {documented}, measured {wording.reading(claim)}.", *notes])


def _row(summary: Summary) -> dict[str, object]:
    record = summary.record
    headline = record.headline
    withheld = [f"{verdict(headline)}: {headline.note}"] if headline.withheld else []
    row: dict[str, object] = {
        "lab": record.lab,
        "card": summary.entry.card,
        "question": summary.question,
        "headline": headline.statement,
        "measured": "" if headline.measured is None else wording.reading(headline),
        "beside": " ".join(summary.beside_in_words),
        "decision": summary.decision,
        "statements_held": sum(summary.statements.values()),
        "statements_settled": len(summary.statements),
        "not_held": " ".join(map(_not_held, summary.not_held)),
        "cautions": "; ".join([*withheld, *summary.entry.caveats]),
        "claim": headline.id,
        "value": headline.quoted,
        "unit": headline.unit,
        "gpu": record.card["gpu"],
        "driver": record.card["driver"],
        "recorded_at": record.recorded_at,
    }
    if start := summary.started_from:
        figure, row["published_source"] = published(start)
        ours = f", against {wording.reading(start)} here: {start.statement}"
        row["published"] = figure if start is headline else figure + ours
    if headline.expected:
        row["expect_low"], row["expect_high"] = headline.expected
    return row
