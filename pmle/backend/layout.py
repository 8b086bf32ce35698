"""Where each parameter of a general model stands in theta, and on what scale."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pmle.arrays import Array
from pmle.backend.likelihood import Box, Weights
from pmle.data.rows import Rows
from pmle.families.family import Family
from pmle.families.links import IDENTITY, LOG, LOGIT, TRIALS
from pmle.families.sample import Sample
from pmle.model import GeneralSpec
from pmle.model.general import Component, Parameter

FAR = 28.0  # in log units: twelve digits from the start
_NEAR_LIMIT = 1e6  # a shape this large is infinite for all purposes, and rounding takes over


@dataclass(frozen=True)
class Predictor:
    """predictor = unit × (theta[place] @ design) + offset"""

    parameter: Parameter
    place: slice
    unit: float
    typical: float  # the predictor's value in a fit to all the rows, with no covariates
    box: tuple[float, float]


def representative(family: Family, rows: Rows) -> Sample:
    """One value for each row, good enough for a start. Rows that give none get no weight."""
    y, support = rows.y[:, 0], family.support
    if rows.upper is not None:
        lower, upper = np.maximum(y, support.lower), np.minimum(rows.upper, support.upper)
        y = np.where(np.isinf(upper), lower, np.where(np.isinf(lower), upper, (lower + upper) / 2))
        y = np.ceil(y) if support.whole else y
    usable = support.holds(y) & np.isfinite(y)
    weights = rows.weights * usable
    nothing = ~weights.any(-1, keepdims=True)
    y, weights = np.broadcast_arrays(np.where(usable, y, support.inner), weights + nothing)
    return Sample(y, weights)


def family_start(component: Component, sample: Sample, rows: Rows) -> dict[str, Array]:
    trials = {
        p.name: rows.known[p.column] if p.column else p.fixed
        for p in component.parameters
        if p.range is TRIALS
    }
    start = component.family.start(sample, **trials)
    return {name: np.broadcast_to(value, sample.total.shape) for name, value in start.items()}


class Layout:
    def __init__(self, model: GeneralSpec, sample: Rows) -> None:
        self.model = model
        self.weights = Weights(model.weights if model.is_mixture else np.ones(1))
        self.predictors: list[Predictor] = []
        self.keys: dict[tuple[int, str], int] = {}  # (component, parameter) -> its predictor
        self.size = self.weights.size
        for k, component in enumerate(model.components):
            values = representative(component.family, sample)
            start = family_start(component, values, sample)
            for parameter in component.parameters:
                if parameter.is_free and k and model.is_tied(parameter):
                    self.keys[k, parameter.name] = self.keys[0, parameter.name]
                elif parameter.is_free:
                    self.keys[k, parameter.name] = len(self.predictors)
                    self._add(component.family, parameter, start, values)
        self.bounds, self.box, self.reach = self._limits()
        centre = np.zeros(self.size)
        for predictor in self.predictors:
            centre[predictor.place] = self.project(
                predictor, np.array([[predictor.typical]]), sample
            )
        self.centre = np.clip(centre, *self.box)

    def _add(self, family: Family, p: Parameter, start: dict[str, Array], values: Sample) -> None:
        value, unit = start[p.name].item(), 1.0
        on_scale = values.logs if family.location_of is LOG else values
        if p.link is IDENTITY and p.name == family.location:
            unit = (start[family.scale] if family.scale else values.sd).item()
        elif p.link is IDENTITY:
            unit = abs(value)
        elif p.name == family.location and value <= 0:  # a log link needs somewhere to begin
            value = values.sd.item()
        typical = float(p.link.forward(value))
        lower, upper = (typical - FAR, typical + FAR) if p.link is LOG else (-FAR, FAR)
        if p.name == family.scale:  # rounding in the data is no spread
            resolution = 4e-16 * abs(on_scale.mean.item())
            lower = min(max(lower, math.log(resolution or 1e-300)), typical - 3)
        if (p.name, math.inf) in family.limits:
            upper = math.log(
                _NEAR_LIMIT * (max(values.mean.item(), 1) if family.support.whole else 1)
            )
        box = (-math.inf, math.inf) if p.formula or p.link is IDENTITY else (lower, upper)
        count = len(self.model.designs[p.formula].terms) if p.formula else 1
        self.predictors.append(
            Predictor(p, slice(self.size, self.size + count), unit, typical, box)
        )
        self.size += count

    def _limits(self) -> tuple[Box, Box, Array]:
        bounds, box = np.tile([[-np.inf], [np.inf]], self.size), np.tile([[-FAR], [FAR]], self.size)
        reach = np.ones(self.size)
        for predictor in self.predictors:
            p, (lower, upper) = predictor.parameter, predictor.box
            low, high = (
                float(p.link.forward(bound)) / predictor.unit if math.isfinite(bound) else bound
                for bound in p.bounds
            )
            bounds[:, predictor.place] = [[low], [high]]
            box[0, predictor.place] = low if math.isfinite(low) else min(lower, high - 1)
            box[1, predictor.place] = high if math.isfinite(high) else max(upper, low + 1)
            if p.formula:
                reach[predictor.place] = self.model.designs[p.formula].reach
        return Box(*bounds), Box(*box), reach

    def project(self, predictor: Predictor, target: Array, rows: Rows) -> Array:
        """Coordinates whose predictor is close to `target`, by weighted least squares."""
        p = predictor.parameter
        if not p.formula:
            return target / predictor.unit
        design = rows.designs[p.formula]
        target = target - rows.known[p.offset] if p.offset else target
        weighted = design * (rows.weights / rows.weights.sum(-1, keepdims=True))[:, None]
        gram = weighted @ design.T + 1e-13 * np.eye(len(design))
        moment = (weighted * target[:, None]).sum(-1, keepdims=True)
        return np.linalg.solve(gram, moment)[..., 0] / predictor.unit

    def predict(self, predictor: Predictor, theta: Array, rows: Rows) -> Array:
        p = predictor.parameter
        linear = theta[:, predictor.place] * predictor.unit
        if p.formula:
            linear = linear @ rows.designs[p.formula]
        return linear + rows.known[p.offset] if p.offset else linear

    @cached_property
    def _to_entries(self) -> tuple[Array, Array, Array, Array, Array]:
        """Entries = inverse link of (theta @ matrix + log w @ weights + constant)."""
        entries = self.model.entries
        matrix = np.zeros((self.size, len(entries)))
        weights = np.zeros((len(self.weights.free), len(entries)))
        constant = np.array([entry.fixed or 0.0 for entry in entries])
        is_log, is_logit = np.zeros((2, len(entries)))
        for position, entry in enumerate(entries):
            if entry.name == "w" and entry.fixed is None:
                weights[entry.component, position] = is_log[position] = 1
        for key, number in self.keys.items():
            predictor, place = self.predictors[number], self.model.places[key]
            p = predictor.parameter
            basis = self.model.designs[p.formula].basis.T if p.formula else 1.0
            matrix[predictor.place, place] = predictor.unit * basis
            if not p.formula:
                is_log[place], is_logit[place] = p.link is LOG, p.link is LOGIT
        return matrix, weights, constant, is_log, is_logit

    def values(self, theta: Any, xp: Any = np) -> Any:
        matrix, weights, constant, is_log, is_logit = self._to_entries
        linear = theta @ matrix
        if self.weights.size:
            linear = linear + self.weights.log(theta, xp) @ weights
        linked = is_log * xp.exp(linear * is_log) + is_logit / (1 + xp.exp(-linear * is_logit))
        return linked + (1 - is_log - is_logit) * linear + constant

    def jacobian(self, theta: Array) -> Array:
        matrix, weights, _, is_log, is_logit = self._to_entries
        linear = np.zeros((*theta.shape[:-1], 1, 1)) + matrix.T
        linear[..., : self.weights.size] = weights.T @ self.weights.log_jacobian(theta)
        values = self.values(theta)
        slope = np.where(is_log, values, np.where(is_logit, values * (1 - values), 1.0))
        return slope[..., None] * linear

    def theta_of(self, values: Array) -> Array:
        """Parameters at an edge of their range go to the edge of the box."""
        theta = np.zeros(self.size)
        if self.weights.size:
            places = [self.model.places[k, "w"].start for k in range(self.model.count)]
            theta[: self.weights.size] = self.weights.theta_of(values[places])
        for key, number in self.keys.items():
            predictor, own = self.predictors[number], values[self.model.places[key]]
            p = predictor.parameter
            basis = self.model.designs[p.formula].basis if p.formula else None
            linear = p.link.forward(own) if basis is None else np.linalg.solve(basis, own)
            theta[predictor.place] = linear / predictor.unit
        return np.clip(theta, *self.box)

    @cached_property
    def _links(self) -> tuple[Array, Array]:
        is_log, is_logit = np.zeros((2, self.size))
        for predictor in self.predictors:
            p = predictor.parameter
            if not p.formula:
                is_log[predictor.place], is_logit[predictor.place] = p.link is LOG, p.link is LOGIT
        return is_log, is_logit

    def log_volume(self, theta: Any, xp: Any = np) -> Any:
        is_log, is_logit = self._links
        volume = theta @ (is_log + is_logit)
        if is_logit.any():
            volume = volume - 2 * xp.log1p(xp.exp(theta * is_logit)) @ is_logit
        return volume + self.weights.log_volume(theta, xp)
