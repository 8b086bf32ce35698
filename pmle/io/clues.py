"""What the cells of a column show about its type. The clues of several files or parts add up."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from pmle.arrays import Array
from pmle.errors import PmleError
from pmle.io import amounts, cells, dates
from pmle.io.table import Table

_FIRST_VALUES = 1000  # enough of a stored column to show that it has decimals
_ABOVE_ONE = r"-?(?:[2-9]|1\d|1[.,]0*[1-9])"


class Cell(NamedTuple):
    place: str
    text: str

    def fault(self, problem: str) -> PmleError:
        return PmleError(f"{self.place}: '{self.text[:60]}' {problem}")


class Clue(NamedTuple):
    """A topic and a value, in one file.

    mark    a cell can only be read with this decimal mark
    doubt   a cell such as 1,234 has this mark, which may be decimal or may group thousands
    groups  a cell such as 1,234.5 shows that thousands are grouped
    unit    a cell has this unit; it is "" for a bare number other than 0
    size    a bare number is above 1, so it is no fraction
    word    a cell is neither a number nor a yes or no
    sign    a cell is censored
    order   "" for a date such as 01/02/2024; otherwise an order that it could be in
    not     an order that such a date cannot be in
    clock   short for 10:30, long for 45:30 and seconds for 1:02:10
    """

    source: str
    topic: str
    value: str = ""


@dataclass(frozen=True)
class Clues:
    kinds: Counter[str] = field(default_factory=Counter)  # number, limit, date, duration, levels
    first: dict[Clue, Cell] = field(default_factory=dict)
    levels: dict[str, frozenset[str]] = field(default_factory=dict)  # by file
    is_stored: bool = False  # some of the cells came as values, without a spelling

    def __add__(self, other: "Clues") -> "Clues":
        levels = self.levels | {
            source: own | self.levels.get(source, own) for source, own in other.levels.items()
        }
        later = {clue: cell for clue, cell in other.first.items() if clue not in self.first}
        stored = self.is_stored or other.is_stored
        return Clues(self.kinds + other.kinds, self.first | later, levels, stored)

    def on(self, topic: str, source: str | None = None) -> dict[str, Cell]:
        """The first cell with each value, in one file or in any."""
        found: dict[str, Cell] = {}
        for clue, cell in self.first.items():
            if clue.topic == topic and source in (None, clue.source):
                found.setdefault(clue.value, cell)
        return found


def level_clues(table: Table, name: str) -> Clues:
    levels = frozenset(cells.labels(table, name).categories.tolist())
    is_stored = cells.is_stored(table.frame[name]) or table.frame[name].dtype == object
    return Clues(levels={table.source: levels}, is_stored=is_stored)


def as_levels(table: Table) -> Clues:
    """For a column whose stored type says that its cells are names."""
    return Clues(Counter(levels=len(table.frame)))


def value_clues(table: Table, name: str) -> Clues:
    column = table.frame[name]
    if column.dtype.kind in "mM":
        return Clues(Counter({"date" if column.dtype.kind == "M" else "duration": column.count()}))
    reader = _ClueReader(table, name)
    if cells.is_stored(column):
        reader.read_values(column.to_numpy(float, na_value=np.nan))
        return reader.clues
    values, text = cells.split(table, name)
    reader.read_values(values)
    if len(text):
        reader.read_text(text)
    return reader.clues


class _ClueReader:
    def __init__(self, table: Table, name: str) -> None:
        self.table, self.name, self.clues = table, name, Clues()

    def note(self, topic: str, value: str, shown: pd.Series, where: Array | pd.Series) -> None:
        """Keeps the first of the cells that give this clue."""
        if where.any():
            place = np.argmax(where)
            cell = Cell(self.table.place(shown.index[place], self.name), str(shown.iloc[place]))
            self.clues.first[Clue(self.table.source, topic, value)] = cell

    def read_values(self, values: Array) -> None:
        table, kinds = self.table, self.clues.kinds
        kinds["number"] = int(len(values) - np.isnan(values).sum())
        if not kinds["number"]:
            return
        head = values[:_FIRST_VALUES]
        codes = cells.numeric_codes(tuple(table.missing))
        shown, is_value = pd.Series(head), ~np.isnan(head) & ~np.isin(head, [0, *codes])
        self.note("unit", "", shown, is_value)
        self.note("size", "above 1", shown, is_value & (np.abs(head) > 1))
        if table.delimiter:  # Arrow has read the digits
            self.note("mark", table.decimal or table.usual_mark or ".", shown, shown % 1 > 0)

    def read_text(self, text: pd.Series) -> None:
        counts = np.ones(len(text), int)
        if amounts.plain_numbers(text) is None:  # patterns are slow, so each spelling is read once
            counts, text = np.bincount(pd.factorize(text)[0]), text.drop_duplicates()
        is_number = self._read_amounts(text, counts)
        self._read_others(text[~is_number], counts[~is_number])

    def _read_amounts(self, text: pd.Series, counts: Array) -> Array:
        """Says which cells are amounts."""
        note, kinds, parts = self.note, self.clues.kinds, amounts.take_apart(text)
        point, comma = parts.are_numbers("."), parts.are_numbers(",")
        is_number = point | comma
        is_limit = is_number & (parts.signs != 0)
        kinds["number"] += int(counts[is_number & ~is_limit].sum())
        kinds["limit"] = int(counts[is_limit].sum())
        note("mark", ".", text, point & ~comma)
        note("mark", ",", text, comma & ~point)
        for mark in ".,":
            note("doubt", mark, text, point & comma & parts.digits.str.contains(mark, regex=False))
        note("groups", "", text, is_number & parts.digits.str.contains(r"[.,]\d+[.,]"))
        note("sign", "", text, is_limit)
        note("size", "above 1", text, is_number & (parts.units == "") & text.str.match(_ABOVE_ONE))
        for unit in parts.units[is_number].unique():
            has_unit = is_number & (parts.units == unit)
            note("unit", unit, text, has_unit if unit else has_unit & text.str.contains("[1-9]"))
        return is_number

    def _read_others(self, text: pd.Series, counts: Array) -> None:
        """Dates, durations and words."""
        note = self.note
        note("word", "", text, ~text.str.lower().isin(amounts.TRUTH))
        is_date = text.str.fullmatch(dates.DATE).to_numpy(bool)
        is_duration = text.str.fullmatch(dates.DURATION) & ~text.str.fullmatch(dates.NO_DURATION)
        self.clues.kinds.update(
            date=int(counts[is_date].sum()),
            duration=int(counts[is_duration].sum()),
            levels=int(counts[~is_date & ~is_duration].sum()),
        )
        if len(unordered := text[text.str.fullmatch(dates.IN_ANY_ORDER)]):
            days = {order: dates.dates(unordered, order) for order in dates.orders_of(unordered)}
            is_some_date = ~np.isnan(list(days.values())).all(0)
            note("order", "", unordered, is_some_date & (days["dmy"] != days["mdy"]))
            for order, own in days.items():
                note("order", order, unordered, ~np.isnan(own))
                note("not", order, unordered, np.isnan(own) & is_some_date)
        if is_duration.any():
            note("clock", "short", text, text.str.fullmatch(dates.SHORT_CLOCK))
            note("clock", "long", text, text.str.fullmatch(dates.PAST_A_DAY))
            note("clock", "seconds", text, text.str.fullmatch(dates.WITH_SECONDS))
