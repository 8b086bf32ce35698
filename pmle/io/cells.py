"""Turns a column of cells, as people type them, into numbers or into the labels of a factor."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from functools import cache
from numbers import Real

import numpy as np
import pandas as pd

from pmle.arrays import Array
from pmle.io import amounts, dates
from pmle.io.amounts import EXPONENT, SPELLINGS
from pmle.io.table import EXACT_BELOW, TEXT, Table, cell_text, find_column
from pmle.result.schema import Reading


def looks_numeric(cell: str) -> bool:
    text = re.sub(r"(?<=\d)[\s'’](?=\d{3})", "", cell.strip()).replace("−", "-")
    return any(re.fullmatch(spelling, text) for spelling in SPELLINGS.values())


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that these cells show to be the decimal one, if they show just one."""
    shown = set()
    for cell in cells:
        marks = [m for m, spelling in SPELLINGS.items() if re.fullmatch(spelling, cell.strip())]
        if len(marks) == 1:
            shown.add(marks[0])
    return shown.pop() if len(shown) == 1 else None


def is_stored(column: pd.Series) -> bool:
    """Whether it holds values, which have no spelling."""
    return column.dtype.kind in "biufmM"


def _missing_words(table: Table) -> set[str]:
    return {"", *(word.strip().lower() for word in table.missing)}


def _trimmed(column: pd.Series, table: Table) -> pd.Series:
    """As text, with NaN for the missing cells."""
    if column.dtype == object:
        column = column.map(cell_text, na_action="ignore")
    text = column.astype(TEXT).str.strip()
    return text.mask(text.str.lower().isin(_missing_words(table)))


def split(table: Table, name: str) -> tuple[Array, pd.Series]:
    """The cells that are stored as numbers, NaN elsewhere, and the written ones by position."""
    column = table.frame[name].reset_index(drop=True)
    values = np.full(len(column), np.nan)
    if column.dtype == object:  # as in a workbook
        is_number = column.map(lambda cell: isinstance(cell, Real | Decimal)).to_numpy(bool)
        values[is_number] = column[is_number].to_numpy(float)
        column = column[~is_number]
    return values, _trimmed(column, table).dropna()


def numbers(table: Table, name: str, reading: Reading, answers: bool = False) -> Array:
    """The column as floats, NaN where it is missing. `answers` also reads yes and no."""
    column = table.frame[name]
    if column.dtype.kind in "mM":
        return dates.stored_days(column)
    if is_stored(column):
        values = column.to_numpy(dtype=float, na_value=np.nan)
    else:
        values, text = split(table, name)
        if len(text):
            values[text.index] = _parse(table, name, text, reading, answers)
    for code in numeric_codes(tuple(table.missing)):
        stored = np.float32(code) if column.dtype == np.float32 else code
        values = np.where(values == stored, np.nan, values)
    return values


@cache
def numeric_codes(missing: tuple[str, ...]) -> list[float]:
    return [float(word) for word in missing if re.fullmatch(rf"[-+]?\d+\.?\d*{EXPONENT}", word)]


def _parse(table: Table, name: str, text: pd.Series, reading: Reading, answers: bool) -> Array:
    mark = reading.decimal or "."
    if reading.kind == "number":
        if mark == "." and (plain := amounts.plain_numbers(text)) is not None:
            return plain
        values = amounts.take_apart(text, answers).values(mark)
    else:
        codes, distinct = pd.factorize(text)
        if reading.kind == "date":
            values = dates.dates(pd.Series(distinct), reading.date_order or "dmy")[codes]
        else:
            values = dates.durations(pd.Series(distinct))[codes]
    if np.isnan(values).any():
        place = np.argmax(np.isnan(values))
        cell = text.iloc[place][:60]
        if reading.kind == "number" and looks_numeric(cell):
            problem = (
                f"'{cell}' is not a number if the decimal mark is '{mark}'. Write all numbers "
                "one way, and name the mark in data.decimal."
            )
        elif reading.kind == "date" and re.fullmatch(dates.DATE, cell):
            problem = (
                f"'{cell}' is no date in the order of the others, or its century is unclear. "
                "Write it like 2024-01-31, or set data.date_order."
            )
        else:
            problem = (
                f"'{cell}' is not a {reading.kind}. Correct the cell or, if it stands for a "
                "missing value, list it under data.missing."
            )
        raise table.fault(text.index[place], name, problem)
    return values


def censoring_signs(table: Table, name: str) -> Array:
    """For each cell its code in `amounts.SIGNS`, or 0."""
    signs = np.zeros(len(table.frame))
    if not is_stored(table.frame[name]):
        text = split(table, name)[1]
        signs[text.index] = amounts.take_apart(text).signs
    return signs


def labels(table: Table, name: str, merged: dict[str, str] | None = None) -> pd.Categorical:
    """The column as a factor. Levels that are numbers sort as numbers."""
    column = table.frame[name]
    is_ordered = isinstance(column.dtype, pd.CategoricalDtype)
    if column.dtype.kind == "f" and (rounded := column.abs().between(EXACT_BELOW, 1e20)).any():
        problem = (
            "this code is too long for the floating-point number that holds it, so different "
            "codes may have become one. Store the column as text or as integers."
        )
        raise table.fault(int(np.argmax(rounded.fillna(False))), name, problem)
    missing, merged = _missing_words(table), merged or {}
    if column.dtype.kind in "iu" and not (merged or numeric_codes(tuple(table.missing))):
        codes, found = pd.factorize(column, sort=True)  # each has just one spelling
        spelt = pd.Index(list(map(str, found.tolist())), dtype=TEXT)
        return pd.Categorical.from_codes(codes, spelt, validate=False)
    if is_ordered:
        codes, found = column.array.codes, column.array.categories
        is_used = np.bincount(codes + np.intp(1), minlength=len(found) + 1)[1:] > 0
    else:
        codes, found = pd.factorize(column.array)
        is_used = np.ones(len(found), bool)
    written = (
        cell_text(cell).strip() if used else "" for cell, used in zip(found.tolist(), is_used)
    )
    levels = [None if text.lower() in missing else _level(text) for text in written]
    levels = [level and merged.get(level, level) for level in levels]
    distinct = list(dict.fromkeys(filter(None, levels)))
    names = distinct if is_ordered else in_order(distinct)
    if is_ordered and found.dtype == TEXT and names == found.tolist() and not column.array.ordered:
        return column.array  # it has been here before
    place_of = dict(zip(names, range(len(names))))
    places = np.array([*(place_of[level] if level else -1 for level in levels), -1])
    return pd.Categorical.from_codes(places[codes], pd.Index(names, dtype=TEXT), validate=False)


def _level(text: str) -> str:
    """é has two spellings, and a column of whole numbers gains .0 from one missing value."""
    if text.endswith(".0") and re.fullmatch(r"-?[0-9]+\.0", text):
        return text.removesuffix(".0")
    return unicodedata.normalize("NFC", text)


def identifiers(table: Table, name: str) -> pd.Series:
    """The column as it came. Written cells are text, unless integers would spell them all alike."""
    column = table.frame.iloc[:, find_column(name, list(table.frame.columns), table.source)]
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(column.cat.categories.dtype if column.notna().all() else object)
    if is_stored(column):
        return column
    is_written = bool(table.delimiter) or pd.api.types.infer_dtype(column) != "string"
    if column.dtype == object:
        column = column.map(cell_text, na_action="ignore")
    text = column.astype(TEXT)
    if not is_written:
        return text
    text = text.str.strip().replace("", np.nan)
    are_integers = text.dropna().str.fullmatch(r"0|-?[1-9][0-9]{0,17}").all()
    return text.astype("int64[pyarrow]").astype("Int64") if are_integers else text


def in_order(levels: Iterable[str]) -> list[str]:
    try:
        return sorted(sorted(levels), key=float)
    except ValueError:
        return sorted(levels)
