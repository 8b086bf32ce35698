"""Where each free parameter's linear predictor stands in theta, and on what scale."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pmle.arrays import Array
from pmle.backend.coordinates import FAR, Box
from pmle.backend.densities import Edge
from pmle.data.rows import Rows, linear
from pmle.families.family import Family
from pmle.families.links import IDENTITY, LOG, LOGIT, TRIALS
from pmle.families.sample import Sample
from pmle.model import Model
from pmle.model.components import Univariate
from pmle.model.parameters import Parameter

_NEAR_LIMIT = 1e6  # a shape this large is infinite for all purposes, and rounding takes over
_RESOLUTION = 2 * np.finfo(float).eps  # a spread below this share of the mean is rounding
_LEAST_ROOM = 3.0  # log units that a scale may always shrink
_NEAR_FINITE_EDGE = 9.0  # log units: four digits from an ordinary value
_NEAR_NO_LENGTH = 1.0  # log units below its start, for a length that has no ordinary value
_LEVELLED_OFF = 1e5  # for `Family.levels_off`: rounding passes for a maximum from about 1e6 on
_NEAR_INFINITE_EDGE = 5.0  # log units short of `_NEAR_LIMIT`
_NEARLY_FLAT = 0.05  # a rate times the window's width: the density falls by 5% across it
_RIDGE = 1e-13  # keeps a projection defined where a start's rows leave a term without data


@dataclass(frozen=True)
class Predictor:
    """predictor = unit × (theta[place] @ design) + offset"""

    parameter: Parameter
    place: slice
    unit: float
    typical: float  # the predictor's value in a fit to all the rows, with no covariates
    box: tuple[float, float]

    def at(self, theta: Array, rows: Rows) -> Array:
        """(batch, rows or 1)"""
        p = self.parameter
        predictor = theta[:, self.place] * self.unit
        if p.formula:
            predictor = linear(predictor, rows.designs[p.formula])
        return predictor + rows.known[p.offset] if p.offset else predictor

    def project(self, target: Array, rows: Rows) -> Array:
        """Coordinates whose predictor is close to `target`, by weighted least squares."""
        p = self.parameter
        if not p.formula:
            return target / self.unit
        design = rows.designs[p.formula]
        target = target - rows.known[p.offset] if p.offset else target
        weighted = design * (rows.weights / rows.weights.sum(-1, keepdims=True))[:, None]
        gram = weighted @ design.mT + _RIDGE * np.eye(design.shape[-2])
        moment = (weighted * target[:, None]).sum(-1, keepdims=True)
        return np.linalg.solve(gram, moment)[..., 0] / self.unit

    def coordinate_of(self, bound: float, inwards: int) -> float:
        """The coordinate of a bound, rounded so that it does not map back to outside it."""
        if math.isinf(bound):
            return bound
        link = self.parameter.link
        coordinate = float(link.forward(bound)) / self.unit
        while inwards * (link.inverse(coordinate * self.unit) - bound) < 0:
            coordinate += inwards * max(math.ulp(coordinate), math.ulp(float(link is not IDENTITY)))
        return coordinate


def representative(family: Family, rows: Rows) -> Sample:
    """One value for each row, good enough for a start. Rows that give none get no weight."""
    y, support = rows.y[:, 0], family.support
    if rows.upper is not None:
        lower, upper = np.maximum(y, support.lower), np.minimum(rows.upper, support.upper)
        y = np.select([np.isinf(upper), np.isinf(lower)], [lower, upper], (lower + upper) / 2)
        y = np.ceil(y) if support.whole else y
    usable = support.holds(y) & np.isfinite(y)
    weights = rows.weights * usable
    nothing = ~weights.any(-1, keepdims=True)
    y, weights = np.broadcast_arrays(np.where(usable, y, support.inner), weights + nothing)
    return Sample(y, weights)


def family_start(component: Univariate, sample: Sample, rows: Rows) -> dict[str, Array]:
    trials = {
        p.name: rows.known[p.column] if p.column else p.fixed
        for p in component.parameters
        if p.range is TRIALS
    }
    if component.origin:
        sample = Sample(np.maximum(sample.y - component.origin, 0), sample.weights)
    start = component.family.start(sample, **trials)
    return {name: np.broadcast_to(value, sample.total.shape) for name, value in start.items()}


def _predictor(
    family: Family, p: Parameter, place: slice, start: dict[str, Array], sample: Sample
) -> Predictor:
    value, unit = start[p.name].item(), 1.0
    if p.link is IDENTITY and p.name == family.location:
        unit = (start[family.scale] if family.scale else sample.sd).item()
    elif p.link is IDENTITY:
        unit = abs(value)
    elif p.name == family.location and value <= 0:  # a log link needs somewhere to begin
        value = sample.sd.item()
    typical = float(p.link.forward(value))
    if p.formula or p.link is IDENTITY:
        return Predictor(p, place, unit, typical, (-math.inf, math.inf))
    lower, upper = (typical - FAR, typical + FAR) if p.link is LOG else (-FAR, FAR)
    if p.name == family.scale:
        on_scale = sample.logs if family.location_of is LOG else sample
        rounding = max(_RESOLUTION * abs(on_scale.mean.item()), np.finfo(float).tiny)
        lower = min(max(lower, math.log(rounding)), typical - _LEAST_ROOM)
    size = max(sample.mean.item(), 1) if family.support.whole else 1
    if (p.name, math.inf) in family.limits:
        upper = math.log(_NEAR_LIMIT * size)
    if p.name in family.levels_off:
        upper = math.log(_LEVELLED_OFF * size)
    return Predictor(p, place, unit, typical, (lower, upper))


def _support_bounds(p: Parameter, side: str, rows: Rows) -> tuple[float, float]:
    """A parameter that is one end of the support must leave every row inside it."""
    seen, (lower, upper) = rows.weights[0] > 0, p.bounds
    if side == "lower":
        tops = rows.y[0, 0] if rows.upper is None else rows.upper[0]
        return lower, min(upper, float(tops[seen].min()))
    return max(lower, float(rows.y[0, 0, seen].max())), upper


class Predictors:
    def __init__(self, model: Model, sample: Rows) -> None:
        self.model = model
        self.predictors: list[Predictor] = []
        self.keys: dict[tuple[int, str], int] = {}  # (component, parameter) -> its predictor
        self.support_bounds: dict[int, tuple[float, float]] = {}  # by entry
        self.size = 0
        for k, component in enumerate(model.univariate):
            self._add(k, component, sample)
        self.bounds, self.box, self.reach = self._limits()
        centre = np.zeros(self.size)
        for predictor in self.predictors:
            centre[predictor.place] = predictor.project(np.array([[predictor.typical]]), sample)
        self.centre = np.clip(centre, *self.box)

    def _add(self, k: int, component: Univariate, rows: Rows) -> None:
        family, sample = component.family, representative(component.family, rows)
        start = family_start(component, sample, rows)
        for p in (p for p in component.parameters if p.is_free):
            if k and self.model.is_shared(p.name):
                self.keys[k, p.name] = self.keys[0, p.name]
                continue
            count = len(self.model.designs[p.formula].terms) if p.formula else 1
            place = slice(self.size, self.size + count)
            self.keys[k, p.name] = len(self.predictors)
            self.predictors.append(_predictor(family, p, place, start, sample))
            self.size += count
            if side := family.support_limits.get(p.name):
                position = self.model.places[k, p.name].start
                self.support_bounds[position] = _support_bounds(p, side, rows)

    def _limits(self) -> tuple[Box, Box, Array]:
        bounds, box = Box.around_zero(self.size), Box.around_zero(self.size)
        reach = np.ones(self.size)
        for owner, key in self.keys.items():
            predictor = self.predictors[key]
            p, place, (least, most) = predictor.parameter, predictor.place, predictor.box
            position = self.model.places[owner].start
            low, high = self.support_bounds.get(position, self.model.entries[position].limits)
            low, high = predictor.coordinate_of(low, 1), predictor.coordinate_of(high, -1)
            bounds.lower[place], bounds.upper[place] = low, high
            box.lower[place] = low if math.isfinite(low) else min(least, high - 1)
            box.upper[place] = high if math.isfinite(high) else max(most, low + 1)
            if p.formula:
                reach[place] = self.model.designs[p.formula].reach
        return bounds, box, reach

    def usable_edges(self) -> list[Edge]:
        edges = []
        for (k, name), key in self.keys.items():
            predictor, family = self.predictors[key], self.model.univariate[k].family
            p, positions = predictor.parameter, (self.model.places[k, name].start,)
            if self.model.can_be_flat.get(k) == name and math.isinf(p.bounds[0]):
                threshold = math.log(_NEARLY_FLAT / self.model.window_width)
                edges.append(Edge(predictor.place.start, positions, 0.0, False, threshold))
            for (limited, value), limit in family.limits.items():
                is_upper = value != p.range.lower
                if limited != name or p.formula or math.isfinite(p.bounds[is_upper]):
                    continue
                if not is_upper and family.scale:
                    threshold = predictor.typical - _NEAR_NO_LENGTH
                elif not is_upper:
                    threshold = min(predictor.typical, 0) - _NEAR_FINITE_EDGE
                elif math.isinf(value):
                    threshold = predictor.box[1] - _NEAR_INFINITE_EDGE
                else:
                    threshold = _NEAR_FINITE_EDGE
                other = limit.name if limit and name not in limit.parameters else None
                edges.append(
                    Edge(predictor.place.start, positions, value, is_upper, threshold, other)
                )
        return edges

    @cached_property
    def _to_entries(self) -> tuple[Array, Array, Array, Array]:
        """Entries are the inverse link of theta @ matrix + held; the masks say which link."""
        entries = self.model.entries
        matrix = np.zeros((self.size, len(entries)))
        held = np.array([entry.fixed or 0.0 for entry in entries])
        is_log, is_logit = np.zeros((2, len(entries)), bool)
        for owner, key in self.keys.items():
            predictor, place = self.predictors[key], self.model.places[owner]
            p = predictor.parameter
            basis = self.model.designs[p.formula].basis.T if p.formula else 1.0
            matrix[predictor.place, place] = predictor.unit * basis
            if not p.formula:
                is_log[place], is_logit[place] = p.link is LOG, p.link is LOGIT
        return matrix, held, is_log, is_logit

    def values(self, theta: Array) -> Array:
        matrix, held, is_log, is_logit = self._to_entries
        values = theta @ matrix + held
        np.exp(values, out=values, where=is_log)
        return np.where(is_logit, LOGIT.inverse(values), values) if is_logit.any() else values

    def jacobian(self, theta: Array) -> Array:
        matrix, _, is_log, is_logit = self._to_entries
        values = self.values(theta)
        slopes = np.where(is_log, values, np.where(is_logit, values * (1 - values), 1.0))
        return slopes[..., None] * matrix.T

    def theta_of(self, values: Array) -> Array:
        theta = np.zeros((*values.shape[:-1], self.size))
        for owner, key in self.keys.items():
            predictor, own = self.predictors[key], values[..., self.model.places[owner]]
            p = predictor.parameter
            if p.formula:
                linear = np.linalg.solve(self.model.designs[p.formula].basis, own.T).T
            else:
                linear = p.link.forward(own)
            theta[..., predictor.place] = linear / predictor.unit
        return theta

    @cached_property
    def _linked_coordinates(self) -> tuple[list[int], list[int]]:
        plain = [p for p in self.predictors if not p.parameter.formula]
        logs = [p.place.start for p in plain if p.parameter.link is LOG]
        return logs, [p.place.start for p in plain if p.parameter.link is LOGIT]

    def log_volume(self, theta: Array) -> Array:
        logs, logits = self._linked_coordinates
        volume = theta[..., logs].sum(-1)
        if logits:
            log_odds = theta[..., logits]
            volume = volume + (log_odds - 2 * np.logaddexp(0, log_odds)).sum(-1)
        return volume
