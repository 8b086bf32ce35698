"""One column's distribution in each row, given the row's other cells."""

from dataclasses import replace

import numpy as np

from pmle.arrays import Array
from pmle.backend.distribution import Multivariate, Univariate, distribution
from pmle.backend.mixtures import log_sum
from pmle.data.rows import Rows
from pmle.model import Model


def class_chances(model: Model, values: Array, rows: Rows) -> Array:
    """(classes, batch, rows)"""
    return log_sum(distribution(model, values, rows).log_joint(rows))[1]


def given_the_rest(model: Model, values: Array, rows: Rows, column: int) -> Univariate:
    """`column` must be empty in all of `rows`."""
    marginal = distribution(model, values, rows).marginal(column)
    if len(model.columns) == 1:
        return marginal
    logs = np.log(class_chances(model, values, rows))
    parts = [replace(part, log_weight=log) for part, log in zip(marginal.parts, logs)]
    normals = distribution(model.plain, model.to_plain(values), rows)
    if isinstance(normals, Multivariate) and normals.correlated:
        means, spreads = normals.regression(rows, column)
        for k in range(model.count):
            parts[k] = replace(parts[k], inputs={"mu": means[:, k], "sigma": spreads[:, k]})
    return Univariate(parts)


def where_seen(model: Model, values: Array, rows: Rows, column: int) -> tuple[Univariate, Rows]:
    """The distribution that a column's seen cells should follow, and the rows that have them.

    Whether a cell is seen may depend on the columns that have no gaps, so it is given those.
    """
    empty = np.isnan(rows.y[0])
    if not empty[column].any():
        return distribution(model, values, rows).marginal(column), rows
    rows = rows.take(~empty[column])
    given = replace(rows, y=np.where(empty.any(1)[:, None], np.nan, rows.y))
    return given_the_rest(model, values, given, column), rows


def likeliest_levels(model: Model, values: Array, rows: Rows, column: int, count: int) -> Array:
    """Among a column's `count` levels: (batch, rows), and -1 for a row that the model rules out."""
    logs = []
    for level in range(count):
        y = rows.y.copy()
        y[:, column] = level
        logs.append(distribution(model, values, rows).log_density(replace(rows, y=y)))
    return np.where(np.isfinite(np.max(logs, 0)), np.argmax(logs, 0), -1)
