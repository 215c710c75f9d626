"""The headlines and findings for a page: a row for each lab, with the cards side by side."""

from collections.abc import Sequence
from urllib.parse import quote

from labkit.records import effect, wording
from labkit.records.claims import verdict
from labkit.records.decisions import Decision
from labkit.records.entries import Entry, reading_order
from labkit.records.folder import current_name
from labkit.records.record import Record, card_slug
from labkit.records.summary import Summary, summaries


def side_by_side(found: Sequence[Entry]) -> list[tuple[str, ...]]:
    """Lays out the headlines, with a column for each card.

    After the header comes a row for each lab in reading order, and under it any that belong beside it.
    """
    cards = list(dict.fromkeys(card_label(e) for e in sorted(found, key=lambda e: e.card)))
    labs: dict[str, list[Summary]] = {}
    for each in sorted(summaries(found), key=lambda each: (reading_order(each.record), each.record.failed)):
        labs.setdefault(each.record.lab, []).append(each)
    rows = [("Lab", "Headline", *cards)]
    for lab, own in labs.items():
        lines = {(lab, own[0].record.headline.statement): {card_label(s.entry): _cell(s.entry) for s in own}}
        for e, claim in (pair for each in own for pair in each.beside):
            figure = "; ".join([wording.reading(claim, counted=False), *e.caveats])
            lines.setdefault(("", claim.statement), {})[card_label(e)] = figure
        rows += [(*names, *(cells.get(card, "–") for card in cards)) for names, cells in lines.items()]
    return rows


def headline_markdown(found: Sequence[Entry], linked: bool = False) -> str:
    """If `linked`, each lab's name leads to its notebook from the project's top folder."""
    table = wording.markdown_table(side_by_side(found))
    for record in (e.record for e in first_card_of_each_lab(found) if linked):
        table = table.replace(f"\n| {wording.markdown(record.lab)} |", f"\n| {_link(record)} |")
    return table


def findings_markdown(found: Sequence[Entry], card: str, names: Sequence[str]) -> str:
    """Lists one card's decisions on some claims, each named as `lab.id`."""
    labs = {e.record.lab: e for e in found if e.card == card}
    lines = []
    for lab, _, id in (name.rpartition(".") for name in names):
        for decision in labs[lab].record.decisions if lab in labs else ():
            if decision.claim == id and decision.outcome(labs[lab].record.claims) != "undecided":
                lines.append(_finding(labs[lab], decision))
    return "".join(lines)


def losses_markdown(found: Sequence[Entry]) -> str:
    """Lists each lab's decisions that are no gain, on the first card that has the lab."""
    lines = []
    for record in (e.record for e in first_card_of_each_lab(found)):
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


def first_card_of_each_lab(found: Sequence[Entry]) -> list[Entry]:
    firsts: dict[str, Entry] = {}
    for entry in sorted(found, key=lambda entry: entry.card):
        if not entry.record.failed:
            firsts.setdefault(entry.record.lab, entry)
    return sorted(firsts.values(), key=lambda entry: reading_order(entry.record))


def _finding(e: Entry, decision: Decision) -> str:
    claims = e.record.claims
    figures = ", against ".join(wording.reading(claim, counted=False) for claim in decision.figures(claims))
    finding = f"{decision.subject.rstrip(',')}, {decision.condition}: {decision.quantity} is {figures}"
    words = wording.markdown(wording.sentence("; ".join([finding, *e.caveats])))
    return f"- **{wording.sentence(decision.outcome(claims))}** {words} {_link(e.record)}\n"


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
