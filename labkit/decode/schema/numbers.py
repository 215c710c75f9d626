"""The spellings of the numbers in a range, as a lexeme.

A number is read as 0.DIGITS times ten to a power, where DIGITS starts at its first digit that is not zero.
Its digits are compared with each bound's as they come, so only that power is left to compare at the end.
"""

import json
import string
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from labkit.decode.schema.lexeme import Lexeme, explored

#: The powers of a number that an exponent may follow: from 0.001 to just under 10,000.
_LEAST_POWER, _MOST_POWER = -2, 4
_EXPONENT_DIGITS = 3
#: The decimals of a number that only an exponent can make valid. A model could add zeros for ever.
_MOST_DECIMALS, _MOST_DECIMALS_IF_WHOLE = 16, 6
_EXACT_POWER = 15  # a float holds every whole number below ten to this
_ANY_EXPONENT = 10**_EXPONENT_DIGITS - 1


class _Bound(NamedTuple):
    digits: str
    power: int

    @classmethod
    def of(cls, size: Decimal) -> "_Bound":
        return cls("".join(map(str, size.as_tuple().digits)).rstrip("0"), size.adjusted() + 1)


_LARGEST = _Bound.of(Decimal(repr(sys.float_info.max)))


class _Order(NamedTuple):
    """How a number's digits so far compare with a bound's."""

    sign: int = 0
    matched: int = 0  # of the bound's digits, while the sign is 0

    def after(self, digit: str, bound: _Bound | None) -> "_Order":
        if self.sign or not bound:
            return self
        theirs = bound.digits[self.matched : self.matched + 1] or "0"
        if digit != theirs:
            return _Order(1 if digit > theirs else -1)
        return _Order(0, min(self.matched + 1, len(bound.digits)))

    def reaches(self, bound: _Bound) -> bool:
        return self.sign > 0 or self.matched == len(bound.digits)


@dataclass(frozen=True)
class _Mantissa:
    part: str = "start"  # or "zero", "whole", "point" or "fraction"
    begun: bool = False  # a digit other than zero has come
    power: int = 0
    to_low: _Order = _Order()  # noqa: RUF009
    to_high: _Order = _Order()  # noqa: RUF009
    remainder: int = 0  # of its whole part, by the step
    decimals: int = 0  # counted only where their limit matters
    needed: int = 0  # the least exponent that makes it whole


#: A valid number that no further decimal can make invalid.
_ANY_DECIMALS = _Mantissa("any decimals")


class _Exponent(NamedTuple):
    """For each number of digits still to come, the range of their value. An empty range is (1, 0)."""

    ranges: tuple[tuple[int, int], ...]

    @classmethod
    def within(cls, ranges: list[tuple[int, int]]) -> "_Exponent":
        clipped = ((max(low, 0), min(high, 10**digits - 1)) for digits, (low, high) in enumerate(ranges))
        return cls(tuple((low, high) if low <= high else (1, 0) for low, high in clipped))

    @classmethod
    def between(cls, low: int, high: int) -> "_Exponent":
        return cls.within([(1, 0), *[(low, high)] * _EXPONENT_DIGITS])

    def after(self, digit: int) -> "_Exponent":
        shorter = enumerate(self.ranges[1:])
        return self.within(
            [(low - digit * 10**left, high - digit * 10**left) for left, (low, high) in shorter]
        )

    @property
    def possible(self) -> bool:
        return any(low <= high for low, high in self.ranges)


class _AfterE(NamedTuple):
    least: int
    most: int


_State = _Mantissa | _AfterE | _Exponent


class _Sizes:
    """The numbers from `low` to `high`, neither negative, without a sign. A `step` of 0 allows fractions."""

    def __init__(self, low: Decimal, high: Decimal | None, step: int) -> None:
        self._step = step
        self._only_zero = high == 0
        self._remainders: dict[tuple[int, ...], int] = {}
        self._low = _Bound.of(low) if low else None
        self._high = _Bound.of(high) if high else None
        powers = [_LEAST_POWER, _MOST_POWER, *(bound.power for bound in (self._low, self._high) if bound)]
        # Past these, all powers are alike.
        self._least_power = min(powers) - 1
        self._most_power = max(powers) + 1

    def moves(self, state: _State) -> Iterator[tuple[str, _State]]:
        """Yields each character that may follow with its state, in the order of their codes."""
        if isinstance(state, _Mantissa):
            yield from self._mantissa_moves(state)
            return
        if isinstance(state, _AfterE):
            negative = _Exponent.between(-state.most, -state.least)
            state = _Exponent.between(state.least, state.most)
            yield from (("+", state), ("-", negative))
        for digit in range(10):
            if (following := state.after(digit)).possible:
                yield str(digit), following

    def may_end(self, state: _State) -> bool:
        if isinstance(state, _Mantissa):
            return state == _ANY_DECIMALS or (state.part not in ("start", "point") and self._is_valid(state))
        return isinstance(state, _Exponent) and state.ranges[0] == (0, 0)

    def _mantissa_moves(self, at: _Mantissa) -> Iterator[tuple[str, _State]]:
        if at == _ANY_DECIMALS:
            yield from ((digit, at) for digit in string.digits)
            return
        if at.part in ("zero", "whole"):
            yield ".", replace(at, part="point")
        digits = "0" if self._only_zero else string.digits
        for digit in "" if at.part == "zero" else digits:
            add = self._with_decimal if at.part in ("point", "fraction") else self._with_digit
            if following := add(at, digit):
                yield digit, following
        if at.part not in ("start", "point") and (exponents := self._exponents(at)):
            yield from (("E", exponents), ("e", exponents))

    def _with_digit(self, at: _Mantissa, digit: str) -> _Mantissa | None:
        if at.part == "start" and digit == "0":
            return _Mantissa("zero")
        power = min(at.power + 1, self._most_power)
        if self._high and power > max(self._high.power, 1):
            return None
        remainder = self._first_alike((10 * at.remainder + int(digit)) % (self._step or 1))
        return self._simplest(_Mantissa("whole", True, power, *self._orders(at, digit), remainder))

    def _first_alike(self, remainder: int) -> int:
        """Remainders are alike if the same digits make them multiples. A step of 1,000 has four kinds."""
        if self._step <= 1:
            return 0
        scales = (10**digits for digits in range(len(str(self._step)) + 1))
        endings = tuple(min(-remainder * scale % self._step, scale) for scale in scales)
        return self._remainders.setdefault(endings, remainder)

    def _with_decimal(self, at: _Mantissa, digit: str) -> _Mantissa | None:
        if not at.begun and digit == "0":
            return replace(at, part="fraction", power=max(at.power - 1, self._least_power))
        to_low, to_high = self._orders(at, digit)
        following = replace(at, part="fraction", begun=True, to_low=to_low, to_high=to_high)
        makes_a_fraction = bool(self._step) and digit != "0"
        if at.power != 1 or not at.begun or (makes_a_fraction and self._step > 1):
            return None if makes_a_fraction else self._simplest(following)
        most = _MOST_DECIMALS_IF_WHOLE if self._step else _MOST_DECIMALS
        following = replace(following, decimals=min(at.decimals + 1, most + 1))
        if makes_a_fraction:
            following = replace(following, needed=following.decimals)
        if following.decimals > most and not self._may_stand_alone(following):
            return None
        return following

    def _simplest(self, at: _Mantissa) -> _Mantissa:
        """Forgets what can no longer matter, so that alike states are one."""
        may_have_exponent = _LEAST_POWER <= at.power <= _MOST_POWER
        if not self._high and (self._step > 1 or not may_have_exponent):
            at = replace(at, to_high=_Order(-1))
        above_low = not self._low or self._low.power < at.power
        below_high = not self._high or at.power < self._high.power
        if at.part == "fraction" and above_low and below_high and not (may_have_exponent or self._step):
            return _ANY_DECIMALS
        return at

    def _orders(self, at: _Mantissa, digit: str) -> tuple[_Order, _Order]:
        return at.to_low.after(digit, self._low), at.to_high.after(digit, self._high or _LARGEST)

    def _may_stand_alone(self, at: _Mantissa) -> bool:
        """Tells whether it is valid with no exponent, or still could be with more of the bound's digits."""
        return self._is_valid(at if at.to_low.sign else replace(at, to_low=_Order(1)))

    def _is_valid(self, at: _Mantissa) -> bool:
        least, most = self._scales(at)
        return least <= 0 <= most

    def _exponents(self, at: _Mantissa) -> _AfterE | None:
        is_scientific = at.begun and at.power == 1
        if not is_scientific and not (_LEAST_POWER <= at.power <= _MOST_POWER and self._is_valid(at)):
            return None
        least, most = self._scales(at)
        if at.begun and self._step > 1:  # a larger float might be rounded to no multiple
            most = min(most, _EXACT_POWER - at.power)
        elif at.begun and not self._high:  # a larger one would be read as infinity
            most = min(most, _LARGEST.power - at.power - (at.to_high.sign > 0))
        return _AfterE(least, most) if least <= most else None

    def _scales(self, at: _Mantissa) -> tuple[int, int]:
        """Gives the least and the largest exponent that make this mantissa valid."""
        least, most = -_ANY_EXPONENT, _ANY_EXPONENT
        if not at.begun:
            return (1, 0) if self._low else (least, most)
        if self._low:
            least = self._low.power - at.power + (not at.to_low.reaches(self._low))
        if self._high:
            most = self._high.power - at.power - (at.to_high.sign > 0)
        if self._step:
            tens = (n for n in range(_EXACT_POWER) if at.remainder * 10**n % self._step == 0)
            least = max(least, at.needed, next(tens, _ANY_EXPONENT + 1))
        return least, most


@lru_cache(maxsize=1024)
def numbers(low: Decimal | None, high: Decimal | None, step: int) -> Lexeme:
    """Builds the multiples of `step` from `low` to `high`, both included. A step of 0 allows any fraction."""
    zero = Decimal(0)
    signs: dict[str, _Sizes] = {}
    if high is None or high >= 0:
        signs[""] = _Sizes(zero if low is None else max(low, zero), high, step)
    if low is None or low <= 0:
        least = zero if high is None or high > 0 else high.copy_abs()
        signs["-"] = _Sizes(least, None if low is None else low.copy_abs(), step)
    if low is None and high is None:
        signs["-"] = signs[""]

    def moves(at: tuple[_Sizes, _State] | None) -> Iterator[tuple[int, int, tuple[_Sizes, _State]]]:
        if at is None and "-" in signs:
            yield ord("-"), ord("-") + 1, (signs["-"], _Mantissa())
        if at is None and "" not in signs:
            return
        sizes, state = at or (signs[""], _Mantissa())
        for character, following in sizes.moves(state):
            yield ord(character), ord(character) + 1, (sizes, following)

    return explored(None, moves, lambda at: at is not None and at[0].may_end(at[1]))


def spellings(number: int | float) -> list[str]:
    """Lists the usual ways to write one number, the shortest first: 5, 5.0, 5e0, 5.0E+00 and so on."""
    exact = Decimal(repr(number))
    sign = "-" if exact < 0 else ""
    bound = _Bound.of(exact.copy_abs()) if number else _Bound("0", 1)
    whole, _, fraction = f"{exact.copy_abs():f}".partition(".")
    texts = _with_zeros(whole, fraction.rstrip("0"))
    power = bound.power - 1
    marks = ["-"] if power < 0 else ["", "+"]
    exponents = [f"{e}{mark}{abs(power):0{width}}" for e in "eE" for mark in marks for width in (1, 2)]
    texts += [
        text + exponent for text in _with_zeros(bound.digits[0], bound.digits[1:]) for exponent in exponents
    ]
    return [sign + text for text in dict.fromkeys(texts) if json.loads(sign + text) == number]


def _with_zeros(whole: str, fraction: str) -> list[str]:
    return [f"{whole}.{fraction}{zeros}".removesuffix(".") for zeros in ("", "0", "00")]
