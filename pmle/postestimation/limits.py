"""Each row's mean and parameters with their limits: by the delta method, or from the posterior."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.backend.distribution import distribution, linear_predictor, natural_values
from pmle.data.rows import Rows
from pmle.errors import PmleError
from pmle.families.continuous import NORMAL
from pmle.families.links import IDENTITY, LOG, LOGIT, TRIALS, Link
from pmle.fitting.state import FitState
from pmle.model import Model
from pmle.model.parameters import Parameter
from pmle.uncertainty.wald import critical, square_root

_STEP = 1e-4  # of a difference, in standard errors
_MOST_DRAWS = 4000  # the default posterior has as many, and a longer one is thinned


class _Direction(NamedTuple):
    """An entry to take a difference in."""

    position: int
    step: float
    formula: str | None  # if the entry is its intercept
    loadings: Array  # the rows of the covariance's root: of the entry, or of the whole formula


@dataclass(frozen=True)
class FromPosterior:
    """Each answer is (3, rows or 1): the posterior mean, and an equal-tailed interval."""

    state: FitState

    @cached_property
    def values(self) -> Array:
        """(draws, entries)"""
        draws = self.state.draws.values.reshape(-1, len(self.state.values))
        return draws[:: math.ceil(len(draws) / _MOST_DRAWS)]

    def _summary(self, by_draw: Array) -> Array:
        level = self.state.result.intervals.level
        ends = np.quantile(by_draw, [(1 - level) / 2, (1 + level) / 2], 0)
        return np.vstack([by_draw.mean(0), np.where(ends[0] < ends[1], ends, np.nan)])

    def parameter(self, k: int, p: Parameter, rows: Rows) -> Array:
        return self._summary(natural_values(self.state.model, k, p, self.values, rows))

    def mean(self, column: int, rows: Rows) -> Array:
        fitted = distribution(self.state.model, self.values, rows)
        return self._summary(fitted.marginal(column).mean())


@dataclass(frozen=True)
class FromEstimate:
    """Each answer is (3, rows or 1): the estimate, and limits symmetric on a link scale."""

    state: FitState

    @property
    def values(self) -> Array:
        return self.state.values[None]

    @cached_property
    def _root(self) -> Array:
        """Of the covariance. Without one it is zero, and there are no limits."""
        self.state.kept_covariances()  # a damaged file is an error, and no mere lack of limits
        none = np.zeros((len(self.state.values), 1))
        try:
            covariance = self.state.covariance
        except PmleError:  # the weights are shares, or an old run's data are gone
            return none
        return square_root(covariance) if np.isfinite(covariance).all() else none

    @cached_property
    def _axes(self) -> Array:
        """The root. With clusters, two more blocks follow: each entry's own error, and that error
        as its interval widens it. They need no data, unlike a row's own degrees of freedom."""
        root = self._root
        if not (self.state.result.intervals.cluster and root.any()):
            return root
        errors = np.linalg.norm(root, axis=1)
        return np.hstack([root, np.diag(errors), np.diag(errors * self.state.widening)])

    def _error(self, moves: Array) -> Array:
        """From a quantity's moves along the axes. Few clusters widen it as they do its entries."""
        if self._axes is self._root:
            return np.linalg.norm(moves, axis=0)
        error, apart, widened = (np.linalg.norm(own, axis=0) for own in np.split(moves, 3))
        return error * widened / np.where(apart > 0, apart, 1.0)

    @cached_property
    def _multiplier(self) -> float:
        """Of a standard error. A normal linear model has an exact one, from Student's t."""
        model, result = self.state.model, self.state.result
        method = result.intervals
        is_model_based = method.method in ("wald", "profile") or method.resample == "model"
        if is_model_based and _has_residual_variance(self.state):
            df = result.n_observations - (model.free_count - 1)
            if df <= 0:
                return math.nan
            return critical(method.level, df) * math.sqrt(result.n_observations / df)
        return critical(method.level)

    def _with_limits(self, estimate: Array, linear: Array, se: Array, link: Link) -> Array:
        half = self._multiplier * np.where(se > 0, se, np.nan)
        ends = link.inverse(linear - half), link.inverse(linear + half)
        return np.array(np.broadcast_arrays(estimate, *ends))

    def _terms(self, text: str, loadings: Array, rows: Rows) -> Array:
        """(axes, rows): how a predictor moves along each axis of the covariance."""
        whitened = np.linalg.solve(self.state.model.designs[text].basis, loadings)
        return whitened.T @ rows.designs[text]

    def parameter(self, k: int, p: Parameter, rows: Rows) -> Array:
        model = self.state.model
        estimate = natural_values(model, k, p, self.values, rows)[0]
        if p.column:
            return self._with_limits(estimate, estimate, np.zeros(1), IDENTITY)
        loadings = self._axes[model.places[k, p.name]]
        if p.formula:
            linear, link = linear_predictor(model, k, p, self.values, rows)[0], p.link
            se = self._error(self._terms(p.formula, loadings, rows))
        else:
            linear, link = p.range.link.forward(estimate), p.range.link
            se = self._error(loadings.T) / p.range.slope(estimate)
        found = self._with_limits(estimate, linear, np.where(np.isnan(estimate), 0, se), link)
        return np.clip(found, max(p.range.lower, p.bounds[0]), min(p.range.upper, p.bounds[1]))

    def mean(self, column: int, rows: Rows) -> Array:
        model = self.state.model

        def mean_at(values: Array) -> Array:
            return distribution(model, values, rows).marginal(column).mean()

        mean = mean_at(self.values)[0]
        link, origin, unit = _scale_of_mean(model, column, rows)
        if not (model.is_mixture or model.is_truncated):
            for p in model.parameters:  # as in a GLM, the mean may be one, or its multiple
                own = natural_values(model, 0, p, self.values, rows)[0]
                if p.is_free and np.array_equal(own * unit, mean, equal_nan=True):
                    return self.parameter(0, p, rows) * unit
        found = self.by_differences(
            lambda values: (mean_at(values) - origin) / unit, (mean - origin) / unit, link, rows
        )
        ends = np.clip(origin + unit * found[1:], *(model.window(rows) or (None, None)))
        return np.array(np.broadcast_arrays(mean, *ends))

    def by_differences(
        self, function: Callable[[Array], Array], estimate: Array, link: Link, rows: Rows
    ) -> Array:
        """For any function of the values, (1, entries) -> (1, rows or 1), and its `estimate`."""
        linear = link.forward(estimate)
        moves = np.zeros((self._axes.shape[1], 1))
        for position, step, text, loadings in self._directions:
            shifted = self.values.copy()
            shifted[0, position] += step
            slope = (link.forward(function(shifted)[0]) - linear) / step
            if slope.any():
                moves = moves + slope * (self._terms(text, loadings, rows) if text else loadings.T)
        return self._with_limits(estimate, linear, self._error(moves), link)

    @cached_property
    def _directions(self) -> list[_Direction]:
        """A formula's terms act through one predictor, so the intercept's slope serves them all."""
        model, values = self.state.model, self.state.values
        found: list[_Direction] = []
        formulas = {
            (k, p.name): p.formula for k, own in enumerate(model.univariate) for p in own.parameters
        }
        for (k, name), place in model.places.items():
            positions = np.arange(len(values))[place]
            text = model.mixing.formula if model.is_weight[place.start] else formulas.get((k, name))
            if text and "Intercept" in (design := model.designs[text]).terms:
                se = float(np.linalg.norm(np.linalg.solve(design.basis, self._root[place])))
                position = positions[design.terms.index("Intercept")]
                found.append(_Direction(position, _STEP * se, text, self._axes[place]))
                continue
            for position in positions:
                room = model.entries[position].range.upper - values[position]
                step = _STEP * min(float(np.linalg.norm(self._root[position])), room)
                found.append(_Direction(position, step, None, self._axes[position, None]))
        return [direction for direction in found if direction.step > 0]


type Source = FromEstimate | FromPosterior


def _has_residual_variance(state: FitState) -> bool:
    """Whether it is one normal distribution, seen whole, with one `sigma` that was estimated."""
    model, data = state.model, state.config.data
    if model.classes > 1 or model.is_truncated or data.event or data.has_intervals:
        return False
    if not model.univariate or model.univariate[0].family is not NORMAL:
        return False
    sigma = model.univariate[0]["sigma"]
    return sigma.is_free and not sigma.formula


def _scale_of_mean(model: Model, column: int, rows: Rows) -> tuple[Link, float, Array | float]:
    """The link that keeps (mean − origin) / unit in its range, the origin and the unit."""
    supports = [own.support for own in model.parts[column : column + 1] or model.components]
    lower, upper = min(own.lower for own in supports), max(own.upper for own in supports)
    trials = [p for p in model.parameters if p.range is TRIALS]
    if len(trials) == model.count and len({(p.column, p.fixed) for p in trials}) == 1:
        first = trials[0]
        return LOGIT, 0.0, rows.known[first.column][0] if first.column else float(first.fixed or 0)
    if math.isinf(lower):
        return IDENTITY, 0.0, 1.0
    return (LOG, lower, 1.0) if math.isinf(upper) else (LOGIT, lower, upper - lower)
