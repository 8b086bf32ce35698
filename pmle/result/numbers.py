"""Numbers for people: the standard error sets the digits."""

import math
from collections.abc import Sequence

ABSENT = "-"


def brief(number: float | None, digits: int = 3) -> str:
    if number is None:
        return ABSENT
    return f"{number:,.0f}" if 10**digits <= abs(number) < 1e12 else f"{number:.{digits}g}"


def fixed(number: float | None, decimals: int = 2) -> str:
    if number is None:
        return ABSENT
    return f"{number:z.{decimals}f}" if abs(number) < 1e12 else f"{number:.10g}"


def to_precision(numbers: Sequence[float | None], error: float | None) -> list[str]:
    """Each number down to the second significant digit of `error`."""
    if not error:
        return [brief(number, 6) for number in numbers]
    last = math.floor(math.log10(error)) - 1

    def shown(number: float | None) -> str:
        if number is None:
            return ABSENT
        size = math.floor(math.log10(abs(number))) if number else last
        if (-7 <= last <= 4 and size < 12) and (size >= last or abs(number) < 1e-300 or number < 0):
            return f"{number:z.{max(-last, 0)}f}"
        return f"{number:.{min(max(size - last, 1), 15)}e}"

    return [shown(number) for number in numbers]
