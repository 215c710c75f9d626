"""Numbers and users' text as they are shown."""

import math
import re

from labkit.records.claims import Claim


def number(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return str(int(value)) if value == int(value) and abs(value) < 1e15 else f"{value:.6g}"


def reading(claim: Claim) -> str:
    """`8.41 µs (8.32 to 8.55)`, with no more digits than the interval supports."""
    if claim.measured is None or isinstance(claim.measured, str):
        return claim.measured or "–"
    unit = claim.unit if claim.unit in ("", "%", "×") else f" {claim.unit}"
    if claim.low is None or claim.high is None or claim.low == claim.high:
        exact = claim.measured == int(claim.measured) or abs(claim.measured) >= 1000
        return f"{claim.measured:,.0f}{unit}" if exact else f"{claim.measured:.4g}{unit}"
    width = max(claim.high - claim.low, abs(claim.measured) / 1000)
    digits = max(0, -math.floor(math.log10(width / 3)))
    value, low, high = (f"{n:z,.{digits}f}" for n in (claim.measured, claim.low, claim.high))
    return f"{value}{unit} ({low} to {high})"


def quoted(claim: Claim) -> str:
    """The same for a sentence that stands alone: `8.41 µs (95% interval 8.32 to 8.55)`."""
    return re.sub(r" \(([-\d.,]+ to [-\d.,]+)\)$", r" (95% interval \1)", reading(claim))


def documented(claim: Claim) -> str:
    if not claim.documented:
        return ""
    relation = "" if claim.documented.relation == "equal" else f"{claim.documented.relation} "
    return relation + number(claim.documented.value)


def documented_as(claim: Claim) -> str:
    """`75 (example)`."""
    return f"{documented(claim)} ({claim.documented.strength})" if claim.documented else ""


def markdown(text: str) -> str:
    """Text that stays text, on one line, inside a Markdown table."""
    return re.sub(r"([\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(text.split()))


def spreadsheet(text: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
