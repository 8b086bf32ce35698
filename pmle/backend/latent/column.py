"""One column of numbers among latent classes: its family's densities, around its empty cells."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np

from pmle.arrays import Array
from pmle.backend.densities import Edge
from pmle.backend.mixtures import Terms, weighted_sum
from pmle.backend.univariate.densities import UnivariateDensities
from pmle.data.rows import Rows
from pmle.families.continuous import NORMAL
from pmle.families.discrete import POISSON
from pmle.model.model import Measured

# Of the M-step, in theta. A step that loses is tried again at the next share of its length.
_LONGEST_STEP = 2.0
_SHARES_OF_STEP = (1.0, 0.25, 0.03)
_LEAST_CURVATURE = 1e-10  # of the greatest
_ROUNDING = 1e-9  # what a trip to the values and back can change theta by


@dataclass(frozen=True)
class _Terms:
    """A family's terms, moved to their place in theta. An empty cell adds nothing."""

    own: Terms
    place: slice
    is_seen: Array  # (batch, rows)

    @property
    def log_density(self) -> Array:
        return np.where(self.is_seen, self.own.log_density, 0.0)

    @property
    def coordinates(self) -> Array:
        return self.place.start + self.own.coordinates

    def add_derivatives(self, weights: Array, gradient: Array, hessian: Array) -> None:
        place = self.place
        self.own.add_derivatives(
            weights * self.is_seen, gradient[:, place], hessian[:, place, place]
        )

    def fill_scores(self, scores: Array) -> None:
        self.own.fill_scores(scores)
        scores *= self.is_seen[:, None]


class Column:
    """Methods take the whole model's theta, values and rows."""

    def __init__(self, measured: Measured, sample: Rows, first: int) -> None:
        """`first` is where its coordinates begin."""
        self.measured = measured
        self._stand_in = measured.stand_in(sample)
        self.densities = UnivariateDensities(measured.model, self.rows(sample))
        self.place = slice(first, first + self.densities.size)
        # Its model's entries, less the weights; and where those stand in the whole model.
        self.own = np.delete(np.arange(len(measured.entries)), measured.model.weight_positions)
        self.entries = measured.entries[self.own]
        self.edges = [
            edge._replace(
                coordinate=first + edge.coordinate,
                positions=tuple(measured.entries[list(edge.positions)].tolist()),
            )
            for edge in self.densities.edges
        ]

    def rows(self, rows: Rows) -> Rows:
        return self.measured.rows(rows, self._stand_in)

    def at_edges(self, edges: Sequence[Edge]) -> Self:
        held = [own for own, edge in zip(self.densities.edges, self.edges) if edge in edges]
        other = copy(self)
        other.densities = self.densities.at_edges(held)
        return other

    def terms(self, theta: Array, rows: Rows, order: int) -> list[_Terms]:
        is_seen = ~np.isnan(rows.y[:, self.measured.column])
        each = self.densities.terms(theta[:, self.place], self.rows(rows), order)
        return [_Terms(own, self.place, is_seen) for own in each]

    def values(self, theta: Array) -> Array:
        """Of its `entries`, from its own coordinates."""
        return self.densities.values(theta)[..., self.own]

    def theta_of(self, values: Array) -> Array:
        """Its own coordinates, inside its box."""
        theta = self.densities.theta_of(values[..., self.measured.entries])
        return np.clip(theta, *self.densities.box)

    def is_collapsed(self, values: Array) -> Array:
        """Whether a class has shrunk as far as the box allows, with no floor or edge there."""
        lower = self.densities.box.lower
        at_end = (self.theta_of(values) <= lower + _ROUNDING) & (
            lower > self.densities.bounds.lower
        )
        at_end[:, [edge.coordinate for edge in self.densities.edges]] = False
        return at_end.any(1)

    def improved(self, values: Array, memberships: Array, rows: Rows) -> Array:
        """Its entries after an M-step, from weighted responsibilities (batch, classes, rows)."""
        if not self.densities.size:
            return self.values(self.theta_of(values))
        weights = memberships * ~np.isnan(rows.y[:, None, self.measured.column])
        if self.measured.model.univariate[0].family in (NORMAL, POISSON):
            return self._by_moments(values[:, self.measured.entries], weights, self.rows(rows))
        return self._by_newton(self.theta_of(values), weights, self.rows(rows))

    def _by_moments(self, values: Array, weights: Array, rows: Rows) -> Array:
        """mu is the mean and any sigma the spread about it, as far as the box allows."""
        model, weights = self.measured.model, weights.astype(float, copy=False)
        sizes = weights.sum(-1)

        def set_to(name: str, totals: Array, power: float) -> Array:
            places = [model.places[k, name].start for k in range(model.count)]
            values[:, places] = np.where(sizes > 0, (totals / sizes) ** power, values[:, places])
            theta = np.clip(self.densities.theta_of(values), *self.densities.box)
            values[:] = self.densities.values(theta)
            return values[:, places]

        mu = set_to("mu", np.vecdot(weights, rows.y), 1)
        if model.univariate[0].family is NORMAL:
            set_to("sigma", np.vecdot(weights, (rows.y - mu[..., None]) ** 2), 0.5)
        return values[:, self.own]

    def _by_newton(self, theta: Array, weights: Array, own: Rows) -> Array:
        """One Newton step in each class serves as an M-step (Lange, 1995).

        Few families have a closed form, and estimates by moments would lead EM off the maximum.
        """
        box = self.densities.box
        gradient, hessian = np.zeros(theta.shape), np.zeros((*theta.shape, theta.shape[1]))
        terms = self.densities.terms(theta, own, 2)
        for k, each in enumerate(terms):
            each.add_derivatives(weights[:, k], gradient, hessian)
        is_held = np.where(
            gradient < 0, theta <= box.lower + _ROUNDING, theta >= box.upper - _ROUNDING
        )
        step = _newton_steps(gradient, hessian, ~is_held, len(terms))
        before, is_open = _expected(terms, weights), np.ones(weights.shape[:2], bool)
        for share in _SHARES_OF_STEP:
            runs = np.flatnonzero(is_open.any(1))
            if not len(runs):
                break
            trial = np.clip(theta[runs] + share * step[runs], *box)
            after = _expected(self.densities.terms(trial, own.members(runs), 0), weights[runs])
            gains = is_open[runs] & (after >= before[runs] - _ROUNDING)
            theta[runs] = np.where(
                gains.repeat(trial.shape[1] // len(terms), 1), trial, theta[runs]
            )
            is_open[runs] &= ~gains
        return self.values(theta)

    def starting_values(self, members: Array, rows: Rows) -> Array:
        own = self.rows(rows)
        start = self.densities.starting_values(members, own, False)
        return self.values(np.clip(self.densities.theta_of(start), *self.densities.box))

    def clustering_space(self, rows: Rows) -> Array:
        return self.densities.clustering_space(self.rows(rows))


def _expected(terms: Sequence[Terms], weights: Array) -> Array:
    """(batch, components): the log-likelihood if the classes had these rows."""
    logs = (np.where(weights[:, k] > 0, own.log_density, 0.0) for k, own in enumerate(terms))
    return np.stack([weighted_sum(log, weights[:, k]) for k, log in enumerate(logs)], 1)


def _newton_steps(gradient: Array, hessian: Array, is_free: Array, count: int) -> Array:
    """Uphill even where the curvature is not a maximum's. Each class has a block of its own."""
    batch, each = len(gradient), gradient.shape[1] // count
    hessian = np.where(is_free[:, None] & is_free[..., None], hessian, 0.0)
    blocks = np.einsum("bkikj->bkij", hessian.reshape(batch, count, each, count, each))
    curvatures, axes = np.linalg.eigh(np.nan_to_num(blocks, posinf=0.0, neginf=0.0))
    curvatures = np.abs(curvatures)
    curvatures += _LEAST_CURVATURE * curvatures.max(-1, keepdims=True) + np.finfo(float).tiny
    slopes = np.where(is_free, gradient, 0.0).reshape(batch, count, each)
    lengths = np.clip(np.vecmat(slopes, axes) / curvatures, -_LONGEST_STEP, _LONGEST_STEP)
    return np.matvec(axes, np.nan_to_num(lengths)).reshape(batch, -1)
