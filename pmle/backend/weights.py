"""A mixture's log-weights row by row, and the terms that a formula or a constant adds to a row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pmle.arrays import Array
from pmle.backend.mixtures import Terms, softmax
from pmle.data.rows import Rows
from pmle.model import Model


def log_odds(coefficients: Array, design: Array) -> Array:
    """(batch, classes - 1, terms) -> (batch, classes, rows), against the first class."""
    others = coefficients @ design
    return np.concatenate([np.zeros_like(others[:, :1]), others], 1)


def whitened_coefficients(model: Model, values: Array) -> Array:
    """(..., classes - 1, terms): those of the weights' formula, for the whitened design."""
    basis = model.designs[model.mixing.formula or ""].basis
    coefficients = values[..., model.is_weight].reshape(*values.shape[:-1], -1, len(basis))
    return coefficients @ np.linalg.inv(basis).T


def log_weights(model: Model, values: Array, rows: Rows) -> Array:
    """(batch, classes, rows or 1)"""
    if model.mixing.formula is None:
        return np.log(values[:, model.weight_positions, None])
    odds = log_odds(whitened_coefficients(model, values), rows.designs[model.mixing.formula])
    return odds - softmax(odds.copy())[2][:, None]


@dataclass(frozen=True)
class Constant:
    """Terms that no parameter moves: the noise's density, or what a known label rules out."""

    log_density: Array
    coordinates = np.empty(0, int)

    def add_derivatives(self, weights: Array, gradient: Array, hessian: Array) -> None:
        pass

    def fill_scores(self, scores: Array) -> None:
        pass


@dataclass(frozen=True)
class LogOdds:
    """One class's log-odds, which are linear in its coefficients."""

    log_density: Array
    coordinates: Array
    design: Array

    def add_derivatives(self, weights: Array, gradient: Array, hessian: Array) -> None:
        if gradient.size:
            gradient[:, self.coordinates] += weights @ self.design.T

    def fill_scores(self, scores: Array) -> None:
        scores[:] = self.design


@dataclass(frozen=True)
class Product:
    """Of factors that have no coordinate in common."""

    factors: Sequence[Terms]

    @property
    def log_density(self) -> Array:
        return sum((factor.log_density for factor in self.factors), np.zeros(()))

    @property
    def coordinates(self) -> Array:
        return np.concatenate([factor.coordinates for factor in self.factors])

    def add_derivatives(self, weights: Array, gradient: Array, hessian: Array) -> None:
        for factor in self.factors:
            factor.add_derivatives(weights, gradient, hessian)

    def fill_scores(self, scores: Array) -> None:
        start = 0
        for factor in self.factors:
            stop = start + len(factor.coordinates)
            factor.fill_scores(scores[:, start:stop])
            start = stop
