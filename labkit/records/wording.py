"""Numbers and users' text as they are shown."""

import math
import re

from labkit.records.claims import Claim, Seen

# Text that already starts with the guard gets another, so that taking one off is always right.
_FORMULA = re.compile(r"'*\s*[-=+@]")


def number(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return str(int(value)) if value == int(value) and abs(value) < 1e15 else f"{value:.6g}"


def reading(claim: Claim) -> str:
    """`8.4 µs (8.1 to 9.6 seen in 9 runs on 3 cards)`, or with few runs, that this is one run's interval."""
    value, extent = value_and_extent(claim)
    return f"{value} ({extent})" if extent else value


def value_and_extent(claim: Claim, counted: bool = True) -> tuple[str, str]:
    """The two parts of `reading`. Unless `counted`, a range stands without its runs."""
    if seen := claim.quotable_history:
        value, extent = _rounded(claim, seen.median, seen.low, seen.high)
        if not extent:
            return value, f"in each of {runs(seen)}" * counted
        return value, f"{extent} seen in {runs(seen)}" if counted else extent
    value, interval = this_run(claim)
    varies = claim.clock and claim.measured is not None
    return value, f"one run's 95% interval {interval}" if interval else "one run" * bool(varies)


def this_run(claim: Claim) -> tuple[str, str]:
    """`8.41 µs` and `8.32 to 8.55`."""
    if claim.measured is None or isinstance(claim.measured, str):
        return claim.measured or "–", ""
    return _rounded(claim, claim.measured, claim.low, claim.high)


def runs(seen: Seen) -> str:
    return f"{seen.runs} runs on {seen.cards} card{'s' * (seen.cards != 1)}"


def _rounded(claim: Claim, value: float, low: float | None, high: float | None) -> tuple[str, str]:
    """With no more digits than the range, or the claim's own interval, supports."""
    if low is None or high is None or math.isclose(low, high, abs_tol=1e-12):
        exact = value == int(value) or abs(value) >= 1000
        return with_unit(f"{value:z,.0f}" if exact else f"{value:.4g}", claim.unit), ""
    digits, neutral = decimals(low, high), claim.neutral
    if claim.seen:  # runs that agree by chance earn no more digits than one run has
        own = (claim.high or 0) - (claim.low or 0)
        digits = min(digits, decimals(0, own if own > 1e-12 else abs(value) / 100 or 1))
    # A range that clears "no effect" must not be rounded onto it.
    while not low <= neutral <= high and round(low, digits) <= neutral <= round(high, digits):
        if math.isclose(low, neutral, abs_tol=1e-12) or math.isclose(high, neutral, abs_tol=1e-12):
            break
        digits += 1
    shown = [f"{round(n, digits):z,.{max(digits, 0)}f}" for n in (value, low, high)]
    return with_unit(shown[0], claim.unit), f"{shown[1]} to {shown[2]}" * (shown[1] != shown[2])


def decimals(low: float, high: float) -> int:
    """The decimal places that an interval supports; negative for tens and beyond."""
    return -math.floor(math.log10(abs(high - low) / 3))


def with_unit(figure: str, unit: str) -> str:
    if figure == "1" and re.fullmatch(r"[a-z]{3,}s", unit):
        unit = unit[:-1]
    return figure + (unit if unit in ("", "%", "×") else f" {unit}")


def documented(claim: Claim) -> str:
    if not claim.documented:
        return ""
    relation = "" if claim.documented.relation == "equal" else f"{claim.documented.relation} "
    return relation + number(claim.documented.value)


def documented_as(claim: Claim) -> str:
    """`75 (example)`."""
    return f"{documented(claim)} ({claim.documented.strength})" if claim.documented else ""


def terminal(text: str) -> str:
    """Text that a terminal will show and not obey."""
    return re.sub(
        r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda m: ascii(m[0])[1:-1], text
    )


def markdown(text: str) -> str:
    """Text that stays text, on one line, inside a Markdown table."""
    return re.sub(r"([\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(text.split()))


def spreadsheet(text: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def from_spreadsheet(text: str) -> str:
    return text.removeprefix("'") if _FORMULA.match(text) else text
