"""A lab's text to paste into a design doc, with the figures that its runs have shown."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from labkit.records import effect, wording
from labkit.records.claims import Claim, Seen
from labkit.records.record import Record

#: `[claim]` is its figure. `[claim: saves|loses]` puts a word before it, the second if it is negative.
_PLACE = re.compile(r"\[([a-z][a-z0-9_]*)(?:: ([^|\]]+)\|([^|\]]+))?\]")
MAX_SENTENCES = 3


def quotation(record: Record, caveats: Sequence[str] = ()) -> str:
    """Words the text to paste, from the lab's summary, or else its first decision, or else its headline."""
    claims = record.claims
    headline = record.headline
    driver = f"driver {record.card['driver']}" if record.card["driver"] else ""
    setting = ", ".join(filter(None, [driver, record.recorded_at[:10], *caveats]))
    decided = [decision for decision in record.decisions if decision.outcome(claims) != "undecided"]
    if record.summary and not headline.withheld:
        finding, usual_runs = _with_figures(" ".join(_supported(record.summary, claims)), claims)
        if usual_runs:
            setting += f"; {usual_runs}"
    elif decided:
        finding = f"{decided[0].clause(claims)}."
    elif headline.withheld:
        finding = f"{record.lab} has no figure to quote ({headline.withheld}: {headline.note})."
    else:
        finding = f"“{headline.statement}” is {wording.reading(headline)}."
    return f"On the {record.card['gpu']} ({setting}), {finding}"


def quoted_ids(text: str) -> list[str]:
    """Lists the claims that a text names in square brackets, in order."""
    return [place[1] for place in _PLACE.finditer(text)]


def _supported(sentences: Sequence[str], claims: Sequence[Claim]) -> Iterator[str]:
    """Leaves out a sentence whose figures are all unsupported. The first, which leads in, always stays."""
    unsupported = {claim.id for claim in claims if claim.withheld == "unsupported"}
    yield sentences[0]
    for sentence in sentences[1:]:
        quoted = set(quoted_ids(sentence))
        if not quoted or quoted - unsupported:
            yield sentence


def _with_figures(text: str, claims: Sequence[Claim]) -> tuple[str, str]:
    """Fills in each `[claim]`. Also gives the runs behind the first range, which are then said only once."""
    by_id = {claim.id: claim for claim in claims}
    quoted = [by_id[id] for id in quoted_ids(text) if id in by_id]
    usual = next((wording.runs(claim) for claim in quoted if claim.expected and not claim.follows), "")

    def filled(place: re.Match[str]) -> str:
        id, gains, loses = place.groups()
        return _figure(by_id[id], usual, gains, loses) if id in by_id else place[0]

    return _PLACE.sub(filled, text), usual


def _figure(claim: Claim, usual: str, gains: str | None, loses: str | None) -> str:
    """Words one figure, after the verb that its sign picks, if verbs are given."""
    if claim.withheld:
        return f"{gains} or {loses} ({claim.withheld} here)" if gains else f"({claim.withheld} here)"
    counted = wording.runs(claim).removeprefix("scaled from ") != usual
    shows_nothing = effect.shows_nothing(claim)
    if loses and not shows_nothing and isinstance(claim.quoted, int | float) and claim.quoted < 0:
        claim, gains = _negated(claim), loses
    value, extent = wording.value_and_extent(claim, counted)
    if shows_nothing and loses:
        return f"neither {gains} nor {loses} a measurable amount ({'; '.join(filter(None, (value, extent)))})"
    extent = "; ".join(filter(None, (extent, effect.NO_EFFECT if shows_nothing else "")))
    return " ".join(filter(None, (gains, value, extent and f"({extent})")))


def _negated(claim: Claim) -> Claim:
    value, low, high = (None if n is None else -float(n) for n in (claim.measured, claim.high, claim.low))
    seen: Seen | None = claim.seen and claim.seen.scaled(-1)
    return replace(claim, measured=value, low=low, high=high, seen=seen)
