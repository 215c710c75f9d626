"""Small deterministic automata for JSON's strings and numbers, and for free text. Each is made once."""

from collections.abc import Callable, Hashable, Iterable
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from labkit.decode.schema.terms import Number


class Step(NamedTuple):
    """A state. A byte of class k above 0 leads to state `targets[k - 1]`, and one of class 0 nowhere."""

    classes: bytes
    targets: tuple[int, ...]
    may_end: bool


#: It starts at its first state. An empty one matches nothing.
Lexeme = tuple[Step, ...]
_Moves = dict[int, Any]
_QUOTE, _BACKSLASH, _DIGITS, _HEX = ord('"'), ord("\\"), b"0123456789", b"0123456789abcdefABCDEF"


def _to(state: Any, *groups: Iterable[int]) -> _Moves:
    return {byte: state for group in groups for byte in group}


def _explored(start: Hashable, moves: Callable[[Any], _Moves], may_end: Callable[[Any], bool]) -> Lexeme:
    """The states that can be reached from `start` and can then reach an end."""
    found, waiting, sources = dict[Any, _Moves](), [start], dict[Any, list[Any]]()
    for state in waiting:
        found[state] = moves(state)
        for target in dict.fromkeys(found[state].values()):
            if target not in sources and target != start:
                waiting.append(target)
            sources.setdefault(target, []).append(state)
    alive, waiting = set[Any](), [state for state in found if may_end(state)]
    for state in waiting:
        if state not in alive:
            alive.add(state)
            waiting += sources.get(state, ())
    number = {state: n for n, state in enumerate(state for state in found if state in alive)}
    steps = []
    for state in number:
        classes, targets = bytearray(256), dict[int, int]()
        for byte, target in found[state].items():
            if target in alive:
                classes[byte] = targets.setdefault(number[target], len(targets) + 1)
        steps.append(Step(bytes(classes), tuple(targets), may_end(state)))
    return tuple(steps)


def _utf8(whole: str) -> dict[str, _Moves]:
    """Under `whole`, the bytes that begin a longer character. Overlong forms and surrogates are left out."""
    tail = range(0x80, 0xC0)
    leads = (
        _to("1 more", range(0xC2, 0xE0)) | _to("2 more", range(0xE1, 0xF0)) | _to("3 more", range(0xF1, 0xF4))
    )
    return {
        whole: leads | {0xE0: "E0", 0xED: "ED", 0xF0: "F0", 0xF4: "F4"},
        **{"1 more": _to(whole, tail), "2 more": _to("1 more", tail), "3 more": _to("2 more", tail)},
        **{"E0": _to("1 more", range(0xA0, 0xC0)), "ED": _to("1 more", range(0x80, 0xA0))},
        **{"F0": _to("2 more", range(0x90, 0xC0)), "F4": _to("2 more", range(0x80, 0x90))},
    }


# After the opening quote. An escaped surrogate must come in a pair, which is one character.
_STRING = _utf8("text") | {
    "escape": _to("text", b'"\\/bfnrt') | _to("4 hex", b"u"),
    "4 hex": _to("3 hex", _HEX) | _to("D", b"dD"),
    "D": _to("2 hex", b"01234567") | _to("high", b"89abAB"),
    **{"3 hex": _to("2 hex", _HEX), "2 hex": _to("1 hex", _HEX), "1 hex": _to("text", _HEX)},
    **{"high": _to("high 1", _HEX), "high 1": _to("pair", _HEX), "pair": _to("pair u", b"\\")},
    **{"pair u": _to("pair D", b"u"), "pair D": _to("low", b"dD"), "low": _to("2 hex", b"cdefCDEF")},
    "closed": {},
}
_STRING["text"] |= _to("text", range(0x20, 0x80)) | {_BACKSLASH: "escape", _QUOTE: "closed"}


@lru_cache(maxsize=2)
def string(may_close: bool = True) -> Lexeme:
    """Its first state is the one between two characters."""
    ending = "closed" if may_close else "text"
    lexeme = _explored("text", _STRING.__getitem__, ending.__eq__)
    return tuple(step._replace(may_end=step.may_end and may_close) for step in lexeme)


@lru_cache(maxsize=64)
def string_but(taken: frozenset[str]) -> Lexeme:
    """None of `taken`. An escape could spell one of them, so none comes while the text begins like one."""
    names = {name.encode(errors="backslashreplace") for name in taken}
    prefixes = {name[:n] for name in names for n in range(len(name) + 1)}

    def moves(at: tuple[str, bytes | None]) -> _Moves:
        state, text = at
        if text is None:
            return {byte: (target, None) for byte, target in _STRING[state].items()}
        longer = {byte: text + bytes([byte]) for byte in _STRING[state]}
        return {
            byte: (target, longer[byte] if longer[byte] in prefixes and byte != _QUOTE else None)
            for byte, target in _STRING[state].items()
            if byte != _BACKSLASH and not (byte == _QUOTE and text in names)
        }

    return _explored(("text", b"" if names else None), moves, lambda at: at[0] == "closed")


@lru_cache(maxsize=4)
def text_until(marker: bytes) -> Lexeme:
    """Any text, up to the end of the first `marker`, whose first byte does not recur in it."""
    states: dict[Any, _Moves] = {**_utf8("text")}
    states["text"] |= _to("text", range(0x80)) | {marker[0]: 1}
    states |= {n: states["text"] | {marker[n]: n + 1} for n in range(1, len(marker))} | {len(marker): {}}
    return _explored("text", states.__getitem__, lambda state: state == len(marker))


_FIRST_DIGIT = _to("zero", b"0") | _to("digits", _DIGITS[1:])
_INTEGER = {
    "start": _to("minus", b"-") | _FIRST_DIGIT,
    "minus": _FIRST_DIGIT,
    "zero": {},
    "digits": _to("digits", _DIGITS),
}
_FURTHER = _to("point", b".") | _to("e", b"eE")
_NUMBER = _INTEGER | {
    **{"zero": _FURTHER, "digits": _INTEGER["digits"] | _FURTHER, "point": _to("fraction", _DIGITS)},
    **{
        "fraction": _to("fraction", _DIGITS) | _to("e", b"eE"),
        "e": _to("sign", b"+-") | _to("power", _DIGITS),
    },
    **{"sign": _to("power", _DIGITS), "power": _to("power", _DIGITS)},
}


@lru_cache(maxsize=1024)
def numbers(term: Number) -> list[tuple[bytes, Lexeme]]:
    """Each sign with what may follow it. A bounded number has no exponent."""
    low, high = term.low, term.high
    if low is None and high is None:
        states = _INTEGER if term.whole else _NUMBER
        return [
            (
                b"",
                _explored("start", states.__getitem__, ("zero", "digits", "fraction", "power").__contains__),
            )
        ]
    signs, zero = [], Decimal(0)
    if high is None or high >= 0:
        signs.append((b"", _sizes(zero if low is None else max(low, zero), high, term.whole)))
    if low is None or low < 0:
        least = zero if high is None or high > 0 else high.copy_abs()
        signs.append((b"-", _sizes(least, None if low is None else low.copy_abs(), term.whole)))
    return signs


def _sizes(low: Decimal, high: Decimal | None, whole: bool) -> Lexeme:
    """Unsigned numbers in a range. A state is a part, its length, and how it compares with each bound."""
    (low_whole, low_fraction), (high_whole, high_fraction) = map(_digits, (low, high or Decimal(0)))
    longest = len(low_whole) if high is None else len(high_whole)

    def compared(so_far: int, digit: int, bound: bytes, at: int) -> int:
        theirs = bound[at] if at < len(bound) else _DIGITS[0]
        return so_far or (digit > theirs) - (digit < theirs)

    def at_point(count: int, to_low: int, to_high: int) -> tuple[int, int]:
        return (count - len(low_whole)) or to_low, -1 if high is None else (
            count - len(high_whole)
        ) or to_high

    def moves(state: tuple[str, int, int, int]) -> _Moves:
        part, count, to_low, to_high = state
        found: _Moves = {}
        for digit in _DIGITS if part != "zero" else ():
            if part == "whole" and count < longest:
                signs = compared(to_low, digit, low_whole, count), compared(to_high, digit, high_whole, count)
                found[digit] = "whole" if count or digit != _DIGITS[0] else "zero", count + 1, *signs
            elif part == "whole" and high is None:
                found[digit] = "whole", longest + 1, 0, 0
            elif part != "whole":
                signs = (
                    compared(to_low, digit, low_fraction, count),
                    compared(to_high, digit, high_fraction, count),
                )
                found[digit] = (
                    "fraction",
                    min(count + 1, max(len(low_fraction), len(high_fraction))) * (0 in signs),
                    *signs,
                )
        if part in ("whole", "zero") and count and not whole:
            found[ord(".")] = (
                "point",
                0,
                *(min(max(sign, -1), 1) for sign in at_point(count, to_low, to_high)),
            )
        return found

    def may_end(state: tuple[str, int, int, int]) -> bool:
        part, count, to_low, to_high = state
        if part == "point" or (part == "whole" and not count):
            return False
        if part != "fraction":
            (to_low, to_high), count = at_point(count, to_low, to_high), 0
        return to_high <= 0 and (to_low > 0 or (to_low == 0 and count >= len(low_fraction)))

    return _explored(("whole", 0, 0, 0), moves, may_end)


def _digits(size: Decimal) -> tuple[bytes, bytes]:
    before, _, after = f"{size.copy_abs():f}".encode().partition(b".")
    return before, after.rstrip(b"0")
