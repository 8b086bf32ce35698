"""Tells when two spellings, such as 10:30 and 10:30:00, are the same level of a factor."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from pmle.io.table import TEXT


def _same_moment(level: str) -> str:
    """Without the zeros that a program adds to a time, and the midnight that it adds to a date."""
    if ":" not in level:
        return level
    level = re.sub(r"^(\d{4}-\d\d-\d\d)[ T]00:00(?::00)?$", r"\1", level)
    level = re.sub(r"^(\d{4}-\d\d-\d\d)T(\d\d:)", r"\1 \2", level)
    level = re.sub(r"(^|\d )(\d\d?:\d\d):00$", r"\1\2", level)
    return re.sub(r"^0(\d:\d\d(?::\d\d)?)$", r"\1", level)


def _same_value(level: str, decimals: bool = True) -> str:
    """As it comes back from a program that took it for a number or for a truth value."""
    level = re.sub(r"^0+(\d+(?:[.,]\d+)?)$", r"\1", _same_moment(level))
    if decimals:
        level = re.sub(r"^(-?\d+)[.,](\d*?)0*$", r"\1.\2", level)
        level = re.sub(r"^(-?\d+)\.$", r"\1", level)
    return level.lower() if level.lower() in ("true", "false") else level


def merged_spellings(by_file: Sequence[Collection[str]], some_stored: bool) -> dict[str, str]:
    """The level that each other spelling stands for.

    A file that has both 01 and 1 shows that they are different codes. 1.10 is only 1.1 if some
    file stores numbers, and so could not have kept the zero.
    """
    moments = (set(map(_same_moment, own)) for own in by_file)
    by_value = len(by_file) > 1 and all(
        len({_same_value(moment, some_stored) for moment in own}) == len(own) for own in moments
    )
    first_spellings: dict[str, str] = {}
    merged = {}
    for level in sorted(set().union(*by_file)):
        meaning = _same_value(level, some_stored) if by_value else _same_moment(level)
        if first_spellings.setdefault(meaning, level) != level:
            merged[level] = first_spellings[meaning]
    return merged


def as_known(factor: pd.Categorical, known: Sequence[str]) -> pd.Categorical:
    """By the known levels. Another spelling counts if it can mean just one of them."""
    levels, place_of = factor.categories.tolist(), {level: i for i, level in enumerate(known)}
    if levels == list(known):
        return factor
    places = [place_of.get(level, -1) for level in levels]
    if -1 in places:
        meanings = list(map(_same_value, known))
        counts = Counter(meanings)
        place_of = {meaning: i for i, meaning in enumerate(meanings) if counts[meaning] == 1}
        # Beside 1.1 itself, 1.10 is another code.
        taken = {_same_moment(level) for level, place in zip(levels, places) if place >= 0}
        for i, level in enumerate(levels):
            place = place_of.get(_same_value(level), -1)
            if places[i] < 0 and (_same_moment(level) in taken or place not in places):
                places[i] = place
    codes = np.array([*places, -1])[factor.codes]
    return pd.Categorical.from_codes(codes, pd.Index(known, dtype=TEXT))
