"""The levels of all of a model's categorical columns, side by side along one axis."""

from collections.abc import Mapping

import numpy as np

from pmle.arrays import Array
from pmle.data.rows import Rows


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
        return (rows.y[:, self.columns] == self.codes[:, None]).astype(float)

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
