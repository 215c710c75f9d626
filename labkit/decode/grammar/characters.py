"""Bytes as characters: UTF-8, and a string's escapes. kernels/characters.cuh does the same on the card.

A token may stop within a character. What has come so far then leaves a range of characters open.
"""

from enum import IntEnum
from typing import NamedTuple

Escapes = dict[str, str | int]
_SHARED: Escapes = {'"': '"', "\\": "\\", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "u": 16}
#: What the letter after a backslash stands for: a character, or so many bits in hexadecimal.
JSON_ESCAPES: Escapes = {**_SHARED, "/": "/"}
PYTHON_ESCAPES: Escapes = {**_SHARED, "'": "'", "a": "\a", "v": "\v", "x": 8, "U": 32}
_HIGH, _LOW, _PAST_ALL = 0xD800, 0xDC00, 0x110000
_DIGITS = {ord(digit): int(digit, 16) for digit in "0123456789abcdefABCDEF"}


class Awaits(IntEnum):
    NOTHING = 0
    CONTINUATION = 1  # of UTF-8
    LETTER = 2  # after a backslash
    HEX = 3
    # The first four characters of a surrogate pair's second half.
    PAIR_BACKSLASH = 4
    PAIR_U = 5
    PAIR_D = 6
    PAIR_DIGIT = 7


class Character(NamedTuple):
    """It is `code` with its lowest `bits` still unknown."""

    awaits: Awaits = Awaits.NOTHING
    code: int = 0
    bits: int = 0

    def ranges(self) -> list[tuple[int, int]]:
        """Gives the first and the last of each range of characters that it may still become."""
        last = min(self.code + 2**self.bits, _PAST_ALL) - 1
        if self.awaits == Awaits.CONTINUATION:
            return [(self.code or _least_in_utf8(self.bits), last)]
        if self.code < _LOW and last >= _HIGH:
            first_half = max(self.code, _HIGH)
            last_half = min(last, _LOW - 1)
            return [(self.code, last), (_paired(first_half), _paired(last_half) + 1023)]
        return [(self.code, last)]


BETWEEN = Character()
ESCAPE = Character(Awaits.LETTER, 0, 21)


def begun_by(lead: int) -> Character | None:
    """Starts a character of two to four bytes."""
    if not 0xC2 <= lead <= 0xF4:
        return None
    following = sum(lead >= first for first in (0xC0, 0xE0, 0xF0))
    return Character(Awaits.CONTINUATION, (lead & (0x3F >> following)) << 6 * following, 6 * following)


def continued(character: Character, byte: int, escapes: dict[str, str | int]) -> Character | None:
    """Adds a byte, or gives None for a wrong one. The character is whole once it awaits nothing."""
    awaits, code, bits = character
    digit = _DIGITS.get(byte)
    match awaits:
        case Awaits.CONTINUATION if byte >> 6 == 2:
            longer = code | (byte & 0x3F) << bits - 6
            is_overlong = not code and longer < _least_in_utf8(bits)
            return (
                None if is_overlong else Character(awaits if bits > 6 else Awaits.NOTHING, longer, bits - 6)
            )
        case Awaits.LETTER if chr(byte) in escapes:
            meaning = escapes[chr(byte)]
            return (
                Character(Awaits.HEX, 0, meaning)
                if isinstance(meaning, int)
                else Character(code=ord(meaning))
            )
        case Awaits.HEX if digit is not None:
            code |= digit << bits - 4
            if code >= _PAST_ALL:
                return None
            if bits == 4 and _HIGH <= code < _LOW:
                return Character(Awaits.PAIR_BACKSLASH, _paired(code), 10)
            return Character(awaits if bits > 4 else Awaits.NOTHING, code, bits - 4)
        case Awaits.PAIR_BACKSLASH if byte == ord("\\"):
            return Character(Awaits.PAIR_U, code, bits)
        case Awaits.PAIR_U if byte == ord("u"):
            return Character(Awaits.PAIR_D, code, bits)
        case Awaits.PAIR_D if digit == 0xD:
            return Character(Awaits.PAIR_DIGIT, code, bits)
        case Awaits.PAIR_DIGIT if digit is not None and digit >= 0xC:
            return Character(Awaits.HEX, code | (digit - 0xC) << 8, 8)
    return None


def _least_in_utf8(bits: int) -> int:
    """Only the leads E0 and F0 carry no bit, and so could begin a form that is longer than it need be."""
    return 0x800 if bits == 12 else 0x10000


def _paired(high: int) -> int:
    return 0x10000 + (high - _HIGH << 10)
