"""Numbers and users' text as they are shown."""

import math
import re

from labkit.records.claims import Claim

# Text that already starts with the guard gets another, so that taking one off is always right.
_FORMULA = re.compile(r"'*\s*[-=+@]")


def number(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return str(int(value)) if value == int(value) and abs(value) < 1e15 else f"{value:.6g}"


def reading(claim: Claim) -> str:
    """`8.41 µs (8.32 to 8.55)`, with no more digits than the interval supports."""
    value, interval = value_and_interval(claim)
    return f"{value} ({interval})" if interval else value


def value_and_interval(claim: Claim) -> tuple[str, str]:
    """`8.41 µs` and `8.32 to 8.55`."""
    value, low, high = claim.measured, claim.low, claim.high
    if value is None or isinstance(value, str):
        return value or "–", ""
    if low is None or high is None or math.isclose(low, high, abs_tol=1e-12):
        exact = value == int(value) or abs(value) >= 1000
        return with_unit(f"{value:z,.0f}" if exact else f"{value:.4g}", claim.unit), ""
    digits, neutral = decimals(low, high), claim.neutral
    # An interval that clears "no effect" must not be rounded onto it.
    while not low <= neutral <= high and round(low, digits) <= neutral <= round(high, digits):
        if math.isclose(low, neutral, abs_tol=1e-12) or math.isclose(high, neutral, abs_tol=1e-12):
            break
        digits += 1
    shown = [f"{round(n, digits):z,.{max(digits, 0)}f}" for n in (value, low, high)]
    return with_unit(shown[0], claim.unit), f"{shown[1]} to {shown[2]}"


def decimals(low: float, high: float) -> int:
    """The decimal places that an interval supports; negative for tens and beyond."""
    return -math.floor(math.log10(abs(high - low) / 3))


def with_unit(figure: str, unit: str) -> str:
    if figure == "1" and re.fullmatch(r"[a-z]{3,}s", unit):
        unit = unit[:-1]
    return figure + (unit if unit in ("", "%", "×") else f" {unit}")


def quoted(claim: Claim) -> str:
    """The same for a sentence that stands alone: `8.41 µs (95% interval 8.32 to 8.55)`."""
    value, interval = value_and_interval(claim)
    return f"{value} (95% interval {interval})" if interval else value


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
    return f"'{text}" if _FORMULA.match(text) else text


def from_spreadsheet(text: str) -> str:
    return text.removeprefix("'") if _FORMULA.match(text) else text
