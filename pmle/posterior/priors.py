"""The joint prior: the user's where given, flat where that is proper, and otherwise weak."""

from collections.abc import Mapping

import numpy as np

from pmle.arrays import Array
from pmle.backend import kernels
from pmle.backend.coordinates import Box
from pmle.backend.gaussian.densities import GaussianDensities
from pmle.backend.univariate.densities import UnivariateDensities
from pmle.backend.univariate.predictors import representative
from pmle.data.rows import Rows
from pmle.errors import ConfigError
from pmle.families.links import IDENTITY, POSITIVE, REAL
from pmle.families.priors import DIRICHLET
from pmle.posterior.requests import Requested, prior_text
from pmle.solve.solution import Solution
from pmle.status import USABLE

FLAT = "flat"
_LOG_SPREAD = 2.0  # 95% of a weak prior lies within a factor of 50 of the data's own scale
_SPREAD = 2.5


def flat_is_proper(solution: Solution) -> bool:
    """Only cases known to give a proper posterior with finite means and variances."""
    model = solution.model
    if not model.univariate or model.is_mixture or model.is_truncated:
        return False
    if solution.status not in USABLE or solution.dataset.sample.upper is not None:
        return False
    family = model.univariate[0].family
    formulas = [p for p in model.parameters if p.formula]
    if any(p.name not in family.flat_formula or p.link is not p.range.link for p in formulas):
        return False
    extra = sum(len(model.designs[p.formula or ""].terms) - 1 for p in formulas)
    return family.flat_from is not None and solution.dataset.total >= family.flat_from + extra


class JointPrior:
    """Weak priors are normal on an entry or on its logarithm: `centre` and `spread` hold them."""

    def __init__(self, solution: Solution, requests: Mapping[int, Requested]) -> None:
        entries, self.requests = solution.model.entries, requests
        self.counted = np.array([entry.fixed is None and not entry.shared for entry in entries])
        self.is_log = (
            np.array([entry.range is POSITIVE or entry.name == "w" for entry in entries])
            & self.counted
        )
        self.centre, self.spread = np.zeros(len(entries)), np.full(len(entries), np.inf)
        if not flat_is_proper(solution):
            self._make_weak(solution)
        self.power = np.where(self.is_log & np.isfinite(self.spread), -1.0, 0.0)
        self.texts = {}
        for position, entry in enumerate(entries):
            if entry.fixed is None:
                self.texts[entry.label] = self._settle(position, solution)
        self.precision = self.counted / self.spread**2
        self.power *= self.counted
        self.is_flat = set(self.texts.values()) == {FLAT}
        self.bounds = self._bounds(solution)

    def _make_weak(self, solution: Solution) -> None:
        model, objective, rows = (
            solution.model,
            solution.estimate.objective,
            solution.dataset.sample,
        )
        if isinstance(densities := objective.densities, GaussianDensities):
            self._weak_gaussian(densities, rows)
            return
        assert isinstance(densities, UnivariateDensities)
        typical = objective.values(objective.centre)
        for (k, name), key in densities.keys.items():
            predictor, place = densities.predictors[key], model.places[k, name]
            p, family, width = (
                predictor.parameter,
                model.univariate[k].family,
                _SPREAD * predictor.unit,
            )
            if name == family.location and p.link is IDENTITY:
                y = representative(family, rows)
                width = max(width, np.ptp(family.location_of.forward(y.y[y.weights > 0])) / 2)
            if p.formula:
                lengths = np.linalg.norm(model.designs[p.formula].basis, axis=1)
                self.centre[place], self.spread[place] = typical[place], width * lengths
            elif p.range is REAL:
                self.centre[place], self.spread[place] = typical[place], width
            elif p.range is POSITIVE:
                self.centre[place], self.spread[place] = predictor.typical, _LOG_SPREAD

    def _weak_gaussian(self, densities: GaussianDensities, rows: Rows) -> None:
        model, frame = densities.structure.model, densities.em.features
        widths = np.maximum(_SPREAD * frame.scale, np.ptp(rows.y[0], axis=1) / 2)
        for position, entry in enumerate(model.entries):
            column = model.columns.index(entry.index[0]) if entry.index else slice(None)
            if entry.name == "mu":
                self.centre[position], self.spread[position] = (
                    frame.centre[column].mean(),
                    widths[column].max(),
                )
            elif entry.range is POSITIVE:
                power = (
                    2 if densities.structure.is_correlated else 1
                )  # a variance, or a standard deviation
                self.centre[position] = power * np.log(frame.scale[column]).mean()
                self.spread[position] = power * _LOG_SPREAD

    def _settle(self, position: int, solution: Solution) -> str:
        """Lets a request replace the default, and says what the entry's prior is."""
        entry, request = solution.model.entries[position], self.requests.get(position)
        centre, spread = self.centre[position], self.spread[position]
        if request:
            self.spread[position] = np.inf
            self.power[position] = request.parameters["a"] - 1 if request.family == DIRICHLET else 0
        if len(entry.index) == 2 and entry.range is POSITIVE:  # makes the correlations uniform
            self.power[position] -= (len(solution.model.columns) - 1) / 2
        if request:
            return request.text
        if np.isfinite(spread):
            family = "log_normal" if entry.range is POSITIVE else "normal"
            return prior_text(family, mu=centre, sigma=spread)
        if len(entry.index) == 2:
            return "uniform correlation matrix"
        return prior_text(DIRICHLET, a=1) if entry.name == "w" else FLAT

    def _bounds(self, solution: Solution) -> Box:
        """A prior's own limits become bounds wherever an entry has a coordinate to itself."""
        point = solution.estimate
        objective, jacobian = point.objective, point.objective.jacobian(point.theta)
        lower, upper = (limit.copy() for limit in objective.bounds)
        for position, request in self.requests.items():
            entry, value = solution.model.entries[position], point.values[position]
            if solution.status in USABLE and not request.support[0] <= value <= request.support[1]:
                raise ConfigError(
                    request.at,
                    f"the support of {request.text} leaves out the estimate {entry.label} = "
                    f"{value:.6g}. Choose a prior that allows it, or put bounds on the parameter.",
                )
            row = (np.arange(len(point.values)) == position) @ jacobian
            if np.count_nonzero(row) == 1 and entry.name != "w":
                j, link = int(np.flatnonzero(row)[0]), entry.range.link
                here = objective.values(point.theta)[position]
                rate = row[j] / entry.range.slope(here)
                ends = np.sort(
                    point.theta[j]
                    + (link.forward(np.array(request.support)) - link.forward(here)) / rate
                )
                lower[j], upper[j] = max(lower[j], ends[0]), min(upper[j], ends[1])
        return Box(lower, upper)

    def log_density(self, values: Array) -> Array:
        """(batch,), up to a constant."""
        scaled = np.log(values, out=values.copy(), where=self.is_log)
        total = scaled @ self.power - (scaled - self.centre) ** 2 @ self.precision / 2
        for position, request in self.requests.items():
            if self.counted[position] and request.family != DIRICHLET:
                kernel = kernels.prior(request.family)
                total = total + kernel(values[:, position], *request.parameters.values())[0]
        return total

    def exchangeable(self, solution: Solution) -> list[list[int]]:
        """Components are only interchangeable if their priors are too."""
        entries = solution.model.entries
        texts = [
            tuple(self.texts.get(e.label) for e in entries if e.component == k)
            for k in range(solution.model.count)
        ]
        return [
            [k for k in group if texts[k] == kind]
            for group in solution.model.exchangeable
            for kind in dict.fromkeys(texts[k] for k in group)
        ]
