"""Tells when two spellings, such as 10:30 and 10:30:00, are the same level of a factor."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pandas as pd

from pmle.io.table import TEXT


def _same_moment(levels: pd.Series) -> pd.Series:
    """Without the zeros that a program adds to a time, and the midnight that it adds to a date."""
    levels = levels.str.replace(r"^(\d{4}-\d\d-\d\d)[ T]00:00(?::00)?$", r"\1", regex=True)
    levels = levels.str.replace(r"^(\d{4}-\d\d-\d\d)T(\d\d:)", r"\1 \2", regex=True)
    levels = levels.str.replace(r"(^|\d )(\d\d?:\d\d):00$", r"\1\2", regex=True)
    return levels.str.replace(r"^0(\d:\d\d(?::\d\d)?)$", r"\1", regex=True)


def _same_value(levels: pd.Series, decimals: bool) -> pd.Series:
    """As they come back from a program that took them for numbers or for truth values."""
    levels = _same_moment(levels).str.replace(r"^0+(\d+(?:[.,]\d+)?)$", r"\1", regex=True)
    if decimals:
        levels = levels.str.replace(r"^(-?\d+)[.,](\d*?)0*$", r"\1.\2", regex=True)
        levels = levels.str.replace(r"^(-?\d+)\.$", r"\1", regex=True)
    lower = levels.str.lower()
    return levels.mask(lower.isin(["true", "false"]), lower)


def _series(levels: Iterable[str]) -> pd.Series:
    return pd.Series(list(levels), dtype=TEXT)


def merged_spellings(by_file: Sequence[Collection[str]], some_stored: bool) -> dict[str, str]:
    """The level that each other spelling stands for.

    A file that has both 01 and 1 shows that they are different codes. 1.10 is only 1.1 if some
    file stores numbers, and so could not have kept the zero.
    """
    levels = _series(sorted(set().union(*by_file)))
    meanings = _same_moment(levels)
    if len(by_file) > 1:
        owns = (_same_moment(_series(own)).drop_duplicates() for own in by_file)
        if all(_same_value(own, some_stored).is_unique for own in owns):
            meanings = _same_value(levels, some_stored)
    alike = defaultdict(list)
    shared = meanings.duplicated(keep=False)
    for level, meaning in zip(levels[shared], meanings[shared]):
        alike[meaning].append(level)
    return {other: first for first, *others in alike.values() for other in others}


def as_known(factor: pd.Categorical, known: Sequence[str]) -> pd.Categorical:
    """By the known levels. Another spelling counts if it can mean just one of them."""
    index = pd.Index(known, dtype=TEXT)
    places = index.get_indexer(factor.categories)
    if (places < 0).any():
        meanings = _same_value(_series(known), True).drop_duplicates(keep=False)
        place_of = dict(zip(meanings, meanings.index))
        spelt = _same_value(_series(factor.categories), True)
        # Beside 1.1 itself, 1.10 is another code.
        taken = set(_same_moment(_series(factor.categories[places >= 0])))
        for i, moment in enumerate(_same_moment(_series(factor.categories))):
            place = place_of.get(spelt[i], -1)
            if places[i] < 0 and (moment in taken or place not in places):
                places[i] = place
    return pd.Categorical.from_codes(np.r_[places, -1][factor.codes], index)
