"""Errors, intervals and tests that hold when rows depend on each other within clusters."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.backend.densities import Jacobian
from pmle.backend.univariate.densities import UnivariateDensities
from pmle.errors import Finding, listed
from pmle.solve.solution import Point, Solution
from pmle.uncertainty import wald
from pmle.uncertainty.cluster_sums import cluster_sums
from pmle.uncertainty.leverage import (
    ByDesign,
    BySize,
    Leverage,
    degrees_of_freedom,
    of_large_formula,
)
from pmle.uncertainty.quantities import Intervals, Quantities, Scales
from pmle.uncertainty.sandwich import Sandwich

_MOST_UNSEEN = 1e-3  # of a quantity's variance, that may lie where the clusters show none
_NO_SPREAD = 1e-4  # of the model's error: the clusters agree to within the solver's tolerance
_STEP = 1e-3  # standard errors, for the slope of a derived quantity
_ROUNDING = 1e-6  # five equal clusters have exactly 4 degrees of freedom
FEW_DF = 4  # below this, the t approximation is rough (Tipton, 2015)


class Reference(NamedTuple):
    """For each quantity, (estimate - truth) / adjusted_se is about Student's t. NaN if unknown."""

    adjusted_se: Array
    df: Array


class Clustered:
    """The cluster sandwich of a fit, as reported and as adjusted for few clusters."""

    def __init__(self, solution: Solution) -> None:
        assert solution.dataset.clustered is not None
        self.point, self._bread = solution.estimate, Sandwich.of(solution).bread()[0]
        self._sums = cluster_sums(self.point, solution.dataset.clustered)
        self.count = len(self._sums.scores)

    def _sandwich(self, scores: Array) -> Point:
        influences = scores @ self._bread
        return replace(self.point, covariance=influences.T @ influences)

    @cached_property
    def reported(self) -> Point:
        """With the sandwich times G / (G - 1), for G clusters."""
        return self._sandwich(self._sums.scores * np.sqrt(self.count / max(self.count - 1, 1)))

    @cached_property
    def adjusted(self) -> Point:
        return self._sandwich(self._adjusted_scores)

    @cached_property
    def _adjusted_scores(self) -> Array:
        scores = self._sums.scores.copy()
        for block in self._leverages:
            scores[:, block.place] = block.adjusted(scores[:, block.place])
        return scores

    @cached_property
    def _leverages(self) -> list[Leverage]:
        sums, covariance = self._sums, self._bread
        sizes = np.c_[sums.sizes, sums.sizes.sum(1)]
        shares = np.nan_to_num(sizes / sizes.sum(0))
        blocks: list[Leverage] = []
        is_plain = ~self.point.pinned
        for (_, place), informations in sums.informations:
            own, is_plain[place] = covariance[place, place], False
            if informations is None:
                blocks.append(of_large_formula(place, shares[:, -1], own, sums.scores[:, place]))
            else:
                blocks.append(ByDesign(place, informations, own))
        components = _component_of_each(self.point)
        for component in np.unique(components[is_plain]):
            which = np.flatnonzero(is_plain & (components == component))
            blocks.append(BySize(which, shares[:, component], covariance[np.ix_(which, which)]))
        return blocks

    @cached_property
    def _jacobian(self) -> Jacobian:
        return self.point.objective.jacobian(self.point.theta)

    def df_of_entries(self, positions: Array) -> float:
        slopes = self._jacobian[positions]
        return self._df(slopes if isinstance(slopes, np.ndarray) else slopes.toarray())

    def _df(self, contrasts: Array) -> float:
        """Of the rows of `contrasts`, which are slopes in theta. NaN if a single cluster decides
        some part of one, since then nothing shows how far that part varies."""
        if len(contrasts) >= self.count or not np.isfinite(contrasts).all():
            return np.nan
        if len(contrasts) > 1:  # the same hypothesis, whatever the coefficients' units
            contrasts = np.linalg.qr(contrasts.T)[0].T
        own = [(block, contrasts[:, block.place].T) for block in self._leverages]
        parts = [block.parts(slopes) for block, slopes in own if slopes.any()]
        if not parts:
            return np.nan
        variances = sum(part.own for part in parts)
        seen = np.einsum("gii->i", variances)
        if (sum(part.unseen for part in parts) > _MOST_UNSEEN * seen).any():
            return np.nan
        shared = np.concatenate([part.shared for part in parts], 1)
        return float(np.minimum(degrees_of_freedom(np.asarray(variances), shared), self.count - 1))

    @cached_property
    def effective_count(self) -> float:
        """The penalty of a composite likelihood's criteria (Varin and Vidoni, 2005), in place of
        the number of parameters. Few clusters can make it too small, so it is never below that."""
        if any(block.has_unseen for block in self._leverages):
            return np.nan
        scores = self._adjusted_scores
        count = np.vdot(scores @ self._bread, scores) + self.point.pinned.sum()
        return float(np.maximum(count, self.point.objective.model.free_count))

    def intervals(
        self, quantities: Quantities, estimates: Array, level: float, seed: int
    ) -> tuple[Intervals, Reference]:
        se = wald.wald(self.reported, quantities, estimates, level, seed).se
        df = self._each_df(quantities)
        df[se < _NO_SPREAD * wald.wald(self.point, quantities, estimates, level, seed).se] = np.nan
        # A quantile of counts has limits from draws, which widen as the least sure estimate's do.
        least = np.fmin.reduce(df[~quantities.stepwise], initial=max(self.count - 1, 1))
        widening = wald.t_over_z(level, least)
        wider = replace(self.point, covariance=self.adjusted.known_covariance * widening**2)
        drawn = wald.wald(wider, quantities, estimates, level, seed)
        return by_t(quantities, estimates, drawn._replace(se=se), drawn.se / widening, df, level)

    def allowing_for_fitted_location(self, intervals: Intervals, total: float) -> Intervals:
        """A fitted location takes up part of the clusters' spread, so the scale comes out low: by
        about the root of 1 + p / n, for p effective coefficients. Its upper limit allows for it."""
        model, objective = self.point.objective.model, self.point.objective
        densities = objective.densities
        if model.is_mixture or not isinstance(densities, UnivariateDensities):
            return intervals
        family = model.univariate[0].family
        free = {own.parameter.name: own for own in densities.predictors}
        location, scale = free.get(family.location or ""), free.get(family.scale or "")
        if not location or not scale or scale.parameter.formula:
            return intervals
        scores = self._adjusted_scores[:, location.place]
        count = np.vdot(scores @ self._bread[location.place, location.place], scores)
        upper, place = intervals.upper.copy(), model.places[0, scale.parameter.name]
        upper[place] = np.minimum(
            upper[place] * np.sqrt(1 + count / total), scale.parameter.bounds[1]
        )
        return intervals._replace(upper=upper)

    def _each_df(self, quantities: Quantities) -> Array:
        point, count = self.point, len(self.point.values)
        df = [self.df_of_entries(np.array([entry])) for entry in range(count)]
        if len(quantities.entries) > count:
            steps = _STEP * np.sqrt(np.diag(self._bread))
            ahead, behind = (
                quantities.of(wald.values_at(point, point.theta + sign * np.diag(steps)))[:, count:]
                for sign in (1, -1)
            )
            slopes = (ahead - behind).T / np.where(steps > 0, 2 * steps, 1.0)
            df += [self._df(own[None]) for own in slopes]
        return np.array(df)


def _component_of_each(point: Point) -> Array:
    """For each coordinate, the one component whose entries it moves, or else -1."""
    model = point.objective.model
    found = np.full(len(point.theta), -1)
    if model.count == 1:
        return found
    slopes = abs(point.objective.jacobian(point.theta))
    owners = np.array(
        [-1 if e.shared or e.component is None else e.component for e in model.entries]
    )
    owners[model.is_weight] = -1
    moved = np.array([(owners == k) @ slopes > 0 for k in range(-1, model.count)])
    return np.where(moved.sum(0) == 1, moved.argmax(0) - 1, found)


def by_t(
    quantities: Quantities,
    estimates: Array,
    found: Intervals,
    adjusted_se: Array,
    df: Array,
    level: float,
) -> tuple[Intervals, Reference]:
    """`found` has the errors to report, and the limits of quantities that move in steps."""
    is_known = np.isfinite(df) & (found.se > 0) & (adjusted_se > 0)
    se, adjusted_se, df = np.where(is_known, [found.se, adjusted_se, df], np.nan)
    widening = np.array([wald.t_over_z(level, own) for own in df])
    _, *ends = wald.limits(Scales(quantities.entries), estimates, adjusted_se * widening, level)
    is_withheld = (found.se > 0) & ~is_known
    is_drawn = quantities.stepwise & is_known.any() & ~is_withheld.any()
    lower, upper = np.where(is_drawn, [found.lower, found.upper], ends)
    return Intervals(se, lower, upper), Reference(adjusted_se, df)


def few_clusters(
    quantities: Quantities, by_model: Array, reference: Reference, count: int
) -> list[Finding]:
    """`by_model` are the errors that the quantities would have with independent rows."""
    labels = np.array([entry.label for entry in quantities.entries])
    findings = []
    if count == 1:
        message = (
            "All the rows are in one cluster, so there are no standard errors or intervals. Add "
            "clusters or, if the rows are independent, remove data.cluster."
        )
        return [Finding("too_few_clusters", message)]
    if len(withheld := labels[(by_model > 0) & np.isnan(reference.df)]):
        message = (
            f"There is no standard error or interval for {listed(withheld.tolist(), 6)}: a single "
            "cluster decides each, or the clusters do not differ in it. Add clusters, or merge "
            "levels that occur in only one."
        )
        findings.append(Finding("too_few_clusters", message))
    if len(rough := labels[reference.df < FEW_DF - _ROUNDING]):
        message = (
            f"Very few clusters inform {listed(rough.tolist(), 6)} (under {FEW_DF} degrees of "
            "freedom), so those intervals are wide and rough. Only more clusters can help."
        )
        findings.append(Finding("few_clusters", message))
    return findings
