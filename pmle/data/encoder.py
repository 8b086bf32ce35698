"""Clean tables -> `Rows`, the same way for the fitted data and for new data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

from pmle.arrays import Array
from pmle.config import formula
from pmle.data import design
from pmle.data.design import Design
from pmle.data.roles import Roles
from pmle.data.rows import CLASS, CLUSTER, Rows, Totals
from pmle.data.whitening import triangle, whiten
from pmle.errors import PmleError
from pmle.io.amounts import SIGNS
from pmle.io.cells import labels
from pmle.io.table import Table

_LEARNING_ROWS = 5_000  # for a design's whitening, which need only be roughly right
_MAX_REPEATED = 2_000_000  # rows that weights are written out to, which bounds the memory
_ROUNDING = 1e-9  # how far above a whole number a scaled share may come out, relatively

type Expanded = dict[str, list[Array]]  # by formula: its raw terms on one table


@dataclass(frozen=True)
class Encoder:
    roles: Roles
    designs: Mapping[str, Design]  # by formula, offsets included
    levels: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of categorical columns
    weight_scale: float = 1.0  # makes shares like counts

    def rows(self, table: Table, expanded: Expanded | None = None) -> Rows:
        """Columns that the table lacks, as new rows may, count as unobserved and unweighted."""
        frame, roles, expanded = table.frame, self.roles, expanded or {}
        count = len(frame)

        def column(name: str | None, default: float) -> Array:
            present = name is not None and name in frame
            return frame[name].to_numpy()[None] if present else np.broadcast_to(default, (1, count))

        observed = [
            self._codes(table, name)
            if name in self.levels and name in frame
            else column(name, np.nan)
            for name in roles.observed
        ]
        upper = None
        if roles.interval:
            upper = np.where(np.isnan(observed[1]), np.inf, observed[1])
            observed = [np.where(np.isnan(observed[0]), -np.inf, observed[0])]
        elif roles.signs:
            limit, signs = observed[0], column(roles.signs, 0.0)
            # An interval leaves out its lower end and holds its upper one, which matters to counts.
            below = np.nextafter(limit, -np.inf)
            upper = np.select([signs > 0, signs == SIGNS["<"]], [np.inf, below], limit)
            observed = [np.select([signs < 0, signs == SIGNS["≥"]], [-np.inf, below], limit)]
        elif roles.seen and roles.event in frame:
            ends = frame[roles.event].cat
            upper = np.where(roles.are_seen(ends.categories)[ends.codes], observed[0], np.inf)
        elif roles.event:
            upper = np.where(column(roles.event, 1.0) == 1, observed[0], np.inf)
        known = {name: column(name, np.nan) for name in roles.known}
        known |= {text: self._offset(text, table, expanded) for text in roles.offsets}
        if roles.labels and roles.labels in frame:
            known[CLASS] = np.nan_to_num(self._codes(table, roles.labels), nan=-1)
        weights = column(roles.weights, 1.0)
        return Rows(
            (np.concatenate(observed) if len(observed) > 1 else observed[0])[None],
            weights if self.weight_scale == 1 else weights * self.weight_scale,
            upper,
            known,
            {text: self.designs[text].matrix(table, expanded.get(text)) for text in roles.formulas},
        )

    def _offset(self, text: str, table: Table, expanded: Expanded) -> Array:
        (values,) = expanded.get(text) or self.designs[text].raw(table)
        # New rows may have no exposure, and then have a mean of 0.
        allowed = (values == -np.inf) & (text in self.roles.exposures)
        design.refuse_non_finite(self.designs[text], [np.where(allowed, 0.0, values)], table)
        return values[None]

    def _codes(self, table: Table, name: str) -> Array:
        codes = design.as_factor(table, name, self.levels[name]).codes
        return np.where(codes < 0, np.nan, codes)[None]


def with_clusters(rows: Rows, table: Table, column: str) -> Rows:
    """Each name becomes a hash, so that the parts of a file need no common list of names."""
    names = table.frame[column].array
    if not isinstance(names, pd.Categorical):
        names = labels(table, column)
    hashes = pd.util.hash_array(names.categories.to_numpy(object), categorize=False)
    keys = (hashes >> np.uint64(11)).astype(float)  # the 53 bits that a float holds
    return replace(rows, known={**rows.known, CLUSTER: keys[names.codes][None]})


def learn(
    roles: Roles,
    table: Table,
    over_all: Callable[[Callable[[Table], Totals]], Totals],
    weight_scale: float = 1.0,
) -> tuple[Encoder, Expanded]:
    """`table` has every row or, when streaming, a sample with every factor level.

    Also gives the formulas' terms on it, which spare `Encoder.rows` a second expansion.
    """
    designs, expanded = {}, {}
    spaced = slice(None, None, max(len(table.frame) // _LEARNING_ROWS, 1))
    for text in (*roles.formulas, *roles.offsets):
        repeated = _repeated(table, roles, weight_scale) if formula.inspect(text).stateful else None
        levels = design.factor_levels(text, table)
        encoded, expanded[text] = design.encoding(text, table, levels, repeated)
        if text in roles.formulas:
            few = table.with_frame(table.frame.iloc[spaced])
            sample = triangle(encoded, few, [term[spaced] for term in expanded[text]])
            encoded = whiten(encoded, sample, partial(over_all, partial(triangle, encoded)))
        elif len(encoded.terms) != 1 or encoded.levels:
            offset = formula.offset_expression(text)
            raise PmleError(f"The offset {offset} must give one number for each row.")
        designs[text] = encoded
    return Encoder(roles, designs, learn_levels(roles, table), weight_scale), expanded


def learn_levels(roles: Roles, table: Table) -> dict[str, list[str]]:
    named = (*roles.categorical, *filter(None, [roles.labels]))
    return {name: design.levels_of(table, name) for name in named}


def _repeated(table: Table, roles: Roles, weight_scale: float) -> Table:
    """Weights written out as rows, so that a spline's knots fall where repeats would put them."""
    if roles.weights is None:
        return table
    weights = table.frame[roles.weights].to_numpy()
    scaled = weights * min(weight_scale, _MAX_REPEATED / weights.sum())
    copies = np.ceil(scaled * (1 - _ROUNDING)).astype(int)
    return table.with_frame(table.frame.iloc[np.repeat(np.arange(len(weights)), copies)])
