"""From derivatives in a component's linear predictors to derivatives in theta."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pmle.arrays import Array
from pmle.backend.mixtures import weighted_sum
from pmle.backend.univariate.derivatives import Derivatives
from pmle.backend.univariate.predictors import Predictor
from pmle.data.rows import Rows, summed


@dataclass(frozen=True)
class PredictorTerms:
    """The `Terms` of a family: its row derivatives, contracted with weights and designs."""

    derivatives: Derivatives
    predictors: Sequence[Predictor]  # by the derivatives' keys
    rows: Rows

    @property
    def log_density(self) -> Array:
        return self.derivatives.value

    @property
    def coordinates(self) -> Array:
        places = (self.predictors[key].place for key in self.derivatives.first)
        return np.array([i for place in places for i in range(place.start, place.stop)], int)

    def _chain(self, key: int) -> tuple[slice, float, Array | None]:
        predictor = self.predictors[key]
        formula = predictor.parameter.formula
        return predictor.place, predictor.unit, self.rows.designs[formula] if formula else None

    def add_derivatives(self, weights: Array, gradient: Array, hessian: Array) -> None:
        for key, score in self.derivatives.first.items():
            place, unit, design = self._chain(key)
            if design is None:
                gradient[:, place.start] += unit * weighted_sum(score, weights)
            else:
                gradient[:, place] += unit * summed(score * weights, design)
        for (i, j), curvature in self.derivatives.second.items():
            (row, row_unit, left), (column, column_unit, right) = self._chain(i), self._chain(j)
            if left is not None and right is not None:
                block = _gram(left, curvature * weights, right)
            elif left is not None:
                block = summed(curvature * weights, left)[:, :, None]
            elif right is not None:
                block = summed(curvature * weights, right)[:, None, :]
            else:
                block = weighted_sum(curvature, weights)[:, None, None]
            block = row_unit * column_unit * block
            hessian[:, row, column] += block
            if i != j:
                hessian[:, column, row] += block.mT

    def fill_scores(self, scores: Array) -> None:
        start = 0
        for key, score in self.derivatives.first.items():
            place, unit, design = self._chain(key)
            stop = start + place.stop - place.start
            by_row = unit * np.atleast_2d(score)[:, None]
            scores[:, start:stop] = by_row if design is None else by_row * design
            start = stop


def _gram(left: Array, weights: Array, right: Array) -> Array:
    is_one_square = left is right and left.ndim == 2 and len(weights) == 1
    if is_one_square and (weights <= 0).all():  # BLAS halves a symmetric job
        scaled = left * np.sqrt(-weights)
        return -(scaled @ scaled.T)[None]
    return (left * weights[:, None]) @ right.mT
