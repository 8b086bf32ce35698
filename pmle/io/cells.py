"""Turns a column of cells, as people type them, into numbers or into the labels of a factor."""

import re
from collections.abc import Iterable
from decimal import Decimal
from functools import cache
from numbers import Real

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pmle.arrays import Array
from pmle.io.table import TEXT, Table, cell_text

_EXPONENT = r"(?:[eE][-+]?\d+)?"
_WITH_POINT = rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:,\d{{2,3}})*,\d{{3}})(?:\.\d*)?|\.\d+){_EXPONENT}"
_WITH_COMMA = rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:\.\d{{3}})+)(?:,\d*)?|,\d+){_EXPONENT}"
_SPELLINGS = {".": _WITH_POINT, ",": _WITH_COMMA}
_GROUPING = r"(\d)[ \x{a0}\x{202f}'’](\d{3})"
_TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def looks_numeric(cell: str) -> bool:
    text = re.sub(r"(?<=\d)[\s'’](?=\d{3})", "", cell.strip()).replace("−", "-")
    return any(re.fullmatch(spelling, text) for spelling in _SPELLINGS.values())


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that these cells show to be the decimal one, if they show just one."""
    shown = set()
    for cell in cells:
        marks = [m for m, spelling in _SPELLINGS.items() if re.fullmatch(spelling, cell.strip())]
        if len(marks) == 1:
            shown.add(marks[0])
    return shown.pop() if len(shown) == 1 else None


def _is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf"


def _text(table: Table, name: str) -> pa.ChunkedArray:
    """Trimmed text, with nulls for the missing cells."""
    column = table.frame[name]
    if column.dtype == object:
        column = column.map(cell_text, na_action="ignore")
    text = pc.utf8_trim_whitespace(
        pa.chunked_array([pa.array(column.astype(TEXT), pa.large_string())])
    )
    missing = pa.array(["", *(word.strip().lower() for word in table.missing)], text.type)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), missing), None, text)


def numbers(table: Table, name: str, *, answers: bool = False) -> Array:
    """The column as floats, NaN where it is missing. `answers` also reads yes and no."""
    column = table.frame[name]
    if _is_numeric(column):
        values = column.to_numpy(dtype=float, na_value=np.nan)
    elif column.dtype == object:  # as in a workbook: cells that are numbers have no spelling
        is_number = column.map(lambda cell: isinstance(cell, Real | Decimal)).to_numpy(bool)
        values = np.empty(len(column))
        values[is_number] = column[is_number].to_numpy(float)
        values[~is_number] = _parse(table.with_frame(table.frame[~is_number]), name, answers)
    else:
        values = _parse(table, name, answers)
    for code in _numeric_codes(tuple(table.missing)):
        stored = np.float32(code) if column.dtype == np.float32 else code
        values = np.where(values == stored, np.nan, values)
    return values


@cache
def _numeric_codes(missing: tuple[str, ...]) -> list[float]:
    return [float(word) for word in missing if re.fullmatch(rf"[-+]?\d+\.?\d*{_EXPONENT}", word)]


def _parse(table: Table, name: str, answers: bool) -> Array:
    text = _text(table, name)
    if table.decimal == "." or not (table.decimal or table.dots_may_group):
        try:
            return pc.cast(text, pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            pass  # some cell needs a closer look
    cells = text
    for word, digit in _TRUTH.items() if answers else ():
        cells = pc.if_else(pc.equal(pc.utf8_lower(cells), word), digit, cells)
    cells = pc.replace_substring(cells, "−", "-")
    for _ in range(2):  # neighbouring groups share a digit, so one pass takes every other one
        cells = pc.replace_substring_regex(cells, _GROUPING, r"\1\2")
    fits = {
        mark: pc.fill_null(pc.match_substring_regex(cells, rf"^(?:{form}|[-+]?[iI]nf)$"), True)
        for mark, form in _SPELLINGS.items()
    }
    mark = _choose_mark(table, name, text, {mark: ok.to_numpy() for mark, ok in fits.items()})
    cells = pc.replace_substring(cells, "," if mark == "." else ".", "")
    return pc.cast(pc.replace_substring(cells, ",", "."), pa.float64()).to_numpy()


def _choose_mark(table: Table, name: str, text: pa.ChunkedArray, fits: dict[str, Array]) -> str:
    marks = [table.decimal] if table.decimal else list(fits)
    possible = [mark for mark in marks if fits[mark].all()]
    if not possible:
        likeliest = max(marks, key=lambda mark: fits[mark].sum())
        position = int(np.argmin(fits[likeliest]))
        cell = text[position].as_py()[:60]
        if looks_numeric(cell):
            problem = (
                f"'{cell}' is not a number if the decimal mark is '{likeliest}'. Write all numbers "
                "one way, and name the mark in data.decimal."
            )
        else:
            problem = (
                f"'{cell}' is not a number. Correct the cell, empty it, or list the text under "
                "data.missing."
            )
        raise table.fault(position, name, problem)
    if len(possible) > 1:
        position = pc.index(pc.match_substring_regex(text, "[.,]"), True).as_py()
        if position >= 0:
            raise table.fault(
                position,
                name,
                f"'{text[position].as_py()}' is ambiguous: its mark may be a decimal mark or may "
                "group thousands. Set data.decimal to ',' or '.', whichever is the decimal mark.",
            )
    return possible[0]


def is_text(table: Table, name: str) -> bool:
    """Whether a column holds words. One stray word among numbers is a fault, not a factor."""
    column = table.frame[name]
    if _is_numeric(column):
        return False
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    cells = _text(table, name).drop_null()[:1000].to_pylist()
    return 2 * sum(map(looks_numeric, cells)) < len(cells)


def labels(table: Table, name: str) -> pd.Categorical:
    """The column as a factor. Levels that are numbers sort as numbers."""
    column = table.frame[name]
    is_ordered = isinstance(column.dtype, pd.CategoricalDtype)
    codes, found = pd.factorize(column, sort=is_ordered)
    levels = pd.Series(
        _text(table.with_frame(pd.DataFrame({name: found.astype(object)})), name).to_pandas()
    )
    # é has two spellings, and a column of whole numbers gains .0 from one missing value.
    levels = levels.str.normalize("NFC").str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    distinct = list(levels.dropna().unique())
    names = pd.Index(distinct if is_ordered else in_order(distinct), dtype=TEXT)
    return pd.Categorical.from_codes(np.r_[names.get_indexer(levels), -1][codes], names)


def in_order(levels: Iterable[str]) -> list[str]:
    try:
        return sorted(sorted(levels), key=float)
    except ValueError:
        return sorted(levels)
