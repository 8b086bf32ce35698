"""What every mixture shares: the E-step's softmax, and Louis' (1982) identity for its Hessian.

The Hessian is the one that known classes would give, weighted by the responsibilities, plus the
information that is missing for not knowing them.
"""

from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement
from typing import Protocol

import numpy as np

from pmle.arrays import Array
from pmle.backend.densities import Sums
from pmle.data.rows import BLOCK_FLOATS

NEGLIGIBLE = 1e-4  # a product of responsibilities, relative to the smaller weight
_FEW_SCORES = 20  # up to this many for a component, picking out the rows that matter saves little
_LEAST_CHUNK = 16  # rows

# (component, positions of rows) -> (batch, 1 + parameters, rows); the first is its log-weight's.
Scores = Callable[[int, Array | slice], Array]


def softmax(
    log_joint: Array, axis: int = 1, floor: float | None = None
) -> tuple[Array, Array, Array]:
    """In place: unnormalised responsibilities, their sum, and the log-density.

    A `floor` on the log-odds spares `exp` its slow path where it underflows.
    """
    top = np.maximum(log_joint.max(axis, keepdims=True), np.finfo(log_joint.dtype).min)
    log_joint -= top
    if floor is not None:
        np.maximum(log_joint, floor, out=log_joint)
    total = np.exp(log_joint, out=log_joint).sum(axis)
    return log_joint, total, top.squeeze(axis) + np.log(total)


def log_sum(terms: Sequence[Array]) -> tuple[Array, Array]:
    """log Σ exp(term), and each term's share of the sum along a new first axis."""
    odds, total, log_total = softmax(np.stack(np.broadcast_arrays(*terms)), axis=0)
    return log_total, odds / total


class ByPair(dict[tuple[int, int], Array]):
    """A block of a Hessian for each pair of components j <= k that share rows."""

    def __add__(self, other: "ByPair") -> "ByPair":
        common = {pair: self[pair] + other[pair] for pair in self if pair in other}
        return ByPair(self | other | common)

    def add_to(self, hessian: Array, coordinates: Sequence[Array]) -> None:
        for (j, k), block in self.items():
            hessian[:, coordinates[j][:, None], coordinates[k]] += block
            if j != k:
                hessian[:, coordinates[k][:, None], coordinates[j]] += block.mT


def missing_information(
    shares: Array, weights: Array, scores: Scores, negligible: Array | None = None, width: int = 0
) -> ByPair:
    """The covariance of the complete-data score over each row's class, summed over the rows.

    `shares` is (batch, components, rows). Rows where two components' shares have a covariance
    below the smaller of their `negligible` are skipped. `width` is the number of scores.
    """
    if negligible is None:
        return _of_all_pairs(
            shares, weights, [scores(k, slice(None)) for k in range(shares.shape[1])]
        )
    (batch, count, _), missing = shares.shape, ByPair()
    doubtful = np.flatnonzero((shares.max(1) < 1 - negligible.min()).any(0))
    shares, weights = shares.take(doubtful, -1), weights.take(doubtful, -1)
    if width < _FEW_SCORES:
        for part in chunks(len(doubtful), 2 * batch * count * width):
            own = [scores(k, doubtful[part]) for k in range(count)]
            missing += _of_all_pairs(shares[..., part], weights[..., part], own)
        return missing
    for j, k in combinations_with_replacement(range(count), 2):
        covariance = shares[:, j] * ((j == k) - shares[:, k])
        matter = np.flatnonzero((np.abs(covariance) > min(negligible[[j, k]])).any(0))
        for part in chunks(len(matter), batch * width):
            which = matter[part]
            root = np.sqrt(np.abs(covariance.take(which, -1)) * weights.take(which, -1))[:, None]
            left = scores(j, doubtful[which]) * root
            # With the same array on both sides, BLAS does half the work.
            right = left if j == k else scores(k, doubtful[which]) * -root
            missing[j, k] = missing.get((j, k), 0) + left @ right.mT
    return missing


def chunks(rows: int, width: int) -> list[slice]:
    size = max(BLOCK_FLOATS // width, _LEAST_CHUNK)
    return [slice(start, start + size) for start in range(0, rows, size)]


def _of_all_pairs(shares: Array, weights: Array, scores: list[Array]) -> ByPair:
    missing, roots = ByPair(), shares * np.sqrt(weights)[:, None]
    weighted = [own * roots[:, k, None] for k, own in enumerate(scores)]
    for j, k in combinations_with_replacement(range(len(scores)), 2):
        if j == k:
            variance = shares[:, k] * (1 - shares[:, k]) * weights
            missing[k, k] = (scores[k] * variance[:, None]) @ scores[k].mT
        else:
            missing[j, k] = -(weighted[j] @ weighted[k].mT)
    return missing


class Terms(Protocol):
    """One component on a block of rows."""

    @property
    def log_density(self) -> Array:
        """It broadcasts to (batch, rows)."""

    @property
    def coordinates(self) -> Array:
        """Those of theta that move it."""

    def add_derivatives(self, weights: Array, gradient: Array, hessian: Array) -> None:
        """Adds those of Σ weight × log-density, as far as the terms were made with them."""

    def fill_scores(self, scores: Array) -> None:
        """Writes into (batch, coordinates, rows)."""


def weighted_sum(by_row: Array, weights: Array) -> Array:
    """A value that is the same for every row stands as one number."""
    if by_row.shape[-1:] == weights.shape[-1:]:
        return np.vecdot(by_row, weights)
    return (by_row * weights.sum(-1, keepdims=True))[..., 0]


def log_joint(terms: Sequence[Terms], log_weights: Array, rows: int) -> Array:
    joint = np.empty((*log_weights.shape, rows))
    for k, own in enumerate(terms):
        np.add(own.log_density, log_weights[:, k, None], out=joint[:, k])
    return joint


def _component_scores(terms: Terms, batch: int, rows: int) -> Array:
    scores = np.empty((batch, 1 + len(terms.coordinates), rows))
    scores[:, 0] = 1
    terms.fill_scores(scores[:, 1:])
    return scores


def mixture_sums(
    terms: Sequence[Terms], log_weights: Array, weights: Array, size: int, order: int
) -> Sums:
    """Derivatives run over `size` coordinates, and then the components' log-weights."""
    batch, count = log_weights.shape
    gradient = np.zeros((batch, size + count if order else 0))
    side = size + count if order == 2 else 0
    hessian = np.zeros((batch, side, side))
    if count == 1:
        terms[0].add_derivatives(weights, gradient, hessian)
        value = weighted_sum(terms[0].log_density, weights) + np.zeros(batch)
        return Sums(value, gradient, hessian)
    rows = weights.shape[-1]
    odds, total, log_density = softmax(log_joint(terms, log_weights, rows))
    if order:
        shares = odds / total[:, None]
        weighted = shares * weights[:, None]
        gradient[:, size:] = weighted.sum(-1)
        for k, own in enumerate(terms):
            own.add_derivatives(weighted[:, k], gradient, hessian)
    if order == 2:
        missing = missing_information(
            shares, weights, lambda k, _: _component_scores(terms[k], batch, rows)
        )
        missing.add_to(hessian, [np.append(size + k, t.coordinates) for k, t in enumerate(terms)])
    return Sums(np.vecdot(log_density, weights), gradient, hessian)


def mixture_scores(terms: Sequence[Terms], log_weights: Array, size: int, rows: int) -> Array:
    """(batch, size + components, rows)"""
    batch, count = log_weights.shape
    scores = np.zeros((batch, size + count, rows))
    if count == 1:
        scores[:, terms[0].coordinates] = _component_scores(terms[0], batch, rows)[:, 1:]
        return scores
    odds, total, _ = softmax(log_joint(terms, log_weights, rows))
    for k, own in enumerate(terms):
        share = (odds[:, k] / total)[:, None]
        scores[:, np.append(size + k, own.coordinates)] += share * _component_scores(
            own, batch, rows
        )
    return scores
