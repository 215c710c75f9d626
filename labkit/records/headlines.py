"""The tables of headlines: a row for each record in a terminal, and a row for each lab in a page."""

from collections.abc import Sequence

from labkit.records import effect, wording
from labkit.records.claims import verdict
from labkit.records.entries import Entry, reading_order
from labkit.records.folder import current_name
from labkit.records.record import card_slug

HEADLINE_COLUMNS = ("Lab", "Headline", "Card", "Measured", "Documented", "Verdict")


def headline_row(e: Entry) -> tuple[str, ...]:
    claim = e.record.headline
    card = ", ".join(filter(None, (card_label(e), e.record.recorded_at[:10])))
    figures = wording.reading(claim), wording.documented_as(claim) or "–", "; ".join(_outcome(e))
    return e.record.lab, f"{claim.id}: {claim.statement}", card, *figures


def side_by_side(found: Sequence[Entry]) -> list[tuple[str, ...]]:
    """Lays out the headlines: a header, then a row a lab in reading order, with a column for each card."""
    cards = list(dict.fromkeys(card_label(e) for e in sorted(found, key=lambda e: e.card)))
    labs: dict[str, list[Entry]] = {}
    for e in sorted(found, key=lambda e: (reading_order(e.record), e.record.failed)):
        labs.setdefault(e.record.lab, []).append(e)
    rows = [("Lab", "Headline", *cards)]
    for lab, entries in labs.items():
        claim = entries[0].record.headline
        cells = {card_label(e): _cell(e) for e in entries}
        rows.append((lab, f"{claim.id}: {claim.statement}", *(cells.get(card, "–") for card in cards)))
    return rows


def headline_markdown(found: Sequence[Entry]) -> str:
    return wording.markdown_table(side_by_side(found))


def losses_markdown(found: Sequence[Entry]) -> str:
    """Lists each lab's decisions that are no gain, on the first card that has the lab."""
    firsts = {e.record.lab: e.record for e in sorted(found, key=lambda e: e.card, reverse=True)}
    lines = []
    for record in sorted(firsts.values(), key=reading_order):
        for decision in record.decisions:
            if decision.outcome(record.claims) in ("hurts", effect.NO_EFFECT):
                lines.append(f"- {wording.markdown(f'{record.lab}: {decision.finding(record.claims)}')}.\n")
    return "".join(lines)


def card_label(e: Entry) -> str:
    """Labels an entry's card. Two machines may have the same card and driver, so a renamed folder shows."""
    gpu, driver = e.record.card["gpu"], e.record.card["driver"]
    parts = [gpu, driver] if driver else [gpu]
    if current_name(e.card) not in (card_slug(gpu), gpu):
        parts.append(f"in {e.card}/")
    return ", ".join(parts)


def _outcome(e: Entry) -> list[str]:
    """Lists the headline's verdict, the record's caveats, and why there is no figure or no effect."""
    claim = e.record.headline
    words = [verdict(claim), *e.caveats]
    if claim.withheld and claim.note:
        words.append(claim.note)
    elif effect.shows_nothing(claim):
        words.append(effect.NO_EFFECT)
    return words


def _cell(e: Entry) -> str:
    claim = e.record.headline
    words = [word for word in _outcome(e) if word != "undocumented"]
    stated = [f"documented: {wording.documented_as(claim)}"] if claim.documented else []
    return "; ".join([wording.reading(claim), *stated, *words])
