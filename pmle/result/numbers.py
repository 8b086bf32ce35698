"""Numbers for people: the standard error sets the digits."""

import math
from collections.abc import Sequence

ABSENT = "-"
_MOST_DIGITS = 12  # before the point; a longer number gets an exponent
_PLAIN_PLACES = range(-7, 5)  # so does one whose last digit stands for any other power of ten
_SMALLEST_PLAIN = -4  # the power of ten from which a number far below its error needs no exponent
_DOUBLE_DIGITS = 15
_LEAST_DOUBLE = 1e-300  # below this, a positive number stands for 0


def brief(number: float | None, digits: int = 3) -> str:
    if number is None:
        return ABSENT
    is_whole = 10**digits <= abs(number) < 10**_MOST_DIGITS
    return f"{number:,.0f}" if is_whole else f"{number:.{digits}g}"


def fixed(number: float | None, decimals: int = 2) -> str:
    if number is None:
        return ABSENT
    return f"{number:z.{decimals}f}" if abs(number) < 10**_MOST_DIGITS else f"{number:.10g}"


def count(number: float, noun: str) -> str:
    return f"{number:,.10g} {noun}{'' if number == 1 else 's'}"


def p_value(p: float | None) -> str:
    """As journals ask: to three decimals at most, with a bound for anything smaller."""
    if p is None:
        return ABSENT
    return "<0.001" if p < 0.001 else fixed(p, 3 if p < 0.1 else 2)


def interval(lower: str, upper: str) -> str:
    if lower == upper == ABSENT:
        return ABSENT
    return " to ".join("open" if end == ABSENT else end for end in (lower, upper))


def interval_heading(level: float) -> str:
    return f"{100 * level:g}% interval"


def percent(share: float) -> str:
    """Whole percents, which round to neither 0 nor 100 unless they are."""
    if 0 < share < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def spread_of(error: float | None, lower: float | None, upper: float | None) -> float | None:
    """The error or, without one, a quarter of the interval, which at 95% is about the same."""
    return error or (None if lower is None or upper is None else (upper - lower) / 4)


def to_precision(numbers: Sequence[float | None], error: float | None) -> list[str]:
    """Each number down to the second significant digit of `error`."""
    if not error:
        return [brief(number, 6) for number in numbers]
    last = math.floor(math.log10(error)) - 1

    def shown(number: float | None) -> str:
        if number is None:
            return ABSENT
        size = math.floor(math.log10(abs(number))) if number else last
        rounds_to_zero = size < last and number >= _LEAST_DOUBLE  # a small positive limit is not 0
        if last in _PLAIN_PLACES and size < _MOST_DIGITS and not rounds_to_zero:
            return f"{number:z.{max(-last, 0)}f}"
        if rounds_to_zero and last in _PLAIN_PLACES and size >= _SMALLEST_PLAIN:
            return brief(number, 2)
        decimals = min(max(size - last, 1), _DOUBLE_DIGITS)
        return f"{number:.{decimals}e}"

    return [shown(number) for number in numbers]
