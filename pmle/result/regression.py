"""The tables that a regression adds to a summary: ratios, and tests of terms."""

import math
from collections.abc import Mapping

from pmle.result.document import Block, Text, by_group
from pmle.result.numbers import ABSENT, fixed, interval, p_value, to_precision
from pmle.result.schema import Estimate, Result, TermTest

_TESTS = {"likelihood_ratio": "likelihood ratio", "wald": "Wald"}
_WALD_NOTE = (
    "Wald tests use the same covariance as the standard errors, where a likelihood ratio would not "
    "be valid."
)


def ratios(fits: Mapping[str, Result], interval_heading: str) -> list[Block]:
    """A table for each kind of ratio."""
    kinds: dict[str, dict[str, list[list[str]]]] = {}
    for group, fit in fits.items():
        for label, own in fit.parameters.items():
            if own.ratio_name:
                rows = kinds.setdefault(own.ratio_name, {}).setdefault(group, [])
                rows.append([label, *_ratio_cells(own), p_value(own.p_value)])
    return [by_group(["", kind, interval_heading, "p"], rows) for kind, rows in kinds.items()]


def _ratio_cells(own: Estimate) -> list[str]:
    """Three digits, as papers give them, and more where those would hide the interval."""
    assert own.ratio
    low, high = own.ratio.lower, own.ratio.upper
    width = math.inf if low is None or high is None else high - low
    estimate, lower, upper = (
        to_precision([number], min(number / 10, width))[0] if number else ABSENT
        for number in (own.ratio.estimate, low, high)
    )
    return [estimate, interval(lower, upper)]


def terms(fits: Mapping[str, Result]) -> list[Block]:
    rows = {
        group: [[label, *_term_cells(own)] for label, own in fit.terms.items()]
        for group, fit in fits.items()
        if fit.terms
    }
    if not rows:
        return []
    notes = []
    if any(":" in label for fit in fits.values() for label in fit.terms):
        notes.append("A term is not tested while an interaction holds it.")
    if any(own.test == "wald" for fit in fits.values() for own in fit.terms.values()):
        notes.append(_WALD_NOTE)
    return [
        Text(["Dropping each term"], "heading"),
        by_group(["", "df", "statistic", "p", "test"], rows, [0, 4]),
        *([Text(notes)] if notes else []),
    ]


def _term_cells(own: TermTest) -> list[str]:
    residual = own.residual_df
    reference = f"F({own.df}, {round(residual, 1):,.10g})" if residual else "chi-square"
    test = "" if own.p_value is None else f"{_TESTS[own.test]}, {reference}"
    return [str(own.df), fixed(own.statistic), p_value(own.p_value), test]
