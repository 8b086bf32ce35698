"""The objective for every family: pointwise derivatives, contracted with weights and designs."""

from collections.abc import Mapping
from copy import copy
from functools import partial
from typing import Self

import numpy as np

from pmle.arrays import Array
from pmle.backend import rowwise
from pmle.backend.jets import Jet
from pmle.backend.layout import Layout
from pmle.backend.likelihood import Box, Sums
from pmle.backend.rowwise import Free, Limits, Part
from pmle.data.rows import Blocks, Rows, Totals
from pmle.model.suitability import truncation_limits


class GeneralLikelihood(Layout):
    """Derivatives are keyed by predictor, and after those by each component's log-weight."""

    edges: Mapping[int, float] = {}  # predictor -> the edge of its range where it is held
    smoothing: Array | None = None  # the width over which kinks are rounded, in the data's units

    def smoothed(self, width: float) -> Self:
        other = copy(self)
        other.smoothing = np.array(width)
        return other

    def at_edges(self, edges: Mapping[int, float], theta: Array) -> Self:
        other = copy(self)
        other.edges = edges
        pinned = np.isin(np.arange(self.size), [self.predictors[key].place.start for key in edges])
        other.box = Box(*(np.where(pinned, theta, limit) for limit in self.box))
        return other

    def at_values(self, values: Array, theta: Array) -> Self:
        """Held at each edge that the values lie on."""
        edges = {}
        for (k, name), key in self.keys.items():
            value = values[self.model.places[k, name].start]
            on_edge = (name, value) in self.model.components[k].family.limits
            if on_edge and not self.predictors[key].parameter.formula:
                edges[key] = value
        return self.at_edges(edges, theta)

    def parts(self, theta: Array, rows: Rows) -> list[Part]:
        predictors = [self.predict(predictor, theta, rows) for predictor in self.predictors]
        log_weights = self.weights.log(theta) if self.model.count > 1 else None
        parts = []
        for k, component in enumerate(self.model.components):
            inputs, free, held = {}, {}, {}
            for p in component.parameters:
                key = self.keys.get((k, p.name), -1)
                if key >= 0 and key not in self.edges:
                    inputs[p.name] = predictors[key]
                    free[p.name] = Free(key, p.link, self.predictors[key].unit)
                elif p.column:
                    inputs[p.name] = rows.known[p.column]
                else:
                    inputs[p.name] = held[p.name] = np.full((1, 1), self.edges.get(key, p.fixed))
            family = component.family.at(held) if held else component.family
            free = {name: slot for name, slot in free.items() if name in family.parameters}
            log_weight = None if log_weights is None else log_weights[:, k, None]
            weight_key = len(predictors) + k if self.weights.size else None
            parts.append(Part(family, inputs, free, log_weight, weight_key))
        return parts

    def limits(self, rows: Rows) -> Limits | None:
        return truncation_limits(self.model, rows) if self.model.is_truncated else None

    def jet(self, theta: Array, rows: Rows, order: int) -> Jet:
        parts = self.parts(theta, rows)
        return rowwise.log_likelihood(parts, rows, self.limits(rows), order, self.smoothing)

    def pointwise(self, theta: Array, rows: Rows) -> Array:
        return self.jet(theta, rows, 0).value

    def _term(self, key: int, rows: Rows) -> tuple[slice, float, Array | None]:
        """A key's coordinates in theta-with-log-weights, its unit and its design."""
        if key >= len(self.predictors):
            start = self.size + key - len(self.predictors)
            return slice(start, start + 1), 1.0, None
        predictor = self.predictors[key]
        formula = predictor.parameter.formula
        return predictor.place, predictor.unit, rows.designs[formula] if formula else None

    def contract(self, jet: Jet, rows: Rows, batch: int, order: int) -> Totals:
        weights = rows.weights
        size = self.size + (self.model.count if self.weights.size else 0)
        gradient = np.zeros((batch, size if order else 0))
        hessian = np.zeros((batch, *[size if order == 2 else 0] * 2))

        def total(pointwise: Array) -> Array:
            if pointwise.shape[-1:] == weights.shape[-1:]:
                return np.vecdot(pointwise, weights)[..., None]
            return pointwise * weights.sum(-1, keepdims=True)

        for key, score in jet.first.items():
            place, unit, design = self._term(key, rows)
            gradient[:, place] = unit * (
                total(score) if design is None else score * weights @ design.T
            )
        for (i, j), bend in jet.second.items():
            (row, unit, left), (column, other, right) = self._term(i, rows), self._term(j, rows)
            if left is not None and right is not None:
                block = _gram(left, bend * weights, right)
            elif left is not None:
                block = (bend * weights @ left.T)[:, :, None]
            elif right is not None:
                block = (bend * weights @ right.T)[:, None, :]
            else:
                block = total(bend)[..., None]
            hessian[:, row, column] = unit * other * block
            hessian[:, column, row] = unit * other * block.mT
        return total(jet.value)[..., 0] + np.zeros(batch), gradient, hessian

    def _block(self, theta: Array, order: int, rows: Rows) -> Totals:
        return self.contract(self.jet(theta, rows, order), rows, len(theta), order)

    def evaluate(self, theta: Array, blocks: Blocks, order: int) -> Sums:
        width = len(theta) * (6 * self.model.count + self.size // 2)
        value, gradient, hessian = blocks.sum(partial(self._block, theta, order), width)
        if not (self.weights.size and order):
            return Sums(value, gradient, hessian)
        chain = self._chain(theta)
        if order == 2:
            hessian = chain.mT @ hessian @ chain
            logits = slice(self.weights.size)
            hessian[:, logits, logits] += self.weights.curvature(theta, gradient[:, self.size :])
        return Sums(value, (gradient[:, None] @ chain)[:, 0], hessian)

    def _chain(self, theta: Array) -> Array:
        """d (theta, log w) / d theta"""
        chain = np.tile(np.eye(self.size + self.model.count, self.size), (len(theta), 1, 1))
        chain[:, self.size :, : self.weights.size] = self.weights.log_jacobian(theta)
        return chain

    def scores(self, theta: Array, rows: Rows) -> Array:
        scores = np.zeros((self.size + self.model.count, len(rows)))
        for key, score in self.jet(theta[None], rows, 1).first.items():
            place, unit, design = self._term(key, rows)
            scores[place] = unit * score * (1.0 if design is None else design)
        return self._chain(theta[None])[0].T @ scores if self.weights.size else scores[: self.size]


def _gram(left: Array, weights: Array, right: Array) -> Array:
    if left is right and len(weights) == 1 and (weights <= 0).all():  # BLAS halves a symmetric job
        scaled = left * np.sqrt(-weights)
        return -(scaled @ scaled.T)[None]
    return (left * weights[:, None]) @ right.T
