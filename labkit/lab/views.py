"""The HTML that notebooks show. Every text in it is escaped."""

import re
from collections.abc import Sequence
from html import escape

import pandas as pd

from labkit.records import wording
from labkit.records.claims import Claim, verdict
from labkit.records.decisions import quotation
from labkit.records.record import Record


def banner(text: str) -> str:
    return f"<b>{escape(text)}</b>"


def table(rows: pd.DataFrame, caption: str) -> str:
    with pd.option_context("display.max_colwidth", None):
        body = rows.to_html(index=False, border=0, na_rep="–", justify="left", float_format="{:.4g}".format)
    # JupyterLab would set every cell flush right, where sentences are hard to read.
    body = re.sub("<(t[dh])>", r'<\1 style="text-align: left">', body)
    return f"{body}<small>{escape(caption)}</small>"


def headline(record: Record) -> str:
    return f"<h3>{escape(f'{record.headline.statement}: {wording.reading(record.headline)}')}</h3>"


def claim_rows(claims: Sequence[Claim]) -> pd.DataFrame:
    """Few columns, so that the statements have room."""
    rows = pd.DataFrame(
        {
            "claim": f"{claim.id}: {claim.statement}",
            "measured": wording.reading(claim),
            "documented": wording.documented_as(claim),
            "published": wording.number(claim.prior.value) if claim.prior else "",
            "verdict": "; ".join(filter(None, (verdict(claim), claim.note))),
        }
        for claim in claims
    )
    return rows.loc[:, (rows != "").any()]


def conclusion(record: Record, caveats: Sequence[str]) -> str:
    items = "".join(f"<li>{escape(d.sentence(record.claims))}</li>" for d in record.decisions)
    quote = f"<p>For a design doc:</p><blockquote>{escape(quotation(record, caveats))}</blockquote>"
    return (f"<h3>The decision</h3><ul>{items}</ul>" if items else "") + quote
