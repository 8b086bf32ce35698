"""One pass over the rows, for each cluster's score and its part of the information."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from pmle.arrays import Array
from pmle.backend.mixtures import softmax
from pmle.backend.objective import Objective
from pmle.backend.univariate.densities import UnivariateDensities
from pmle.data.rows import CLUSTER, Blocks, Rows, Totals
from pmle.solve.solution import Point
from pmle.uncertainty.sparsity import rows_on_fit

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MOST_FLOATS = 20_000_000  # clusters × coefficients², for one formula's information: 160 MB
_STEP = 1e-5  # in theta, which is unit-free, for a difference of scores


class Formula(NamedTuple):
    text: str
    place: slice  # of its coefficients in theta

    @property
    def size(self) -> int:
        return self.place.stop - self.place.start


@dataclass(frozen=True)
class ClusterSums:
    """Clusters run along the first axis."""

    scores: Array  # (clusters, size)
    sizes: Array  # (clusters, components): the observations that each component explains
    informations: list[tuple[Formula, Array | None]]  # (clusters, terms, terms), unless too large


class _ByCluster:
    """Rows of sums, each under its cluster's key. A cluster may turn up in any block."""

    def __init__(self, keys: Array, sums: Array) -> None:
        self.parts = [(keys, sums)]

    def __add__(self, other: Self) -> Self:
        self.parts += other.parts
        first, *rest = (len(keys) for keys, _ in self.parts)
        if sum(rest) >= first:  # so that merging takes linear time in all, and linear memory
            self.parts = [self.merged()]
        return self

    def merged(self) -> tuple[Array, Array]:
        keys, sums = map(np.concatenate, zip(*self.parts))
        distinct, adder = _adder(keys, np.ones(len(keys)))
        return distinct, adder @ sums


def _adder(keys: Array, weights: Array) -> tuple[Array, "csr_array"]:
    """The distinct keys, and a matrix that takes the weighted sum of each one's rows."""
    from scipy.sparse import csr_array

    distinct, which = np.unique(keys, return_inverse=True)
    shape = len(distinct), len(keys)
    return distinct, csr_array((weights, (which, np.arange(len(keys)))), shape)


def cluster_sums(point: Point, blocks: Blocks) -> ClusterSums:
    objective = point.objective.at_values(point.values)
    size, formulas = objective.size, _formulas(objective)
    count = len(blocks.sum(_keys)[0].merged()[0])
    held = [own for own in formulas if count * own.size**2 <= _MOST_FLOATS]
    term = partial(_of_block, objective, point.theta[None], held)
    sums = blocks.sum(term, 8 + 4 * size)[0].merged()[1]
    ends = np.cumsum([size, objective.model.classes, *(own.size**2 for own in held)])
    scores, sizes, *products = np.split(sums, ends[:-1], 1)
    found = [own.reshape(count, f.size, f.size) for f, own in zip(held, products)]
    informations = [(own, found[held.index(own)] if own in held else None) for own in formulas]
    return ClusterSums(scores, sizes, informations)


def _formulas(objective: Objective) -> list[Formula]:
    components, mixing = objective.densities.components, objective.model.mixing
    predictors = components.predictors if isinstance(components, UnivariateDensities) else []
    found = [Formula(p.parameter.formula, p.place) for p in predictors if p.parameter.formula]
    if mixing.formula:  # each class but the first has coefficients, after the components' own
        terms = len(objective.model.designs[mixing.formula].basis)
        starts = range(components.size, objective.densities.size, terms)
        found += [Formula(mixing.formula, slice(start, start + terms)) for start in starts]
    return found


def _keys(rows: Rows) -> Totals:
    keys = np.unique(rows.known[CLUSTER])
    return (_ByCluster(keys, np.empty((len(keys), 0))),)


def _of_block(objective: Objective, theta: Array, formulas: list[Formula], rows: Rows) -> Totals:
    keys, adder = _adder(rows.known[CLUSTER][0], rows.weights[0])
    scores, shares = objective.scores(theta, rows)[0], np.ones((1, len(rows)))
    if objective.model.classes > 1:
        odds, total, _ = softmax(objective.log_joint(theta, rows))
        shares = odds[0] / total[0]
    products = []
    for formula in formulas:
        design = rows.designs[formula.text]
        curvature = _curvature(objective, theta, formula, rows, scores)
        products += [adder @ (design * (curvature * term)).T for term in design]
    if kinks := objective.kinks:  # on the fit, a residual's sign is that of its rounding error
        scores[np.ix_(kinks.mask(len(scores)), rows_on_fit(kinks, theta, rows)[0])] = 0.0
    return (_ByCluster(keys, np.hstack([adder @ scores.T, adder @ shares.T, *products])),)


def _curvature(
    objective: Objective, theta: Array, formula: Formula, rows: Rows, scores: Array
) -> Array:
    """How sharply each row's log-likelihood bends in the formula's predictor: a GLM's weights.

    A step in the coefficients changes a row's score by its design × curvature × (design · step).
    """
    design, place = rows.designs[formula.text], formula.place
    if objective.kinks and objective.kinks.mask(objective.size)[place].any():
        return np.ones(len(rows))
    step = np.zeros_like(theta)
    step[0, place] = _STEP * np.random.default_rng(0).standard_normal(formula.size)
    change = scores[place] - objective.scores(theta + step, rows)[0, place]
    curvature = (change * design).sum(0) / ((design**2).sum(0) * (step[0, place] @ design))
    return np.where(np.isfinite(curvature), np.maximum(curvature, 0.0), 0.0)
