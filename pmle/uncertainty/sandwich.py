"""The covariance that holds when the model is wrong: bread × meat × bread.

The bread is the inverse curvature of the expected log-likelihood, and the meat is the variance of
the total score. Only the meat assumes that rows are independent.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement

import numpy as np

from pmle.arrays import Array
from pmle.backend.objective import Objective
from pmle.backend.univariate.densities import UnivariateDensities
from pmle.backend.univariate.kinks import Kinks
from pmle.backend.univariate.terms import PredictorTerms
from pmle.data.dataset import Dataset
from pmle.data.rows import Rows, Totals
from pmle.solve.matrices import invert
from pmle.solve.solution import Point, Solution
from pmle.uncertainty.sparsity import location_curvature, rows_on_fit


@dataclass(frozen=True)
class Sandwich:
    """For a batch of maxima, each of its own data set. Matrices are (batch, size, size)."""

    objective: Objective
    theta: Array
    by_model: Array  # the covariance if the model is right
    is_free: Array  # (size,): not pinned, in any member
    dataset: Dataset

    @classmethod
    def of(cls, solution: Solution) -> "Sandwich":
        point = solution.estimate
        objective, covariance = point.objective.at_values(point.values), point.known_covariance
        return cls(objective, point.theta[None], covariance[None], ~point.pinned, solution.dataset)

    def covariance(self) -> Array:
        bread = self.bread()
        return bread @ self._independent_meat() @ bread

    @property
    def _quantile_kinks(self) -> Kinks | None:
        """The kink, if its location estimates a quantile whatever the errors' distribution."""
        kinks = self.objective.kinks
        if kinks and kinks.is_alone(self.dataset.sample):
            return kinks if self.objective.model.univariate[0].quantile_level else None
        return None

    def bread(self) -> Array:
        objective, theta, dataset = self.objective, self.theta, self.dataset
        kinks, bread = objective.kinks, self.by_model.copy()
        if not kinks:
            return bread
        if self._quantile_kinks:  # the location is orthogonal to the scale
            replaced = kinks.mask(objective.size) & self.is_free
            curvature = location_curvature(kinks, theta, dataset)
        else:
            # A rounded kink's curvature is a kernel estimate of the density there (Powell, 1991).
            replaced = self.is_free
            width = 0.5 * kinks.spread(theta, dataset.sample) * dataset.total ** (-1 / 3)
            curvature = -objective.smoothed(width).evaluate(theta, dataset.blocks, 2).hessian
        block = ..., *np.ix_(replaced, replaced)
        bread[block] = invert(curvature[block])
        return bread

    def _independent_meat(self) -> Array:
        objective, kinks = self.objective, self._quantile_kinks
        width = 4 + 2 * objective.size
        if not kinks:
            return self.dataset.blocks.sum(partial(_products, objective, self.theta), width)[0]
        products = partial(_products_at_kink, objective, kinks, self.theta)
        meat, on_fit = self.dataset.blocks.sum(products, width)
        location = kinks.mask(objective.size) & self.is_free
        block = ..., *np.ix_(location, location)
        # A quantile's score is only a sign, so under any errors its variance is the model's. That
        # is steadier than the observed one, which counts only where it is larger, as it can be
        # when the true quantile is curved and the formula is not.
        larger = _at_least((meat - on_fit)[block], self.by_model[block])
        meat[:, location] = meat[:, :, location] = 0.0
        meat[block] = larger
        return meat


def with_sandwich(solution: Solution) -> Point:
    """The estimate with the sandwich as its covariance."""
    return replace(solution.estimate, covariance=Sandwich.of(solution).covariance()[0])


def _products(objective: Objective, theta: Array, rows: Rows) -> Totals:
    """Σ weight × score scoreᵀ. A lone family needs no score for each coefficient and row."""
    densities, model = objective.densities, objective.model
    if not isinstance(densities, UnivariateDensities) or model.count > 1 or model.is_truncated:
        return objective.score_products(theta, rows)
    (terms,) = densities.terms(theta, rows, 1)
    assert isinstance(terms, PredictorTerms)
    slopes = terms.derivatives.first
    pairs = combinations_with_replacement(slopes, 2)
    return (densities.information({(i, j): slopes[i] * slopes[j] for i, j in pairs}, theta, rows),)


def _products_at_kink(objective: Objective, kinks: Kinks, theta: Array, rows: Rows) -> Totals:
    """Of all rows, and of those on the fit, whose residual has the sign of its rounding error."""
    on_fit = rows.where(rows_on_fit(kinks, theta, rows))
    return *_products(objective, theta, rows), *_products(objective, theta, on_fit)


def _at_least(matrix: Array, inverse_floor: Array) -> Array:
    """The larger of two variances, in each direction."""
    root = np.linalg.cholesky(inverse_floor)
    ratios, directions = np.linalg.eigh(root.mT @ matrix @ root)
    axes = np.linalg.solve(root.mT, directions)
    return (axes * np.maximum(ratios, 1.0)[:, None]) @ axes.mT
