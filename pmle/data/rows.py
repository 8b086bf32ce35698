"""Observations as arrays, and sums over blocks of them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np

from pmle.arrays import Array
from pmle.parallel.threads import in_threads

# Floats that one block's work may touch: enough to hide Python's overhead, few enough for a cache.
BLOCK_FLOATS = 1 << 19
_LEAST_BLOCK = 256  # rows, so that a very wide job does not drown in that overhead

CLASS = "\0class"  # the key in `Rows.known` of each row's label, as its level's number or -1
CLUSTER = "\0cluster"  # and of its cluster, as a number that only stands for the name

Totals = tuple[Any, ...]  # of whatever can be added: numbers, arrays, lists and records


def add_up(parts: Iterable[Totals]) -> Totals:
    """Adds tuples item by item, in order. Lists therefore collect."""
    remaining = iter(parts)
    totals = next(remaining)
    for part in remaining:
        totals = tuple(total + item for total, item in zip(totals, part))
    return totals


class Blocks(Protocol):
    """Rows in memory, on disk or on a cluster. All that a solver may ask of them is a sum."""

    def sum(self, term: Callable[["Rows"], Totals], width: int = 4) -> Totals:
        """`width` is about how many floats `term` works with for each row."""

    def members(self, which: Array) -> "Blocks":
        """Some data sets of a batch. A single data set serves every member."""
        return self


@dataclass(frozen=True)
class Rows:
    """Rows run along the last axis. The first axis holds a batch of data sets, or has length 1."""

    y: Array  # (batch, columns, rows); the lower limit if censored, and NaN for an empty cell
    weights: Array  # (batch, rows)
    upper: Array | None = None  # (batch, rows); equal to y where a row is exact
    known: Mapping[str, Array] = field(default_factory=dict)  # (batch, rows): columns and offsets
    # By formula: (terms, rows) or, if the data sets have covariates of their own, (batch, ...).
    designs: Mapping[str, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.y.shape[-1]

    def _each(
        self, change: Callable[[Array], Array], of_design: Callable[[Array], Array] | None = None
    ) -> "Rows":
        return Rows(
            change(self.y),
            change(self.weights),
            None if self.upper is None else change(self.upper),
            {name: change(column) for name, column in self.known.items()},
            {name: (of_design or change)(x) for name, x in self.designs.items()},
        )

    def take(self, which: Array | slice) -> "Rows":
        if isinstance(which, slice):
            return self._each(lambda array: array[..., which])
        positions = np.flatnonzero(which) if which.dtype == bool else which

        def chosen(array: Array) -> Array:
            # `take` is the faster, but would first copy the whole of a slice.
            is_whole = array.flags.c_contiguous
            return array.take(positions, -1) if is_whole else array[..., positions].copy()

        return self._each(chosen)

    def where(self, chosen: Array) -> "Rows":
        """The chosen (batch, rows) of each data set, padded with rows that have no weight."""
        if len(chosen) == 1:
            return self.take(chosen[0])
        order = np.argsort(~chosen, 1, kind="stable")[:, : chosen.sum(1).max()]
        return self.reweighted(self.weights * chosen).gathered(order)

    def gathered(self, positions: Array) -> "Rows":
        """A data set for each line of `positions` (batch, rows)."""

        def gather(array: Array) -> Array:
            return np.take_along_axis(
                array, positions[:, None] if array.ndim == 3 else positions, -1
            )

        return self._each(gather, lambda x: gather(x if x.ndim == 3 else x[None]))

    def thinned(self, most: int) -> "Rows":
        """Evenly spaced rows, no more than `most`."""
        return self.take(slice(None, None, math.ceil(len(self) / most)))

    def members(self, which: Array | slice) -> "Rows":
        if len(self.y) == len(self.weights) == 1 and all(
            x.ndim == 2 for x in self.designs.values()
        ):
            return self

        def of_design(x: Array) -> Array:
            own = x if x.ndim == 2 else x[which]
            return own[0] if own.ndim == 3 and len(own) == 1 else own

        return self._each(lambda array: array[which] if len(array) > 1 else array, of_design)

    def arrays(self) -> list[Array]:
        upper = [] if self.upper is None else [self.upper]
        return [self.y, *upper, *self.known.values(), *self.designs.values()]

    def reweighted(self, weights: Array) -> Self:
        return replace(self, weights=weights)

    def unlabelled(self) -> Self:
        return replace(self, known={key: own for key, own in self.known.items() if key != CLASS})

    @property
    def exact(self) -> Array:
        return np.ones((1, len(self)), bool) if self.upper is None else self.y[:, 0] == self.upper

    @property
    def has_gaps(self) -> bool:
        return self.y.shape[1] > 1 and bool(np.isnan(self.y[0]).any())

    def slices(self, width: int) -> list[slice]:
        size = max(BLOCK_FLOATS // width, _LEAST_BLOCK)
        return [slice(start, start + size) for start in range(0, max(len(self), 1), size)]

    def sum(self, term: Callable[["Rows"], Totals], width: int = 4) -> Totals:
        slices = self.slices(width)
        if len(slices) == 1:
            return term(self)

        def block(which: slice) -> Totals:
            rows = self.take(which)
            return term(rows.reweighted(np.ascontiguousarray(rows.weights)))

        return add_up(in_threads(block, slices))


def linear(coefficients: Array, design: Array) -> Array:
    """The linear predictor: (batch, terms) -> (batch, rows)"""
    return coefficients @ design if design.ndim == 2 else (coefficients[:, None] @ design)[:, 0]


def summed(by_row: Array, design: Array) -> Array:
    """The sum over the rows of each term times `by_row`: (batch, rows) -> (batch, terms)"""
    return linear(by_row, design.mT)


def unweighted(y: Array) -> Rows:
    """`y` has shape (batch, columns, rows)."""
    return Rows(y, np.broadcast_to(1.0, (1, y.shape[-1])))


ANY_ROW = unweighted(np.zeros((1, 1, 1)))  # without covariates, all rows have one distribution


def concatenate(parts: Sequence[Rows]) -> Rows:
    def join(arrays: Iterable[Array]) -> Array:
        return np.concatenate(list(arrays), axis=-1)

    first, uppers = parts[0], [part.upper for part in parts if part.upper is not None]
    return Rows(
        join(part.y for part in parts),
        join(part.weights for part in parts),
        join(uppers) if uppers else None,
        {name: join(part.known[name] for part in parts) for name in first.known},
        {name: join(part.designs[name] for part in parts) for name in first.designs},
    )
