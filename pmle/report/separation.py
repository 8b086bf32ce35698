"""The columns and the directions in which a mixture's classes differ most."""

from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.model.gaussians import Gaussians

_NEGLIGIBLE = 1e-8  # an eigenvalue that is only rounding, where the classes' variance is 1


class Projection(NamedTuple):
    """Along each direction, the classes' pooled variance is 1."""

    centre: Array  # (columns,)
    directions: Array  # (2, columns)
    shares: Array  # (2,): of the variance between the classes' means; 0 if they do not differ

    def of(self, points: Array) -> Array:
        """(columns, rows) -> (2, rows)"""
        return self.directions @ (points - self.centre[:, None])


class Profile(NamedTuple):
    """The classes' moments in some variables: a column of numbers, or a 0 or 1 for each level."""

    w: Array  # (classes,)
    means: Array  # (classes, variables)
    variances: Array  # (classes, variables)

    @property
    def mean(self) -> Array:
        return np.average(self.means, 0, self.w)

    @property
    def between(self) -> Array:
        """The variance of the classes' means."""
        return np.average((self.means - self.mean) ** 2, 0, self.w)

    @property
    def variance(self) -> Array:
        return self.between + np.average(self.variances, 0, self.w)

    @property
    def share_between(self) -> float:
        """The correlation ratio η² or, for levels, Goodman and Kruskal's τ."""
        total = self.variance.sum()
        return float(self.between.sum() / total) if total > 0 else 0.0


def discriminant(mixture: Gaussians) -> Projection:
    """Fisher's two leading directions. No column's unit has any effect on them.

    Two classes' means give only one. The next is then where the covariances differ most (Scrucca,
    2010) or, if they are equal, the one that explains most of the standardised columns.
    """
    w = mixture.w / mixture.w.sum()
    overall = Profile(w, mixture.mu, mixture.variances)
    centre, unit = overall.mean, np.sqrt(overall.variance)
    means, covariances = (mixture.mu - centre) / unit, mixture.cov / np.outer(unit, unit)
    root = np.linalg.cholesky(np.average(covariances, 0, w))
    whiten, identity = np.linalg.inv(root), np.eye(len(centre))
    means, departures = means @ whiten.T, whiten @ covariances @ whiten.T - identity
    between = means.T * w @ means
    found = np.empty((0, len(centre)))
    for matrix in (between, np.average(departures @ departures, 0, w), root.T @ root, identity):
        rest = identity - found.T @ found
        sizes, vectors = np.linalg.eigh(rest @ matrix @ rest)
        leading = vectors.T[sizes > _NEGLIGIBLE * max(sizes[-1], 1)][::-1]
        found = np.concatenate([found, leading])[:2]
    apart = np.diag(found @ between @ found.T)
    shares = np.where(apart > _NEGLIGIBLE, apart / max(np.trace(between), _NEGLIGIBLE), 0)
    sign = np.where(found @ means[0] > 0, -1, 1)[:, None]  # the first class lies at the lower left
    return Projection(centre, sign * found @ whiten / unit, shares)
