"""How much each cluster decides its own fit, and the degrees of freedom that this leaves.

The fit leans towards each cluster, so its score is too small. Bell and McCaffrey (2002) divide the
score by the root of (1 - leverage), and match a chi-square to the variance that results.
Pustejovsky and Tipton (2018) do so for several contrasts at once. Both take rows as independent for
this purpose. Here the parameters are also taken in blocks: each formula, and each component's rest.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from pmle.arrays import Array
from pmle.uncertainty.wald import square_root

_ALONE = 0.999  # from this leverage, a cluster alone decides a direction, and has no score in it
_SLIGHT = 1e-3  # a leverage below this moves a score by under 0.05%
_MOST_CONTRASTS = 25  # of a term with more, this many stand for all in the costly part of its df
_NULL = 1e-10  # of the largest eigenvalue: rounding


class Parts(NamedTuple):
    """Of q contrasts. In Bell and McCaffrey's terms, clusters g and h have the q × q covariance
    (g = h) × own[g] - shared[g]ᵀ shared[h]."""

    own: Array  # (clusters, q, q)
    shared: Array  # (clusters, any, q)
    unseen: Array  # (q,): each one's variance in directions that a single cluster decides


class Leverage(Protocol):
    """Of the clusters, on one block of theta."""

    @property
    def place(self) -> Array | slice: ...

    @property
    def has_unseen(self) -> bool:
        """Whether a single cluster decides some direction."""

    def adjusted(self, scores: Array) -> Array:
        """(clusters, block)"""

    def parts(self, contrasts: Array) -> Parts:
        """`contrasts` is (block, q)."""


def _inflation(leverage: Array) -> Array:
    return (leverage < _ALONE) / np.sqrt(1 - np.minimum(leverage, _ALONE))


@dataclass(frozen=True)
class BySize:
    """Without covariates, a cluster's leverage is its share of the observations."""

    place: Array | slice
    shares: Array
    covariance: Array  # the model's, of the block
    unseen: Array | None = None  # the part of it that no score shows, if shares cannot tell

    @property
    def has_unseen(self) -> bool:
        return bool(self.shares.max() >= _ALONE or (self.unseen is not None and self.unseen.any()))

    def adjusted(self, scores: Array) -> Array:
        return scores * _inflation(self.shares)[:, None]

    def parts(self, contrasts: Array) -> Parts:
        read = contrasts.any(1)
        variance = contrasts[read].T @ self.covariance[np.ix_(read, read)] @ contrasts[read]
        shares = self.shares[:, None, None]
        unseen = np.diag(variance) * (self.shares.max() >= _ALONE)
        if self.unseen is not None:
            unseen = unseen + np.diag(contrasts.T @ self.unseen @ contrasts)
        own = shares * _inflation(shares) ** 2 * variance
        return Parts(own, shares * _inflation(shares) * square_root(variance).T, unseen)


def of_large_formula(place: slice, shares: Array, covariance: Array, scores: Array) -> BySize:
    """Where no cluster has a score in some direction, one of them alone must decide it."""
    root = square_root(covariance)
    whitened = scores @ root
    spreads, axes = np.linalg.eigh(whitened.T @ whitened)
    unseen = root @ axes[:, spreads <= _NULL * max(spreads[-1], 1.0)]
    return BySize(place, shares, covariance, unseen @ unseen.T)


class ByDesign:
    """For a formula's coefficients, in coordinates where their information is the identity."""

    def __init__(self, place: slice, informations: Array, covariance: Array) -> None:
        self.place = place
        spreads, axes = np.linalg.eigh(informations.sum(0))
        roots = np.sqrt(np.maximum(spreads, _NULL**2 * max(spreads[-1], 1.0)))
        self._root, self._whiten = axes * roots, (axes / roots).T
        self._unit = np.sqrt(np.trace(self._root.T @ covariance @ self._root) / len(roots))
        self._leverages = self._whiten @ informations @ self._whiten.T
        self._notable = np.flatnonzero(np.einsum("gii->g", self._leverages) > _SLIGHT)
        leverages, axes = np.linalg.eigh(self._leverages[self._notable])
        self._inflations = (axes * _inflation(leverages)[:, None]) @ axes.mT
        self._alone = axes.mT[leverages >= _ALONE]
        self.has_unseen = bool(len(self._alone))

    def _inflated(self, whitened: Array) -> Array:
        """(clusters, block, q)"""
        inflated = whitened.copy()
        inflated[self._notable] = self._inflations @ whitened[self._notable]
        return inflated

    def adjusted(self, scores: Array) -> Array:
        return self._inflated((scores @ self._whiten.T)[..., None])[..., 0] @ self._root.T

    def parts(self, contrasts: Array) -> Parts:
        whitened = self._unit * self._whiten @ contrasts
        inflated = self._inflated(np.tile(whitened, (len(self._leverages), 1, 1)))
        shared = self._leverages @ inflated
        return Parts(inflated.mT @ shared, shared, ((self._alone @ whitened) ** 2).sum(0))


def degrees_of_freedom(own: Array, shared: Array) -> float:
    """Of the Wishart distribution that has the mean and the total variance of the contrasts'
    estimated covariance. For one contrast this is Satterthwaite's rule."""
    count = own.shape[-1]
    spreads, axes = np.linalg.eigh((own - shared.mT @ shared).sum(0))
    if not spreads[0] > 0:
        return np.nan
    whiten = axes / np.sqrt(spreads)
    own, shared = whiten.T @ own @ whiten, shared @ whiten
    same = shared.mT @ shared
    variance = _spread(own - same) - _spread(same)
    some = range(0, count, math.ceil(count / _MOST_CONTRASTS))
    for contrast in some:  # every pair of clusters, without a matrix of all the pairs
        products = np.tensordot(shared[..., contrast], shared, (0, 0))
        variance += (products * (products + products.swapaxes(0, 1))).sum() * count / len(some)
    return count * (count + 1) / variance


def _spread(matrices: Array) -> float:
    return float((matrices**2).sum() + (np.einsum("gii->g", matrices) ** 2).sum())
