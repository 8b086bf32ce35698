"""A model's log-likelihood in unit-free coordinates: all that solvers and samplers see of it."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property

import numpy as np

from pmle.arrays import Array
from pmle.backend.categorical import CategoricalDensities
from pmle.backend.coordinates import FAR, Box, Simplex
from pmle.backend.densities import Densities, Edge, EMSteps, Jacobian, Sums
from pmle.backend.em import RowwiseEM
from pmle.backend.gaussian.densities import GaussianDensities
from pmle.backend.gaussian.rowwise import RowwiseGaussians
from pmle.backend.latent.densities import LatentDensities
from pmle.backend.mixtures import softmax
from pmle.backend.reweighted import ReweightedDensities
from pmle.backend.terms import TermDensities
from pmle.backend.univariate.densities import UnivariateDensities
from pmle.backend.univariate.kinks import Kinks
from pmle.data.rows import Blocks, Rows, Totals
from pmle.families.continuous import NORMAL
from pmle.model import Model

_ROUNDING = 1e-12  # what a trip through a link and back can change, relatively
_NO_NOISE = -9.0  # log-odds from which a fit without noise is tried


def objective_for(model: Model, sample: Rows) -> "Objective":
    """The one place that chooses how a model's components are evaluated."""
    if not model.mixing.is_plain:
        return Objective(model, ReweightedDensities(model, _row_by_row(model.plain, sample)))
    if model.parts:
        return Objective(model, LatentDensities.for_rows(model, sample))
    if model.levels:
        return Objective(model, CategoricalDensities.for_rows(model, sample))
    if _is_gaussian(model, sample):
        return Objective(model, GaussianDensities.for_rows(model, sample))
    return Objective(model, UnivariateDensities(model, sample))


def _is_gaussian(model: Model, sample: Rows) -> bool:
    all_normal = all(component.family is NORMAL for component in model.univariate)
    seen_plainly = not (model.has_covariates or model.is_truncated) and sample.upper is None
    return model.is_mixture and all_normal and seen_plainly


def _row_by_row(model: Model, sample: Rows) -> TermDensities:
    if model.parts:
        return LatentDensities.for_rows(model, sample)
    if _is_gaussian(model, sample):
        return RowwiseGaussians.for_rows(model, sample)
    return UnivariateDensities(model, sample)


class Objective:
    """`theta` is (batch, size): the components' coordinates, and then the weights' log-odds."""

    def __init__(self, model: Model, densities: Densities, weights: Array | None = None) -> None:
        """`weights` are those of the centre; by default the free ones are equal."""
        self.model, self.densities = model, densities
        held = model.mixing.held
        if model.mixing.formula:  # the densities have the weights, and these equal ones cancel
            held, weights = np.full(model.classes, 1 / model.classes), None
        self.weights = Simplex(held)
        logits = self.weights.size
        self.size = densities.size + logits
        self.logits = slice(densities.size, self.size)
        start = np.zeros(logits) if weights is None else self.weights.logits_of(weights)
        self.centre = np.concatenate([densities.centre, start])
        self.reach = np.concatenate([densities.reach, np.ones(logits)])
        self.bounds = densities.bounds.joined(Box.around_zero(logits))
        self.box = densities.box.joined(Box.around_zero(logits, FAR))
        self.edges = list(densities.edges)
        if model.mixing.has_noise and logits and model.mixing.free[-1]:
            self.edges.append(Edge(self.size - 1, (len(model.entries) - 1,), 0.0, False, _NO_NOISE))
        self.held_edges: tuple[Edge, ...] = ()

    @property
    def em(self) -> EMSteps | None:
        densities = self.densities
        if isinstance(densities, TermDensities):
            return RowwiseEM(self.model, densities) if densities.has_m_step else None
        return densities.em

    @property
    def is_level(self) -> Array:
        """(size,): which coordinates are the log-odds of a categorical column's levels."""
        components = self.densities.components
        count = components.categorical.size if isinstance(components, LatentDensities) else 0
        return np.arange(self.size) < count

    def log_weights(self, theta: Array) -> Array:
        if self.model.classes == 1:
            return np.zeros((*theta.shape[:-1], 1))
        return self.weights.log(theta[..., self.logits])

    def evaluate(self, theta: Array, blocks: Blocks, order: int) -> Sums:
        """The log-likelihood with `order` derivatives, for a batch."""
        value, gradient, hessian = self.densities.sums(
            theta, self.log_weights(theta), blocks, order
        )
        own, size = self.densities.size, self.size
        if order and self.weights.size:  # from the log-weights to their log-odds, in place
            logits, sizes = theta[:, self.logits], gradient[:, own:]
            chain = self.weights.log_jacobian(logits)
            if order == 2:
                hessian[:, own:size] = chain.mT @ hessian[:, own:]
                hessian[:, :, own:size] = hessian[:, :, own:] @ chain
                hessian[:, own:size, own:size] += self.weights.curvature(logits, sizes)
            gradient[:, own:size] = (sizes[:, None] @ chain)[:, 0]
        return Sums(value, gradient[:, :size], hessian[:, :size, :size])

    def log_joint(self, theta: Array, rows: Rows) -> Array:
        """log P(component, row): (batch, components, rows)"""
        return self.densities.log_joint(theta, self.log_weights(theta), rows)

    def pointwise(self, theta: Array, rows: Rows) -> Array:
        """(batch, rows), unweighted."""
        joint = self.log_joint(theta, rows)
        return joint[:, 0] if self.model.classes == 1 else softmax(joint)[2]

    def sizes(self, theta: Array, blocks: Blocks) -> Array:
        """Each component's effective number of observations: (batch, components)"""

        def of_block(rows: Rows) -> Totals:
            odds, total, _ = softmax(self.log_joint(theta, rows))
            return (np.vecdot(odds, (rows.weights / total)[:, None]),)

        return blocks.sum(of_block, 4 * len(theta) * self.model.count)[0]

    def scores(self, theta: Array, rows: Rows) -> Array:
        """(batch, size, rows), unweighted."""
        scores = self.densities.scores(theta, self.log_weights(theta), rows)
        if self.weights.size:
            chain = self.weights.log_jacobian(theta[:, self.logits])
            scores[:, self.logits] = chain.mT @ scores[:, self.densities.size :]
        return scores[:, : self.size]

    def score_products(self, theta: Array, rows: Rows) -> Totals:
        """Σ weight × score scoreᵀ, for a batch."""
        scores = self.scores(theta, rows)
        return ((scores * rows.weights[:, None]) @ scores.mT,)

    def values(self, theta: Array) -> Array:
        """(..., entries): the parameters as users know them."""
        values = self.densities.values(theta[..., : self.densities.size])
        if len(self.model.weight_positions):
            values[..., self.model.weight_positions] = np.exp(self.log_weights(theta))
        return values

    def exact_values(self, theta: Array) -> Array:
        """For a batch, without the rounding that links give to held values, bounds and edges."""
        values = self.values(theta)
        if (on_bound := self.bounds.touches(theta)).any():
            for bound in self._value_bounds:
                is_on = np.isclose(values, bound, _ROUNDING, 0) & on_bound.any(1, keepdims=True)
                values = np.where(is_on, bound, values)
        for position, entry in enumerate(self.model.entries):
            if entry.fixed is not None:
                values[:, position] = entry.fixed
        for edge in self.held_edges:
            values[:, edge.positions] = edge.value
        return values

    @cached_property
    def _value_bounds(self) -> Array:
        bounds = np.array([entry.limits for entry in self.model.entries]).T
        for position, (lower, upper) in self.support_bounds.items():
            bounds[:, position] = lower, upper
        return bounds

    @property
    def support_bounds(self) -> dict[int, tuple[float, float]]:
        """By entry, where the data's extremes bound a parameter. Other data need other bounds."""
        densities = self.densities
        return densities.support_bounds if isinstance(densities, UnivariateDensities) else {}

    def jacobian(self, theta: Array) -> Jacobian:
        """d values / d theta: (..., entries, size), sparse if it is large."""
        own = self.densities.jacobian(theta[..., : self.densities.size])
        if not self.weights.size:
            return own
        by_logits = np.zeros((*own.shape[:-1], self.weights.size))
        by_logits[..., self.model.weight_positions, :] = self.weights.jacobian(
            theta[..., self.logits]
        )
        if isinstance(own, np.ndarray):
            return np.concatenate([own, by_logits], -1)
        from scipy.sparse import csr_array, hstack

        return hstack([own, csr_array(by_logits)], "csr")

    def theta_of(self, values: Array) -> Array:
        """Values at an edge of their range go to the edge of the box."""
        theta = self.densities.theta_of(values)
        if self.weights.size:
            logits = self.weights.logits_of(values[..., self.model.weight_positions])
            theta = np.concatenate([theta, logits], -1)
        return np.clip(theta, *self.box)

    def log_volume(self, theta: Array) -> Array:
        """log |d free values / d theta|, up to a constant."""
        own = self.densities.log_volume(theta[..., : self.densities.size])
        return own + self.weights.log_volume(theta[..., self.logits]) if self.weights.size else own

    def starting_values(self, labels: Array, rows: Rows, match_held: bool = False) -> Array:
        """One start for each assignment of rows to components (starts, rows)."""
        members = labels[:, None] == np.arange(self.model.count)[:, None]
        values = self.densities.starting_values(members, rows, match_held)
        if len(self.model.weight_positions):
            places = self.model.weight_positions
            values[:, places] = self.model.mixing.estimate(values[:, places])
        return values

    def is_collapsed(self, theta: Array) -> Array:
        """(batch,): whether a component has left by a side where no usable model lies."""
        outside = self.box.touches(theta) & ~self.bounds.touches(theta)
        outside[:, self.logits] = False
        for edge in self.densities.edges:
            outside[:, edge.coordinate] &= ~edge.is_near(theta)
        return outside.any(1) | self.densities.is_collapsed(self.values(theta))

    def near(self, values: Array) -> "Objective":
        """The same objective in coordinates that suit these values."""
        densities = self.densities.near(values)
        if densities is self.densities:
            return self
        weights = values[self.model.weight_positions] if self.model.is_mixture else None
        return Objective(self.model, densities, weights)

    def at_edges(self, edges: Sequence[Edge]) -> "Objective":
        """With these parameters held at the ends of their ranges too."""
        if not edges:
            return self
        other = copy(self)
        other.held_edges = (*self.held_edges, *edges)
        other.densities = self.densities.at_edges(other.held_edges)
        for edge in edges:
            end = other.box.upper if edge.is_upper else other.box.lower
            other.box = other.box.pinned(np.arange(self.size) == edge.coordinate, end)
        return other

    def at_values(self, values: Array) -> "Objective":
        """Held at each edge that the values lie on."""
        return self.at_edges([e for e in self.edges if values[e.positions[0]] == e.value])

    @property
    def kinks(self) -> Kinks | None:
        components = self.densities.components
        if self.model.has_kink and isinstance(components, UnivariateDensities):
            return Kinks(components)
        return None

    def smoothed(self, width: float) -> "Objective":
        """With kinks rounded over this width, in the data's units."""
        densities, other = self.densities, copy(self)
        assert isinstance(densities.components, UnivariateDensities)
        other.densities = smoothed = densities.components.smoothed(width)
        if isinstance(densities, ReweightedDensities):
            other.densities = densities.of(smoothed)
        return other
