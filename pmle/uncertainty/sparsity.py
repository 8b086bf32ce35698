"""The errors' density at a fitted quantile, on which its standard errors depend.

It is Powell's (1991) estimate, with a window that runs between two quantiles of the residuals.
They are first divided by their fitted spread, so that the window widens where the rows do.
"""

from dataclasses import dataclass
from functools import partial
from statistics import NormalDist

import numpy as np

from pmle.arrays import Array
from pmle.backend.univariate.kinks import Kinks, is_on_kink
from pmle.data.dataset import Dataset
from pmle.data.rows import Rows, Totals, linear, summed
from pmle.families.sample import Sample

# These five were set by simulations like those of benchmarks/coverage.py.
_SPREAD_ROUNDS = 4  # of reweighted least squares
_OUTLYING = 4.0  # spreads, beyond which a residual counts no further towards the spread
_LEAST_SPREAD = 0.1  # of the average
_PRIOR_ROWS = 0.5  # in the window, that the average density counts as for each row
_WIDEST = 0.75  # share of the shorter tail that the window may take

_TIED = 1e-7  # in spreads: residuals this close differ only by rounding


def hall_sheather(level: float, count: Array) -> Array:
    """The window's half-width in probability, for 95% intervals (Hall and Sheather, 1988)."""
    normal = NormalDist()
    x, z = normal.inv_cdf(level), normal.inv_cdf(0.975)
    return (1.5 * (z * normal.pdf(x)) ** 2 / (2 * x * x + 1) / count) ** (1 / 3)


@dataclass(frozen=True)
class _Spread:
    """The typical size of a row's residual, linear in the location's terms."""

    coefficients: Array  # (batch, terms)
    average: Array  # (batch, 1)

    def at(self, design: Array, leverage: Array) -> Array:
        """A row that decides its own fit says nothing of the spread, and gets the average."""
        fitted = np.maximum(linear(self.coefficients, design), _LEAST_SPREAD * self.average)
        return (1 - leverage) * fitted + leverage * self.average


@dataclass(frozen=True)
class _Window:
    """In residuals over their spread. Each array is (batch, 1)."""

    low: Array
    high: Array
    share: Array  # of the rows that it should hold

    def holds(self, scaled: Array) -> Array:
        """A row on an end counts as half."""
        depth = np.minimum(scaled - self.low, self.high - scaled)
        return np.where(np.abs(depth) <= _TIED, 0.5, depth > 0)


def location_curvature(kinks: Kinks, theta: Array, dataset: Dataset) -> Array:
    """The expected information, with the data's density at the kink in place of the model's.

    It is (batch, size, size), and only the location's block has a meaning.
    """
    level, sample = kinks.densities.model.univariate[0].quantile_level, dataset.sample
    assert level
    design, weights, totals = _design(kinks, sample), sample.weights, dataset.totals[:, None]
    inverse_gram = _inverse_gram(design, weights * totals / weights.sum(1, keepdims=True))
    (residuals, on_fit), leverage = (
        _residuals(kinks, theta, sample),
        _leverage(design, inverse_gram),
    )
    spread = _fit_spread(np.abs(residuals) * ~on_fit, design, weights, leverage)
    window = _window(Sample(residuals / spread.at(design, leverage), weights), level, totals)
    term, terms = partial(_curvatures, kinks, theta, inverse_gram, spread, window), design.shape[-2]
    off, on, count_on = dataset.blocks.sum(term, 12 + 2 * terms)
    # The fit passes through one row for each coefficient, whatever the density. Only ties count.
    return off + on * (1 - terms / np.maximum(count_on, terms))[:, None, None]


def _design(kinks: Kinks, rows: Rows) -> Array:
    formula = kinks.locations[0].parameter.formula
    return rows.designs[formula] if formula else np.ones((1, len(rows)))


def _inverse_gram(design: Array, weights: Array) -> Array:
    gram = (design * weights[:, None]) @ design.mT
    # A sample can lack a level. A fit through every row has no spread, and so no finite weights.
    return np.linalg.pinv(np.where(np.isfinite(gram), gram, 0.0), hermitian=True)


def _leverage(design: Array, inverse_gram: Array) -> Array:
    return np.minimum(np.einsum("...ij,...ij->...j", design, inverse_gram @ design), 1.0)


def _residuals(kinks: Kinks, theta: Array, rows: Rows) -> tuple[Array, Array]:
    """And which of them are 0."""
    (residuals,) = kinks.residuals(theta, rows)
    return residuals, is_on_kink(residuals, rows, _TIED * kinks.spreads(theta, rows))


def rows_on_fit(kinks: Kinks, theta: Array, rows: Rows) -> Array:
    """(batch, rows)"""
    return kinks.rows_on_kink(theta, rows, _TIED * kinks.spreads(theta, rows))


def _fit_spread(sizes: Array, design: Array, weights: Array, leverage: Array) -> _Spread:
    by_row = Sample(sizes, weights * (sizes > 0)).median
    for _ in range(_SPREAD_ROUNDS):
        capped, precision = np.minimum(sizes, _OUTLYING * by_row), weights / by_row
        coefficients = np.matvec(
            _inverse_gram(design, precision), summed(precision * capped, design)
        )
        spread = _Spread(coefficients, Sample(capped, weights).mean)
        by_row = spread.at(design, leverage)
    return spread


def _window(scaled: Sample, level: float, counts: Array) -> _Window:
    half = np.minimum(hall_sheather(level, counts), _WIDEST * min(level, 1 - level))
    while True:  # tied residuals can fill a window, which then widens
        first, last = np.maximum(level - half, 0.0), np.minimum(level + half, 1.0)
        low, high = np.maximum(scaled.quantile(first), scaled.least), scaled.quantile(last)
        is_filled = (high - low <= _TIED) & (half <= 1)
        if not is_filled.any():
            return _Window(low, high, last - first)
        half = np.where(is_filled, 2 * half, half)


def _curvatures(
    kinks: Kinks, theta: Array, inverse_gram: Array, spread: _Spread, window: _Window, rows: Rows
) -> Totals:
    """What the rows off the fit give, what those on it give, and how many those are."""
    design, (residuals, on_fit) = _design(kinks, rows), _residuals(kinks, theta, rows)
    leverage = _leverage(design, inverse_gram)
    sizes = spread.at(design, leverage)
    inside = window.holds(residuals / sizes)
    # About share / leverage rows that are like this one lie in the window. Where they are few, as
    # in a rare level, the average density stands in.
    borrowed = _PRIOR_ROWS / (_PRIOR_ROWS + window.share / leverage)
    own = (1 - borrowed) * inside
    unit = rows.weights / (sizes * (window.high - window.low) * kinks.height(theta, rows))
    off = rows.reweighted(unit * (own * ~on_fit + borrowed * window.share))
    on = rows.reweighted(unit * own).where(on_fit)
    informations = (kinks.declared_information(theta, part)[0] for part in (off, on))
    return *informations, (rows.weights * on_fit).sum(1)
