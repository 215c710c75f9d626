"""Numbers and users' text as they are shown."""

import math
import re
from collections.abc import Sequence

from labkit.records.claims import Claim

# Text that already starts with the guard gets another, so that taking one off is always right.
_FORMULA = re.compile(r"'*\s*[-=+@]")


def number(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return str(int(value)) if value == int(value) and abs(value) < 1e15 else f"{value:.6g}"


def reading(claim: Claim, counted: bool = True) -> str:
    """Gives `8.4 µs (expect 8.1 to 8.7; 9 runs on 3 cards)`, or `8.41 µs (one run)` with no range."""
    value, extent = value_and_extent(claim, counted)
    return f"{value} ({extent})" if extent else value


def value_and_extent(claim: Claim, counted: bool = True) -> tuple[str, str]:
    """Gives the two parts of `reading`. Unless `counted`, a range stands without the runs behind it."""
    figure = claim.quoted
    if isinstance(figure, str) or figure is None or not claim.clock:
        return this_run(claim)[0], ""
    if not (claim.seen and claim.expected):
        return _rounded(claim, figure, claim.low, claim.high)[0], runs(claim)
    value, ends = _rounded(claim, figure, *claim.expected)
    cards = "the same card" if claim.seen.range_cards == 1 else "the same cards"
    where = "" if claim.seen.covers_other_cards else f" on {cards}"
    parts = [f"expect {ends or 'the same'}{where}"]
    if counted or claim.follows:
        parts.append(runs(claim) if counted else "scaled")
    if not claim.expected[0] <= float(claim.measured or 0) <= claim.expected[1]:
        parts.append(f"but the stored run gave {this_run(claim)[0]}")
    return value, "; ".join(parts)


def this_run(claim: Claim) -> tuple[str, str]:
    """Words the run's own value and interval, as `8.41 µs` and `8.32 to 8.55`."""
    if claim.measured is None or isinstance(claim.measured, str):
        return claim.measured or "–", ""
    return _rounded(claim, claim.measured, claim.low, claim.high)


def runs(claim: Claim) -> str:
    """Says what is behind a figure, and behind its range where that is more."""
    seen = claim.seen
    if not seen or seen.range_runs in (0, seen.runs):
        text = _runs_on_cards(seen.runs, seen.cards) if seen else "one run"
    else:
        own = "one run" if seen.runs == 1 else f"{seen.runs} runs"
        text = f"{own}, and the spread of {_runs_on_cards(seen.range_runs, seen.range_cards)}"
    return f"scaled from {text}" if claim.follows else text


def _runs_on_cards(runs: int, cards: int) -> str:
    if runs == 1:
        return "one run"
    return f"{runs} runs on {cards} cards" if cards > 1 else f"{runs} runs on one card"


def _rounded(claim: Claim, value: float, low: float | None, high: float | None) -> tuple[str, str]:
    """Gives a figure and a range, with no more digits than that range supports."""
    if low is None or high is None or math.isclose(low, high, abs_tol=1e-12):
        exact = value == int(value) or abs(value) >= 1000
        return with_unit(f"{value:z,.0f}" if exact else f"{value:.4g}", claim.unit), ""
    digits = decimals(low, high)
    neutral = claim.neutral
    # A range that clears "no effect" must not be rounded onto it.
    while not low <= neutral <= high and round(low, digits) <= neutral <= round(high, digits):
        if math.isclose(low, neutral, abs_tol=1e-12) or math.isclose(high, neutral, abs_tol=1e-12):
            break
        digits += 1
    # A wide range must not round the figure itself away: it keeps two digits, unless it is next to nothing.
    two_digits = 1 - math.floor(math.log10(abs(value))) if abs(value) > (high - low) / 200 else digits
    ends = _with_decimals(low, digits), _with_decimals(high, digits)
    figure = with_unit(_with_decimals(value, max(digits, two_digits)), claim.unit)
    return figure, "" if ends[0] == ends[1] else " to ".join(ends)


def _with_decimals(number: float, digits: int) -> str:
    return f"{round(number, digits):z,.{max(digits, 0)}f}"


def decimals(low: float, high: float) -> int:
    """Counts the decimal places that an interval supports; negative for tens and beyond."""
    return -math.floor(math.log10(abs(high - low) / 3))


def counted_noun(count: int, noun: str) -> str:
    """Gives `1 lab` or `3 labs`."""
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def with_unit(figure: str, unit: str) -> str:
    if figure == "1" and re.fullmatch(r"[a-z]{3,}s", unit):
        unit = unit[:-1]
    return figure + (unit if unit in ("", "%", "×") else f" {unit}")


def amount(value: float | str, unit: str) -> str:
    return value if isinstance(value, str) else with_unit(number(value), unit)


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."


def documented(claim: Claim) -> str:
    if not claim.documented:
        return ""
    relation = "" if claim.documented.relation == "equal" else f"{claim.documented.relation} "
    return relation + number(claim.documented.value)


def documented_as(claim: Claim) -> str:
    """Words the documented value with its strength, as `75 (example)`."""
    return f"{documented(claim)} ({claim.documented.strength})" if claim.documented else ""


def documented_in_full(claim: Claim) -> str:
    """Words it with its unit and its tolerance too, as `at most 2× (guarantee, within 0.05×)`."""
    stated = claim.documented
    assert stated
    figure = documented(claim) if isinstance(stated.value, str) else with_unit(documented(claim), claim.unit)
    margin = f", within {amount(stated.tolerance, claim.unit)}" if stated.tolerance else ""
    return f"{figure} ({stated.strength}{margin})"


def terminal(text: str) -> str:
    """Escapes the characters that a terminal would obey."""
    return re.sub(
        r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda m: ascii(m[0])[1:-1], text
    )


def markdown(text: str) -> str:
    """Escapes text for one line of a Markdown table."""
    return re.sub(r"([\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", terminal(" ".join(text.split())))


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """Lays out a table whose first row is its header."""
    header, *body = rows
    rule = ["---"] * len(header)
    return "".join(f"| {' | '.join(map(markdown, row))} |\n" for row in (header, rule, *body))


def spreadsheet(text: str) -> str:
    """Guards text that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def from_spreadsheet(text: str) -> str:
    return text.removeprefix("'") if _FORMULA.match(text) else text
