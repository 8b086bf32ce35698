"""Builds the distribution that a model's values describe."""

from dataclasses import dataclass, replace

import numpy as np

from pmle.arrays import Array
from pmle.backend.distribution.classes import Categories, LatentClasses
from pmle.backend.distribution.multivariate import Multivariate
from pmle.backend.distribution.univariate import Univariate, choose_classes, mixed_by_shares
from pmle.backend.mixtures import log_sum
from pmle.backend.univariate.rowwise import Free, Part
from pmle.backend.weights import log_weights
from pmle.data.rows import ANY_ROW, Rows, linear
from pmle.families.bounded import UNIFORM
from pmle.families.discrete import BETA_BINOMIAL
from pmle.model import Model
from pmle.model.gaussians import GaussianStructure
from pmle.model.parameters import Parameter

_NEARLY_INFINITE = 1e8  # a batch has one family, so members at an infinite shape take this


@dataclass(frozen=True)
class Reweighted:
    """The components of `model.plain` under labels, beside noise, or with weights by row."""

    model: Model
    plain: Array  # (batch, its entries)
    log_weights: Array  # (batch, classes, rows or 1)
    rows: Rows

    def marginal(self, column: int) -> Univariate:
        equal = distribution(self.model.plain, self.plain, self.rows).marginal(column)
        parts = list(equal.parts)
        if self.model.mixing.has_noise:
            parts.append(self._noise(column))
        logs = self.log_weights.swapaxes(0, 1)
        return replace(equal, parts=[replace(p, log_weight=log) for p, log in zip(parts, logs)])

    def _noise(self, column: int) -> Part:
        lower, upper = (np.full((1, 1), end) for end in self.model.mixing.box[column])
        if self.model.is_whole(column):  # every count from 0 to n is as likely
            one = np.ones((1, 1))
            return Part(BETA_BINOMIAL, {"n": np.floor(upper), "alpha": one, "beta": one})
        return Part(UNIFORM, {"lower": lower, "upper": upper})

    def log_joint(self, rows: Rows) -> list[Array]:
        mixing, logs = self.model.mixing, self.log_weights
        equal = distribution(self.model.plain, self.plain, self.rows).log_joint(rows)
        densities = [log + np.log(self.model.count) for log in equal]
        if mixing.has_noise:
            densities.append(mixing.log_noise(rows))
        if mixing.labels:
            logs = logs + mixing.log_allowed(rows)
        return [density + logs[:, k] for k, density in enumerate(densities)]

    def log_density(self, rows: Rows) -> Array:
        return log_sum(self.log_joint(rows))[0]

    def draw(self, rng: np.random.Generator, shape: tuple[int, int]) -> Array:
        return self.draw_with_classes(rng, shape)[0]

    def draw_with_classes(
        self, rng: np.random.Generator, shape: tuple[int, int]
    ) -> tuple[Array, Array]:
        """(batch, columns, rows) and (batch, rows)"""
        model, plain = self.model, self.model.plain
        classes = choose_classes(rng, list(np.exp(self.log_weights).swapaxes(0, 1)), shape)
        y = np.zeros((shape[0], len(model.columns), shape[1]))
        if model.mixing.has_noise:
            lower, upper = np.array(model.mixing.box).T[..., None]
            y[:] = rng.uniform(lower, upper, y.shape)
            whole = [model.is_whole(column) for column in range(len(model.columns))]
            y[:, whole] = np.rint(y[:, whole])
        for k, only in enumerate(np.eye(model.count)):
            values = self.plain.copy()
            values[:, plain.weight_positions] = only
            with np.errstate(divide="ignore"):
                drawn = distribution(plain, values, self.rows).draw(rng, shape)
            np.copyto(y, drawn, where=classes[:, None] == k)
        return y, classes


type Distribution = Univariate | Multivariate | Categories | LatentClasses | Reweighted


def distribution(model: Model, values: Array, rows: Rows | None = None) -> Distribution:
    """`values` is (batch, entries). `rows` gives the covariates, if the model has any."""
    rows = ANY_ROW if rows is None else rows
    if not model.mixing.is_plain:
        reweighted = Reweighted(
            model, model.to_plain(values), log_weights(model, values, rows), rows
        )
        # A window's probability depends on the weights, so there they go into the parts.
        return reweighted.marginal(0) if model.is_truncated else reweighted
    if model.parts:
        measured = {
            column: distribution(own, values[:, entries]).marginal(0)
            for column, own, entries in model.measured
        }
        return LatentClasses(values[:, model.weight_positions], model.every_level, values, measured)
    if model.levels:
        return Categories(values)
    if len(model.columns) > 1:
        structure = GaussianStructure(model)
        return Multivariate(structure.from_values(values), structure.is_correlated)
    return _of_families(model, values, rows)


def _of_families(model: Model, values: Array, rows: Rows) -> Univariate:
    parts = []
    for k, component in enumerate(model.univariate):
        inputs = {p.name: natural_values(model, k, p, values, rows) for p in component.parameters}
        family = component.family.at(inputs)
        inputs = {name: np.where(x == np.inf, _NEARLY_INFINITE, x) for name, x in inputs.items()}
        if rate := model.can_be_flat.get(k):
            inputs[rate] = model.usable_rate(inputs[rate])
        weight = values[:, model.weight_positions[k], None] if model.is_mixture else np.ones((1, 1))
        free = {}  # far out a probability rounds to 1, so densities are taken from its predictor
        for key, p in enumerate(component.parameters):
            if p.formula and p.link.upper == 1 and p.name in family.parameters:
                predictor = linear_predictor(model, k, p, values, rows)
                if np.isfinite(predictor).all():
                    inputs[p.name], free[p.name] = predictor, Free(key, p.link, 1.0)
        parts.append(Part(family, inputs, free, np.log(weight)))
    window = model.window(rows)
    if window and model.mixes_shares:
        return mixed_by_shares(parts, window)
    return Univariate(parts, window)


def population_weights(model: Model, values: Array) -> Array:
    """For a model of shares: (..., entries) -> (..., components)"""
    parts = distribution(model, values.reshape(-1, values.shape[-1])).marginal(0).parts
    return np.concatenate([part.weight for part in parts], 1).reshape(*values.shape[:-1], -1)


def linear_predictor(model: Model, k: int, p: Parameter, values: Array, rows: Rows) -> Array:
    assert p.formula
    own = values[:, model.places[k, p.name]]
    whitened = np.linalg.solve(model.designs[p.formula].basis, own.T).T
    predictor = linear(whitened, rows.designs[p.formula])
    return predictor + rows.known[p.offset] if p.offset else predictor


def natural_values(model: Model, k: int, p: Parameter, values: Array, rows: Rows) -> Array:
    if p.column:
        return rows.known[p.column]
    if not p.formula:
        return values[:, model.places[k, p.name]]
    natural = p.link.inverse(linear_predictor(model, k, p, values, rows))
    return np.where((natural >= p.range.lower) & (natural <= p.range.upper), natural, np.nan)
