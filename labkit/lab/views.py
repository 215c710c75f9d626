"""The HTML that notebooks show. Every text in it is escaped."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

import pandas as pd

from labkit.measure.contracts.subject import CONTRACTS
from labkit.records import effect, wording
from labkit.records.claims import Claim, verdict
from labkit.records.quotation import quotation
from labkit.records.record import Record

CONTROLS_BELOW = "<p>Under the last cell of code, controls redraw this answer for other cards or values.</p>"
_RULED = 'style="border-left: 3px solid #0072B2; padding-left: 0.8em"'


@dataclass(frozen=True)
class Answer:
    record: Record
    provenance: str
    caveats: Sequence[str]
    figure: str = ""  # as HTML


def banner(text: str) -> str:
    return f"<b>{escape(text)}</b>"


def waiting(provenance: str, notice: str) -> str:
    """Holds the answer's place until the last cell has run."""
    lines = [banner(provenance), escape(notice), "The answer appears here once the last cell has run."]
    return "<br>".join(line for line in lines if line)


def checked(provenance: str, outcome: str) -> str:
    return f"{banner(provenance)}<br>{escape(outcome)}"


def table(rows: pd.DataFrame, caption: str) -> str:
    with pd.option_context("display.max_colwidth", None):
        body = rows.to_html(index=False, border=0, na_rep="–", justify="left", float_format="{:.4g}".format)
    # JupyterLab would set every cell flush right, where sentences are hard to read.
    body = re.sub("<(t[dh])>", r'<\1 style="text-align: left">', body)
    return f"{body}<small>{escape(caption)}</small>"


def claim(row: Claim, live: bool) -> str:
    """Lays out one claim: its statement and figure, and a line of small print."""
    about = []
    if row.withheld:
        about.append(str(row.withheld))
    elif row.documented:
        about.append(f"{verdict(row)}: documented as {wording.documented_as(row)}")
    if note := effect.note(row):
        about.append(note)
    own, interval = wording.this_run(row)
    if interval:
        about.append(f"this run: {own}, with a 95% interval of {interval}")
    if row.prior:
        about.append(f"others found {wording.number(row.prior.value)}")
    if not live:
        about.append("replayed")
    value, extent = wording.value_and_extent(row)
    figure = f"<b>{escape(value)}</b>"
    if extent:
        figure += f" ({escape(extent)})"
    small = " · ".join([f"<code>{row.id}</code>", *map(escape, about)])
    return f"<div {_RULED}>{escape(row.statement)}: {figure}<br><small>{small}</small></div>"


def answer(given: Answer) -> str:
    record = given.record
    headline = escape(f"{record.headline.statement}: {wording.reading(record.headline)}")
    items = "".join(f"<li>{escape(d.sentence(record.claims))}</li>" for d in record.decisions)
    decisions = f"<p><b>The decision</b></p><ul>{items}</ul>" if items else ""
    quote = (
        f"<p><b>For a design doc</b></p><blockquote>{escape(quotation(record, given.caveats))}</blockquote>"
    )
    return f"<h3>{headline}</h3><p>{banner(given.provenance)}</p>{decisions}{quote}"


def in_full(given: Answer) -> str:
    return answer(given) + given.figure + all_claims(given.record.claims, given.provenance)


def side_by_side(answers: Mapping[str, Answer]) -> str:
    """Lays out each card's answer in a column, and then each claim with a column for each card."""
    columns = "".join(
        f'<div style="flex: 1 1 22em">{answer(each)}{each.figure}</div>' for each in answers.values()
    )
    rows: dict[tuple[str, str], dict[str, str]] = {}  # a statement may name what differs between cards
    for card, each in answers.items():
        for row in each.record.claims:
            figure = wording.reading(row, counted=False) if row.measured is not None else verdict(row)
            rows.setdefault((row.id, row.statement), {"claim": row.statement})[card] = figure
    claims = table(pd.DataFrame(rows.values()), "A range is where the next run should fall.")
    return f'<div style="display: flex; flex-wrap: wrap; gap: 2em">{columns}</div>{claims}'


def all_claims(claims: Sequence[Claim], provenance: str) -> str:
    """Lays out every claim as a folded table, with few columns so that the statements have room."""
    rows = pd.DataFrame(
        {
            "claim": f"{claim.id}: {claim.statement}",
            "measured": wording.reading(claim),
            "documented": wording.documented_as(claim),
            "published": wording.number(claim.prior.value) if claim.prior else "",
            "verdict": "; ".join(filter(None, (verdict(claim), effect.note(claim)))),
        }
        for claim in claims
    )
    return folded(f"All {len(claims)} claims", table(rows.loc[:, (rows != "").any()], provenance))


def contracts(checks: pd.DataFrame, provenance: str) -> str:
    """Lays out a line that unfolds to a row for each contract and outcome, with its kernels."""
    everyone = checks["kernel"].nunique()
    broken = (checks["outcome"] == "broken").any()

    def listed(kernels: pd.Series) -> str:
        return f"all {everyone}" if len(kernels) == everyone > 1 else "; ".join(kernels)

    groups = checks.groupby(["contract", "outcome", "detail"], sort=False)
    rows = groups.agg(checks=("checks", "sum"), kernels=("kernel", listed)).reset_index()
    held = rows.loc[rows["outcome"] == "holds", "checks"].sum()
    rows["checks"] = rows["checks"].astype(str).where(rows["outcome"] != "waived", "")
    rows = rows.sort_values("contract", key=lambda column: column.map(CONTRACTS.index), kind="stable")
    shown = table(rows[["contract", "outcome", "checks", "kernels", "detail"]], provenance)
    return shown if broken else folded(f"The contracts hold: {held:,} checks of {everyone} subject(s)", shown)


def folded(summary: str, html: str) -> str:
    return f"<details><summary>{escape(summary)}</summary>{html}</details>"
