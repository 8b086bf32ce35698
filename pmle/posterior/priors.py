"""The joint prior: the user's where given, flat where that is proper, and otherwise weak."""

from collections.abc import Iterator, Mapping

import numpy as np

from pmle.arrays import Array
from pmle.backend.coordinates import Box
from pmle.backend.priors import PriorDensity
from pmle.backend.univariate.predictors import family_start, representative
from pmle.data.rows import Rows
from pmle.errors import ConfigError
from pmle.families.links import IDENTITY, POSITIVE, REAL
from pmle.families.priors import DIRICHLET
from pmle.families.sample import Sample
from pmle.model import Model
from pmle.model.priors import CorrelationPrior, Prior, Priors, SimplexPrior, prior_text
from pmle.model.variables import covariance_matrices, is_free, simplexes
from pmle.posterior.requests import Requested
from pmle.solve.solution import Solution
from pmle.status import USABLE

FLAT = "flat"
_LOG_SPREAD = 2.0  # 95% of a weak prior lies within a factor of 50 of the data's own scale
_SPREAD = 2.5  # of a weak normal prior, in units of the predictor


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
    slopes = sum(len(model.designs[p.formula or ""].terms) - 1 for p in formulas)
    return family.flat_from is not None and solution.dataset.total >= family.flat_from + slopes


def weak_priors(model: Model, rows: Rows, typical: Array) -> dict[int, Prior]:
    """By entry, scaled to the data. `typical` are ordinary values for the coefficients."""
    priors = list(_for_columns(model, rows)) if len(model.columns) > 1 else []
    for k in range(len(model.univariate)):
        priors += _for_family(model, k, rows, typical)
    free = is_free(model)
    return {prior.positions[0]: prior for prior in priors if free[prior.positions[0]]}


def _prior(family: str, position: int, mu: float, sigma: float) -> Prior:
    return Prior(family, {"mu": float(mu), "sigma": float(sigma)}, (position,))


def _for_family(model: Model, k: int, rows: Rows, typical: Array) -> Iterator[Prior]:
    component = model.univariate[k]
    family, sample = component.family, representative(component.family, rows)
    start = {name: x.item() for name, x in family_start(component, sample, rows).items()}
    for p in component.parameters:
        if not p.is_free:
            continue
        width, first = _SPREAD, model.places[k, p.name].start
        if p.link is IDENTITY and p.name == family.location:
            spread = start[family.scale] if family.scale else sample.sd.item()
            seen = family.location_of.forward(sample.y[sample.weights > 0])
            width = max(_SPREAD * spread, np.ptp(seen) / 2)
        elif p.link is IDENTITY:
            width = _SPREAD * (abs(start[p.name]) or 1.0)
        if p.formula:
            lengths = np.linalg.norm(model.designs[p.formula].basis, axis=1)
            for position, length in enumerate(lengths, first):
                yield _prior("normal", position, typical[position], width * length)
        elif p.range is REAL:
            yield _prior("normal", first, np.clip(start[p.name], *p.bounds), width)
        elif p.range is POSITIVE:
            yield _prior("log_normal", first, np.log(start[p.name]), _LOG_SPREAD)


def _for_columns(model: Model, rows: Rows) -> Iterator[Prior]:
    sample = Sample(*np.broadcast_arrays(rows.y[0], rows.weights))
    means, spreads = sample.mean[:, 0], sample.sd[:, 0]
    widths = np.maximum(_SPREAD * spreads, np.ptp(rows.y[0], axis=1) / 2)
    for position, entry in enumerate(model.entries):
        column = model.columns.index(entry.index[0]) if entry.index else slice(None)
        if entry.name == "mu":
            yield _prior("normal", position, means[column].mean(), widths[column].max())
        elif entry.range is POSITIVE:
            power = 2 if entry.name == "cov" else 1  # a variance, or a standard deviation
            centre = power * np.log(spreads[column]).mean()
            yield _prior("log_normal", position, centre, power * _LOG_SPREAD)


def with_requests(
    model: Model, defaults: Mapping[int, Prior], requests: Mapping[int, Requested]
) -> Priors:
    """A request replaces the default of its entry."""
    scalars, concentrations, free = dict(defaults), {}, is_free(model)
    for position, request in requests.items():
        if request.family == DIRICHLET:
            concentrations[position] = request.parameters["a"]
        elif free[position]:
            scalars[position] = Prior(request.family, request.parameters, (position,))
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
    for simplex in priors.simplexes:
        texts |= {i: prior_text(DIRICHLET, {"a": a}) for i, a in zip(simplex.positions, simplex.a)}
    texts |= {prior.positions[0]: prior.text for prior in priors.scalars}
    return {
        entry.label: texts.get(source, FLAT)
        for entry, source in zip(model.entries, model.sources)
        if entry.fixed is None
    }


def _bounds(solution: Solution, requests: Mapping[int, Requested]) -> Box:
    """A prior's own limits become bounds wherever an entry has a coordinate to itself."""
    model, point = solution.model, solution.estimate
    objective, jacobian = point.objective, point.objective.jacobian(point.theta)
    lower, upper = (limit.copy() for limit in objective.bounds)
    shares = {position for positions, _ in simplexes(model) for position in positions}
    for position, request in requests.items():
        entry, value = model.entries[position], point.values[position]
        if solution.status in USABLE and not request.support[0] <= value <= request.support[1]:
            raise ConfigError(
                request.at,
                f"the support of {request.text} leaves out the estimate {entry.label} = "
                f"{value:.6g}. Choose a prior that allows it, or put bounds on the parameter.",
            )
        row = (np.arange(len(point.values)) == position) @ jacobian
        if np.count_nonzero(row) == 1 and position not in shares:
            j, link = int(np.flatnonzero(row)[0]), entry.range.link
            here = objective.values(point.theta)[position]
            rate = row[j] / entry.range.slope(here)
            distances = link.forward(np.array(request.support)) - link.forward(here)
            ends = np.sort(point.theta[j] + distances / rate)
            lower[j], upper[j] = max(lower[j], ends[0]), min(upper[j], ends[1])
    return Box(lower, upper)


class JointPrior:
    """The priors of one fit: as records, as text, and as the sampler's log-density."""

    def __init__(self, solution: Solution, requests: Mapping[int, Requested]) -> None:
        model, objective = solution.model, solution.estimate.objective
        defaults = {}
        if not flat_is_proper(solution):
            typical = objective.values(objective.centre)
            defaults = weak_priors(model, solution.dataset.sample, typical)
        self.records = with_requests(model, defaults, requests)
        self.texts = _texts(model, self.records)
        self.log_density = PriorDensity(self.records, len(model.entries))
        self.bounds = _bounds(solution, requests)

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
