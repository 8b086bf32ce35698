"""Densities that are evaluated row by row, one component at a time."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.backend import mixtures
from pmle.backend.densities import Densities, Sums
from pmle.backend.mixtures import Terms
from pmle.data.rows import Blocks, Rows, Totals

TermsAndDivisor = tuple[Sequence[Terms], Sequence[Terms]]


class TermDensities(Densities):
    floats_per_row: int  # that one member of a batch keeps alive
    has_m_step = False  # if so, it also has `maximise`, `units` and `feasible`

    @abstractmethod
    def terms(self, theta: Array, rows: Rows, order: int) -> Sequence[Terms]:
        """One for each component, with `order` derivatives."""

    def with_divisor(self, theta: Array, rows: Rows, order: int) -> TermsAndDivisor:
        """The terms; and, if the likelihood is a ratio of two mixtures, those of the second."""
        return self.terms(theta, rows, order), []

    def divisor_weights(self, rows: Rows) -> Array:
        return rows.weights

    def maximise(self, values: Array, memberships: Array, rows: Rows) -> Array:
        """The M-step, from weighted responsibilities (batch, components, rows)."""
        raise NotImplementedError

    def units(self, values: Array) -> Array:
        """A scale for each entry, so that steps in different entries can be compared."""
        raise NotImplementedError

    def feasible(self, values: Array) -> Array:
        return values

    def _block(self, theta: Array, log_weights: Array, order: int, rows: Rows) -> Totals:
        terms, divisor = self.with_divisor(theta, rows, order)
        sums = mixtures.mixture_sums(terms, log_weights, rows.weights, self.size, order)
        if not divisor:
            return sums
        weights = self.divisor_weights(rows)
        divided_by = mixtures.mixture_sums(divisor, log_weights, weights, self.size, order)
        return tuple(map(np.subtract, sums, divided_by))

    def sums(self, theta: Array, log_weights: Array, blocks: Blocks, order: int) -> Sums:
        block = partial(self._block, theta, log_weights, order)
        return Sums(*blocks.sum(block, len(theta) * self.floats_per_row))

    def log_joint(self, theta: Array, log_weights: Array, rows: Rows) -> Array:
        terms, divisor = self.with_divisor(theta, rows, 0)
        joint = mixtures.log_joint(terms, log_weights, len(rows))
        if divisor:
            _, _, log_divisor = mixtures.softmax(
                mixtures.log_joint(divisor, log_weights, len(rows))
            )
            joint -= log_divisor[:, None]
        return joint

    def scores(self, theta: Array, log_weights: Array, rows: Rows) -> Array:
        terms, divisor = self.with_divisor(theta, rows, 1)
        scores = mixtures.mixture_scores(terms, log_weights, self.size, len(rows))
        if divisor:
            scores -= mixtures.mixture_scores(divisor, log_weights, self.size, len(rows))
        return scores
