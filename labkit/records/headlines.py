"""The headlines and findings for a page: a row for each lab, with the cards side by side."""

from collections.abc import Sequence
from urllib.parse import quote

from labkit.records import effect, wording
from labkit.records.claims import verdict
from labkit.records.entries import Entry, reading_order
from labkit.records.folder import current_name
from labkit.records.record import Record, card_slug


def side_by_side(found: Sequence[Entry]) -> list[tuple[str, ...]]:
    """Lays out the headlines: a header, then a row a lab in reading order, with a column for each card."""
    cards = list(dict.fromkeys(card_label(e) for e in sorted(found, key=lambda e: e.card)))
    labs: dict[str, list[Entry]] = {}
    for e in sorted(found, key=lambda e: (reading_order(e.record), e.record.failed)):
        labs.setdefault(e.record.lab, []).append(e)
    rows = [("Lab", "Headline", *cards)]
    for lab, entries in labs.items():
        cells = {card_label(e): _cell(e) for e in entries}
        rows.append((lab, entries[0].record.headline.statement, *(cells.get(card, "–") for card in cards)))
    return rows


def headline_markdown(found: Sequence[Entry], linked: bool = False) -> str:
    """If `linked`, each lab's name leads to its notebook from the project's top folder."""
    table = wording.markdown_table(side_by_side(found))
    for record in _first_records(found).values() if linked else ():
        table = table.replace(f"\n| {wording.markdown(record.lab)} |", f"\n| {_link(record)} |")
    return table


def findings_markdown(found: Sequence[Entry], names: Sequence[str]) -> str:
    """Lists the decisions on some claims, each named as `lab.id`, on the first card that has the lab."""
    firsts = _first_records(found)
    lines = []
    for lab, _, id in (name.rpartition(".") for name in names):
        for decision in firsts[lab].decisions if lab in firsts else ():
            claims = firsts[lab].claims
            if decision.claim == id and (outcome := decision.outcome(claims)) != "undecided":
                figures = ", against ".join(wording.value_and_extent(c)[0] for c in decision.figures(claims))
                finding = (
                    f"{decision.subject.rstrip(',')}, {decision.condition}: {decision.quantity} is {figures}"
                )
                label = wording.sentence(outcome)
                lines.append(
                    f"- **{label}** {wording.markdown(wording.sentence(finding))} {_link(firsts[lab])}\n"
                )
    return "".join(lines)


def losses_markdown(found: Sequence[Entry]) -> str:
    """Lists each lab's decisions that are no gain, on the first card that has the lab."""
    lines = []
    for record in sorted(_first_records(found).values(), key=reading_order):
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


def _first_records(found: Sequence[Entry]) -> dict[str, Record]:
    return {e.record.lab: e.record for e in sorted(found, key=lambda e: e.card, reverse=True)}


def _link(record: Record) -> str:
    name = wording.markdown(record.lab)
    return f"[{name}]({quote(record.notebook)})" if record.notebook.startswith("labs/") else name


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
    return "; ".join([wording.reading(claim, counted=False), *stated, *words])
