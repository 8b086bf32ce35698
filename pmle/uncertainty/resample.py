"""New data sets, from the fitted model or from the rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.backend.distribution import Reweighted, distribution
from pmle.data.rows import CLASS, CLUSTER, Rows
from pmle.model import Model
from pmle.solve.solution import Point

_HEAVY = 3  # a mean weight above which a count is drawn for each row, not each observation
_NEVER = 1e-13  # a tail that no resample reaches
_SAME_VALUE = 1e-6  # of a recording step
_TABULATED_UP_TO = 2000  # distinct counts

Drawer = Callable[[np.random.Generator, int], Rows]  # (generator, batch) -> a batch of data sets


def written_out(rows: Rows) -> Rows:
    """Frequency weights as repeated rows."""
    if (rows.weights == 1).all():
        return rows
    repeated = rows.take(np.repeat(np.arange(len(rows)), rows.weights[0].astype(int)))
    return repeated.reweighted(np.ones((1, len(repeated))))


def product_limit(times: Array, ended: Array, weights: Array) -> tuple[Array, Array]:
    """The Kaplan-Meier estimate: the distinct times, and the chance of outlasting each."""
    distinct, which = np.unique(times, return_inverse=True)
    at_risk = np.bincount(which, weights)[::-1].cumsum()[::-1]
    return distinct, np.cumprod(1 - np.bincount(which, weights * ended) / at_risk)


@dataclass(frozen=True)
class Plan:
    draw: Drawer
    size: int  # floats in one data set


def from_rows(rows: Rows) -> Plan:
    return Plan(partial(_reweighted, rows), rows.y.size)


def _reweighted(rows: Rows, rng: np.random.Generator, batch: int) -> Rows:
    weights, count = rows.weights[0], len(rows)
    total = round(weights.sum())
    if total > _HEAVY * count:
        return rows.reweighted(rng.multinomial(total, weights / total, batch).astype(float))
    row_of_observation = np.repeat(np.arange(count), weights.astype(int))
    chosen = row_of_observation[rng.integers(total, size=(batch, total))]
    cells = chosen + count * np.arange(batch)[:, None]
    tally = np.bincount(cells.ravel(), minlength=batch * count)
    return rows.reweighted(tally.reshape(batch, count).astype(float))


def from_clusters(rows: Rows) -> Plan:
    """As many whole clusters as there are, drawn with replacement."""
    which = np.unique(rows.known[CLUSTER][0], return_inverse=True)[1]
    return Plan(partial(_whole_clusters, rows, which), rows.y.size)


def _whole_clusters(rows: Rows, which: Array, rng: np.random.Generator, batch: int) -> Rows:
    count = which.max() + 1
    times_drawn = rng.multinomial(count, np.full(count, 1 / count), batch)
    return rows.reweighted(rows.weights * times_drawn[:, which])


def from_model(point: Point, rows: Rows, rounded: bool = False) -> Plan:
    """`rounded` records the draws to the same steps as the rows."""
    model = point.objective.model
    is_plain = model.mixing.is_plain and not model.has_covariates and rows.upper is None
    if model.is_discrete and is_plain and not model.parts:
        fitted = distribution(model, point.values[None])
        low, high = 0.0, len(model.levels) - 1.0
        if not model.levels:
            low, high = fitted.marginal(0).quantile(np.array([[_NEVER, 1 - _NEVER]]))[0]
        total = round(rows.weights.sum())
        if high - low < min(_TABULATED_UP_TO, 4 * total):
            table = Rows(np.arange(low, high + 1)[None, None], np.ones((1, int(high - low) + 1)))
            chances = np.exp(fitted.log_density(table)[0])
            return Plan(partial(_tabulated, table, chances / chances.sum(), total), len(table))
    rows = written_out(rows)
    return Plan(partial(_simulated, point, rows, rounded), rows.y.size)


def _tabulated(
    table: Rows, chances: Array, total: int, rng: np.random.Generator, batch: int
) -> Rows:
    tallies = rng.multinomial(total, chances, batch).astype(float)
    return table.reweighted(tallies).take(tallies.any(0))


def _as_recorded(y: Array, model: Model, rows: Rows) -> Array:
    """A draw that would be rounded out of the support or the window goes one step further in."""
    if not model.steps:
        return y
    steps = np.array(model.steps)[:, None]
    first_seen = np.argmax(rows.exact & ~np.isnan(rows.y[0]), 1)
    origin = np.take_along_axis(rows.y[0], first_seen[:, None], 1)
    grid = np.where(steps > 0, origin + steps * np.rint((y - origin) / steps), y)
    grid[np.abs(grid) < _SAME_VALUE * steps] = 0
    possible = np.any([component.support.holds(grid) for component in model.components], 0)
    if window := model.window(rows):
        possible &= (grid >= window[0][:, None]) & (grid <= window[1][:, None])
    return np.where(y == 0, 0, np.where(possible, grid, grid + steps * np.sign(y - grid)))


def _simulated(
    point: Point, rows: Rows, rounded: bool, rng: np.random.Generator, batch: int
) -> Rows:
    fitted = distribution(point.objective.model, point.values[None], rows)
    if isinstance(fitted, Reweighted) and CLASS in rows.known:  # the same rows get a label
        y, classes = fitted.draw_with_classes(rng, (batch, len(rows)))
        codes = np.where(rows.known[CLASS] < 0, -1.0, fitted.model.mixing.label_codes[classes])
        rows = replace(rows, known={**rows.known, CLASS: codes})
    else:
        y = fitted.draw(rng, (batch, len(rows)))
    y = _as_recorded(y, point.objective.model, rows) if rounded else y
    if rows.has_gaps:  # each data set has the same empty cells as the one that was seen
        y = np.where(np.isnan(rows.y), np.nan, y)
    if rows.upper is None:
        return replace(rows, y=y)
    cutoff = _censoring_times(rows, rng, batch)
    seen = y[:, 0] <= cutoff
    # A censored row's lower limit also serves as a stand-in where other data sets see the row.
    return replace(rows, y=np.minimum(y, cutoff[:, None]), upper=np.where(seen, y[:, 0], np.inf))


def _censoring_times(rows: Rows, rng: np.random.Generator, batch: int) -> Array:
    """The conditional bootstrap (Davison and Hinkley, 1997, section 3.5).

    A censored row keeps its time. A row that was seen gets a later one, from the Kaplan-Meier
    estimate of the censoring distribution.
    """
    y, seen = rows.y[0, 0], rows.exact[0]
    times, outlasting = product_limit(y, ~seen, rows.weights[0])
    level = np.r_[1.0, outlasting][np.searchsorted(times, y)] * rng.random((batch, len(y)))
    return np.where(seen, np.r_[times, np.inf][np.searchsorted(-outlasting, -level)], y)
