"""The levels of all of a model's categorical columns, side by side along one axis."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pmle.arrays import Array, batch_product
from pmle.data.rows import Rows

_INDICATORS = "\0indicators"  # their key in `Rows.known`


class Levels:
    def __init__(self, entries: Mapping[int, Array], count: int) -> None:
        """`entries` gives each column's probabilities as positions (components, its levels)."""
        self.by_column = entries
        self.entries = np.concatenate([np.empty((count, 0), int), *entries.values()], 1)
        self._lengths = np.array([own.shape[1] for own in entries.values()], int)
        self._firsts = np.cumsum(self._lengths) - self._lengths
        self.columns = np.repeat(np.array(list(entries), int), self._lengths)
        self.codes = np.arange(len(self)) - np.repeat(self._firsts, self._lengths)

    def __len__(self) -> int:
        return len(self.columns)

    def indicators(self, rows: Rows) -> Array:
        """(batch, levels, rows). An empty cell has none of its column's levels."""
        if _INDICATORS in rows.known:
            return rows.known[_INDICATORS]
        cells = rows.y.take(self.columns, 1)
        return np.equal(cells, self.codes[:, None].astype(float), out=cells)

    def with_indicators(self, rows: Rows, precision: type) -> Rows:
        """The same rows, for work that asks for their indicators again and again."""
        seen: Array = self.indicators(rows).astype(precision, copy=False)
        return replace(rows, known={**rows.known, _INDICATORS: seen})

    def counts(self, memberships: Array, rows: Rows) -> Array:
        """(batch, classes, rows) -> (batch, classes, levels)"""
        return batch_product(memberships, self.indicators(rows).mT).astype(float)

    def summed(self, by_level: Array, rows: Rows) -> Array:
        """(batch, classes, levels) -> (batch, classes, rows): over the levels that each row has."""
        blocks = [rows] if _INDICATORS in rows.known else map(rows.take, rows.slices(len(self) + 1))
        each = [
            batch_product(by_level.astype(seen.dtype), seen)
            for seen in map(self.indicators, blocks)
        ]
        return np.concatenate(each, -1) if len(each) > 1 else each[0]

    def totals(self, by_level: Array) -> Array:
        """For each level along the last axis, the sum over its column."""
        if not len(self):
            return by_level
        return np.add.reduceat(by_level, self._firsts, -1).repeat(self._lengths, -1)

    def shares(self, counts: Array) -> Array:
        return counts / self.totals(counts)

    def rivals(self, entry: int) -> Array:
        """The entries that sum to 1 with this one. There are none unless it is a level's."""
        is_own = self.entries == entry
        in_column = np.isin(self.columns, self.columns[is_own.any(0)])
        return self.entries[is_own.any(1)[:, None] & in_column & ~is_own]

    def all_but_commonest(self, p: Array) -> Array:
        """From (levels,): the positions of all the levels but each column's likeliest."""
        ends = zip(self._firsts, self._firsts + self._lengths)
        commonest = [first + p[first:stop].argmax() for first, stop in ends]
        return np.delete(np.arange(len(self)), np.array(commonest, int))
