"""The densities of any families, with formulas, censoring and truncation."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from pmle.arrays import Array
from pmle.backend import mixtures
from pmle.backend.densities import Edge
from pmle.backend.terms import TermDensities, TermsAndDivisor
from pmle.backend.univariate import rowwise, starts
from pmle.backend.univariate.derivatives import Derivatives
from pmle.backend.univariate.predictors import Predictors
from pmle.backend.univariate.rowwise import Free, Part
from pmle.backend.univariate.terms import PredictorTerms
from pmle.data.rows import Rows
from pmle.model import Model
from pmle.model.observation import Window

_NEWTON_COST = 4.0  # for each coordinate, measured against EM
_FLOATS_PER_COMPONENT = 6  # that a kernel keeps alive for each row


class UnivariateDensities(Predictors, TermDensities):
    def __init__(self, model: Model, sample: Rows) -> None:
        super().__init__(model, sample)
        self.edges = self.usable_edges()
        self.cost = _NEWTON_COST * (self.size + model.mixing.free_count) + 1
        self.floats_per_row = _FLOATS_PER_COMPONENT * model.count + self.size // 2
        self._held: Mapping[int, float] = {}  # coordinate -> the edge where it is held
        self._smoothing: Array | None = None

    def smoothed(self, width: float) -> Self:
        other = copy(self)
        other._smoothing = np.array(width)
        return other

    def at_edges(self, edges: Sequence[Edge]) -> Self:
        other = copy(self)
        other._held = {edge.coordinate: edge.value for edge in edges}
        return other

    def parts(self, theta: Array, rows: Rows) -> list[Part]:
        linear = [predictor.at(theta, rows) for predictor in self.predictors]
        parts = []
        for k, component in enumerate(self.model.univariate):
            inputs, free, held = {}, {}, {}
            for p in component.parameters:
                key = self.keys.get((k, p.name))
                value = p.fixed if key is None else self._held.get(self.predictors[key].place.start)
                if value is not None:
                    inputs[p.name] = held[p.name] = np.full((1, 1), value)
                elif key is not None:
                    inputs[p.name] = linear[key]
                    free[p.name] = Free(key, p.link, self.predictors[key].unit)
                elif p.column:
                    inputs[p.name] = rows.known[p.column]
            if (rate := self.model.can_be_flat.get(k)) in held:
                inputs[rate] = self.model.usable_rate(held[rate])
            family = component.family.at(held) if held else component.family
            free = {name: slot for name, slot in free.items() if name in family.parameters}
            parts.append(Part(family, inputs, free))
        return parts

    def chained(self, derivatives: Derivatives, rows: Rows) -> PredictorTerms:
        return PredictorTerms(derivatives, self.predictors, rows)

    def information(
        self, by_row: Mapping[tuple[int, int], Array], theta: Array, rows: Rows
    ) -> Array:
        """(batch, size, size), from each row's information on each pair of predictors."""
        hessian = np.zeros((len(theta), self.size, self.size))
        second = {pair: -own for pair, own in by_row.items()}
        terms = self.chained(Derivatives(np.zeros((1, 1)), {}, second), rows)
        terms.add_derivatives(rows.weights, np.empty(0), hessian)
        return -hessian

    def terms(self, theta: Array, rows: Rows, order: int) -> Sequence[mixtures.Terms]:
        return self.with_divisor(theta, rows, order)[0]

    def with_divisor(self, theta: Array, rows: Rows, order: int) -> TermsAndDivisor:
        """Truncation divides by the likelihood of a row that is only known to be in the window."""
        parts, window = self.parts(theta, rows), self.model.window(rows)
        if window and self.model.truncates_each:
            each = (self._truncated(k, part, rows, window, order) for k, part in enumerate(parts))
            return [self.chained(d, rows) for d in each], []
        # A lone family's rows were checked against its support.
        seen = rowwise.log_likelihoods(parts, rows, window, order, self._smoothing, len(parts) > 1)
        inside = [rowwise.probability(part, *window, order) for part in parts] if window else []
        return [self.chained(d, rows) for d in seen], [self.chained(d, rows) for d in inside]

    def _truncated(self, k: int, part: Part, rows: Rows, window: Window, order: int) -> Derivatives:
        """The rows under one component, given that they are in the window."""
        if origin := self.model.univariate[k].origin:  # from 0, a far window would cost digits
            upper = None if rows.upper is None else rows.upper - origin
            rows = replace(rows, y=rows.y - origin, upper=upper)
            window = window[0] - origin, window[1] - origin
        guard = self.model.count > 1
        (seen,) = rowwise.log_likelihoods([part], rows, window, order, self._smoothing, guard)
        inside = rowwise.probability(part, *window, order)
        return seen.merge(inside, np.subtract).only_where(inside.value != -np.inf)

    def divisor_weights(self, rows: Rows) -> Array:
        return rows.weights if self.model.has_covariates else rows.weights.sum(-1, keepdims=True)

    def starting_values(self, members: Array, rows: Rows, match_held: bool) -> Array:
        return starts.starting_values(self, members, rows)

    def clustering_space(self, rows: Rows) -> Array:
        return starts.evenly_spread(self.model, rows)[None]
