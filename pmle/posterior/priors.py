"""The joint prior: the user's where given, flat where that is proper, and otherwise weak."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pmle.backend.coordinates import Box
from pmle.backend.priors import PriorDensity
from pmle.errors import ConfigError
from pmle.families.priors import DIRICHLET
from pmle.model import Model
from pmle.model.ordering import exchangeable
from pmle.model.priors import CorrelationPrior, Prior, Priors, SimplexPrior, prior_text
from pmle.model.variables import covariance_matrices, is_free, simplexes
from pmle.posterior.defaults import flat_is_proper, form_priors, weak_priors
from pmle.posterior.requests import Requested
from pmle.solve.solution import Solution
from pmle.status import USABLE

FLAT = "flat"


def with_requests(
    model: Model, defaults: Mapping[int, Prior], requests: Mapping[int, Requested]
) -> Priors:
    """A request replaces the default of its entry."""
    scalars, concentrations, free = dict(defaults), {}, is_free(model)
    for position, request in requests.items():
        if request.family == DIRICHLET:
            concentrations[position] = request.parameters["a"]
        elif free[position]:
            scalars[position] = Prior(
                request.family, request.parameters, (position,), limits=request.limits
            )
    shares = [tuple(positions.tolist()) for positions, _ in simplexes(model)]
    return Priors(
        tuple(scalars.values()),
        tuple(SimplexPrior(own, tuple(concentrations.get(i, 1.0) for i in own)) for own in shares),
        tuple(map(CorrelationPrior, covariance_matrices(model))),
    )


def _texts(model: Model, priors: Priors) -> dict[str, str]:
    texts: dict[int, str] = {}
    for correlation in priors.correlations:
        texts |= dict.fromkeys(correlation.positions.flat, "uniform correlation matrix")
    for form in priors.forms:
        texts |= dict.fromkeys(form.positions.flat, form.text)
    for simplex in priors.simplexes:
        texts |= {i: prior_text(DIRICHLET, {"a": a}) for i, a in zip(simplex.positions, simplex.a)}
    texts |= {prior.positions[0]: prior.text for prior in priors.scalars}
    return {
        entry.label: texts.get(source, FLAT)
        for entry, source in zip(model.entries, model.sources)
        if entry.fixed is None
    }


def check_supports(solution: Solution, requests: Mapping[int, Requested]) -> None:
    for position, request in requests.items():
        label, value = solution.model.entries[position].label, solution.estimate.values[position]
        if solution.status in USABLE and not request.support[0] <= value <= request.support[1]:
            raise ConfigError(
                request.at,
                f"the support of {request.text} leaves out the estimate {label} = "
                f"{value:.6g}. Choose a prior that allows it, or put bounds on the parameter.",
            )


def _bounds(solution: Solution, limits: Mapping[int, tuple[float, float]]) -> Box:
    """A prior's own limits become bounds wherever an entry has a coordinate to itself."""
    model, point = solution.model, solution.estimate
    objective, jacobian = point.objective, point.objective.jacobian(point.theta)
    lower, upper = (limit.copy() for limit in objective.bounds)
    shares = {position for positions, _ in simplexes(model) for position in positions}
    for position, ends in limits.items():
        entry = model.entries[position]
        row = (np.arange(len(point.values)) == position) @ jacobian
        if np.count_nonzero(row) != 1 or position in shares or entry.name == "cov":
            continue
        j = int(np.flatnonzero(row)[0])
        for end, is_upper in zip(ends, (False, True)):
            if not entry.range.lower < end < entry.range.upper:
                continue
            values = np.where(model.sources == model.sources[position], end, point.values)
            bound = objective.theta_of(values)[j]
            if is_upper == (row[j] > 0):
                upper[j] = min(upper[j], bound)
            else:
                lower[j] = max(lower[j], bound)
    return Box(lower, upper)


class JointPrior:
    """The priors of one fit: as records, as text, and as the sampler's log-density."""

    def __init__(self, solution: Solution, requests: Mapping[int, Requested]) -> None:
        model = solution.model
        defaults = {} if flat_is_proper(solution) else weak_priors(solution, set(requests))
        records = with_requests(model, defaults, requests)
        self.records = replace(records, forms=form_priors(solution))
        self.requests = requests
        self.texts = _texts(model, self.records)
        self.log_density = PriorDensity(self.records, len(model.entries))
        self.limits = {prior.positions[0]: prior.limits for prior in self.records.scalars}
        self.limits |= {position: request.support for position, request in requests.items()}
        self.bounds = _bounds(solution, self.limits)

    def exchangeable(self, solution: Solution) -> list[list[int]]:
        """Components are only interchangeable if their priors are too."""
        entries = solution.model.entries
        texts = [
            tuple(self.texts.get(e.label) for e in entries if e.component == k)
            for k in range(solution.model.count)
        ]
        return [
            [k for k in group if texts[k] == kind]
            for group in exchangeable(solution.model)
            for kind in dict.fromkeys(texts[k] for k in group)
        ]
