"""Any components' densities under known labels, beside noise, or with a formula on the weights.

The components are those of `model.plain`. A label or a formula multiplies each one's density by a
factor, and the noise is one more term. A formula's weights are a ratio, so they add a divisor.
"""

from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np

from pmle.arrays import Array
from pmle.backend.coordinates import Box
from pmle.backend.densities import Edge, Jacobian
from pmle.backend.mixtures import Terms, softmax
from pmle.backend.terms import TermDensities, TermsAndDivisor
from pmle.backend.weights import Constant, LogOdds, Product, log_odds, whitened_coefficients
from pmle.data.rows import Rows
from pmle.errors import Finding
from pmle.model import Model

_FIRST_NOISE = (0.02, 0.3)  # the noise's share of the rows, from the first start to the last
_LOGIT_STEPS = 3  # in one M-step


class ReweightedDensities(TermDensities):
    """Its coordinates are the components', and then any formula's whitened coefficients."""

    def __init__(self, model: Model, components: TermDensities) -> None:
        self.model, self.formula = model, model.mixing.formula
        self._to_full = np.zeros(len(model.plain.entries), int)
        self._to_full[~model.plain.is_weight] = np.flatnonzero(~model.is_weight)
        self.basis, self._reach = np.empty((0, 0)), np.empty(0)
        if self.formula:
            design = model.designs[self.formula]
            self.basis, self._reach = design.basis, np.tile(design.reach, model.classes - 1)
        self._adopt(components)

    def _adopt(self, components: TermDensities) -> None:
        self._components, extra = components, len(self._reach)
        self.size = components.size + extra
        self.centre = np.concatenate([components.centre, np.zeros(extra)])
        self.reach = np.concatenate([components.reach, self._reach])
        self.bounds = components.bounds.joined(Box.around_zero(extra))
        self.box = components.box.joined(Box.around_zero(extra))
        self.cost, self.has_m_step = components.cost + extra, components.has_m_step
        self.floats_per_row = components.floats_per_row + 4 * self.model.classes + extra
        self.edges = [
            edge._replace(positions=tuple(self._to_full[list(edge.positions)].tolist()))
            for edge in components.edges
        ]

    @property
    def components(self) -> TermDensities:
        return self._components

    def of(self, components: TermDensities) -> Self:
        if components is self.components:
            return self
        other = copy(self)
        other._adopt(components)
        return other

    def near(self, values: Array) -> Self:
        return self.of(self.components.near(self.model.to_plain(values)))

    def at_edges(self, edges: Sequence[Edge]) -> Self:
        own = [edge for edge, ours in zip(self.components.edges, self.edges) if ours in edges]
        return self.of(self.components.at_edges(own))

    def _coefficients(self, theta: Array) -> Array:
        own = theta[..., self.components.size : self.size]
        return own.reshape(*own.shape[:-1], self.model.classes - 1, len(self.basis))

    def _log_odds(self, theta: Array, rows: Rows) -> list[Terms]:
        design = rows.designs[self.formula or ""]
        odds = log_odds(self._coefficients(theta), design)
        places = self._coefficients(np.arange(self.size))
        others = [LogOdds(odds[:, k], place, design) for k, place in enumerate(places, 1)]
        return [Constant(odds[:, 0]), *others]

    def terms(self, theta: Array, rows: Rows, order: int) -> Sequence[Terms]:
        return self.with_divisor(theta, rows, order)[0]

    def with_divisor(self, theta: Array, rows: Rows, order: int) -> TermsAndDivisor:
        mixing, own = self.model.mixing, theta[:, : self.components.size]
        terms, divisor = self.components.with_divisor(own, rows, order)
        factors = [[term] for term in terms]
        if mixing.has_noise:
            factors.append([Constant(mixing.log_noise(rows))])
        if mixing.labels:
            for own_factors, allowed in zip(factors, mixing.log_allowed(rows).swapaxes(0, 1)):
                own_factors.append(Constant(allowed))
        if self.formula:
            odds = self._log_odds(theta, rows)
            factors = [[*own_factors, term] for own_factors, term in zip(factors, odds)]
            divisor = [Product(pair) for pair in zip(divisor, odds)] or odds
        return [Product(own_factors) for own_factors in factors], divisor

    def _with_coefficients(self, plain: Array, whitened: Array) -> Array:
        values = self.model.from_plain(plain)
        if self.formula:
            coefficients = whitened @ self.basis.T
            values[..., self.model.is_weight] = coefficients.reshape(*plain.shape[:-1], -1)
        return values

    def values(self, theta: Array) -> Array:
        plain = self.components.values(theta[..., : self.components.size])
        return self._with_coefficients(plain, self._coefficients(theta))

    def jacobian(self, theta: Array) -> Jacobian:
        size, is_weight = self.components.size, self.model.is_weight
        plain = self.components.jacobian(theta[..., :size])
        plain = plain if isinstance(plain, np.ndarray) else plain.toarray()
        jacobian = np.zeros((*plain.shape[:-2], len(is_weight), self.size))
        jacobian[..., ~is_weight, :size] = plain[..., ~self.model.plain.is_weight, :]
        if self.formula:
            jacobian[..., is_weight, size:] = np.kron(np.eye(self.model.classes - 1), self.basis)
        return jacobian

    def theta_of(self, values: Array) -> Array:
        theta = self.components.theta_of(self.model.to_plain(values))
        if not self.formula:
            return theta
        whitened = whitened_coefficients(self.model, values).reshape(*values.shape[:-1], -1)
        return np.concatenate([theta, whitened], -1)

    def log_volume(self, theta: Array) -> Array:
        return self.components.log_volume(theta[..., : self.components.size])

    def starting_values(self, members: Array, rows: Rows, match_held: bool) -> Array:
        model = self.model
        if model.mixing.labels:
            known = model.mixing.known_classes(rows)[:, None]
            labelled = known == np.arange(model.count)[:, None]
            members = np.where(known < 0, members, labelled)
            if match_held:  # the first start trusts the labels alone, where a class has any
                members[0] = np.where(labelled[0].any(1, keepdims=True), labelled[0], members[0])
        plain = self.components.starting_values(
            members, rows, match_held and not model.mixing.labels
        )
        memberships = members * rows.weights[:, None]
        if model.mixing.has_noise:
            shares = np.geomspace(*_FIRST_NOISE, len(members))[:, None, None]
            memberships = np.concatenate([memberships, shares * rows.weights[:, None]], 1)
        if not self.formula:
            values = model.from_plain(plain)
            values[:, model.is_weight] = np.maximum(memberships.sum(-1), rows.weights.min())
            return values
        zeros = np.zeros((len(plain), model.classes - 1, len(self.basis)))
        return self._with_coefficients(plain, self._towards_logit_fit(zeros, memberships, rows))

    def _towards_logit_fit(self, coefficients: Array, memberships: Array, rows: Rows) -> Array:
        """Steps that never lower the likelihood, by Böhning's (1992) bound on its curvature."""
        design, totals = rows.designs[self.formula or ""], memberships.sum(1, keepdims=True)
        inverse = np.linalg.pinv(design * totals @ design.T, hermitian=True)
        for _ in range(_LOGIT_STEPS):
            odds, total, _ = softmax(log_odds(coefficients, design))
            score = (memberships - odds / total[:, None] * totals)[:, 1:] @ design.T
            coefficients = coefficients + 2 * (score + score.sum(1, keepdims=True)) @ inverse
        return coefficients

    def maximise(self, values: Array, memberships: Array, rows: Rows) -> Array:
        model = self.model
        plain = self.components.maximise(
            model.to_plain(values), memberships[:, : model.count], rows
        )
        if not self.formula:
            return model.from_plain(plain)
        stepped = self._towards_logit_fit(whitened_coefficients(model, values), memberships, rows)
        return self._with_coefficients(plain, stepped)

    def units(self, values: Array) -> Array:
        units = self.model.from_plain(self.components.units(self.model.to_plain(values)))
        if self.formula:
            lengths = np.linalg.norm(self.basis, axis=1)
            units[:, self.model.is_weight] = np.tile(lengths, self.model.classes - 1)
        return units

    def feasible(self, values: Array) -> Array:
        own = self.model.from_plain(self.components.feasible(self.model.to_plain(values)))
        return np.where(self.model.is_weight, values, own)

    def clustering_space(self, rows: Rows) -> Array:
        return self.components.clustering_space(rows)

    def is_collapsed(self, values: Array) -> Array:
        return self.components.is_collapsed(self.model.to_plain(values))

    def cause_of_collapse(self, rows: Rows) -> Finding | None:
        return self.components.cause_of_collapse(rows)
