"""A spec and its rows -> the `pm.Model` whose MAP is the maximum-likelihood estimate."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from pmle.arrays import Array
from pmle.backend.distribution import Univariate
from pmle.backend.gaussian import GaussianLikelihood
from pmle.backend.graphs import Tensor
from pmle.backend.likelihood import Objective, Unbounded
from pmle.backend.observed import Observed, gaussians, mixed
from pmle.backend.univariate.rowwise import Part
from pmle.data.rows import Rows
from pmle.families.continuous import NORMAL
from pmle.model import GeneralSpec
from pmle.model.suitability import truncation_limits
from pmle.model.variables import variables

OBSERVED = "y"


class _Natural(Transform):
    """Leaves z as it is, but has the Jacobian from z to the named parameters.

    `find_MAP` leaves a transform's Jacobian out and `sample` puts it in, so both see priors that
    are flat on the named parameters.
    """

    name = "whitened"
    ndim_supp = 1

    def __init__(self, objective: Objective, origin: Array, axes: Array) -> None:
        self.objective, self.origin, self.axes = objective, origin, axes

    def theta(self, z: Tensor) -> tuple[Tensor, Tensor]:
        return Unbounded(self.objective.bounds).theta(self.origin + z @ self.axes.T, pt)

    def forward(self, value: Tensor, *inputs: Any) -> Tensor:
        return value.copy()

    def backward(self, value: Tensor, *inputs: Any) -> Tensor:
        return value.copy()

    def log_jac_det(self, value: Tensor, *inputs: Any) -> Tensor:
        theta, into_bounds = self.theta(value)
        return self.objective.log_volume(theta, pt) + into_bounds


def compile_model(objective: Objective, theta: Array, axes: Array, rows: Rows) -> pm.Model:
    """The one free variable z is zero at `theta`, and a unit of it moves along one of `axes`."""
    model = objective.model
    natural = _Natural(objective, Unbounded(objective.bounds).free(theta, 1e-7), axes)
    with pm.Model() as built:
        z = pm.Flat("z", shape=len(theta), default_transform=natural)
        values = objective.values(natural.theta(z)[0], pt)
        # The likelihood reads the named variables, so that `pm.do` on one of them takes effect.
        elements = [pt.constant(entry.fixed or 0.0, dtype="float64") for entry in model.entries]
        values_again = pt.stack(elements)
        for name, variable in variables(model).items():
            built.add_coords(variable.coords)
            named = pm.Deterministic(name, values[variable.positions], dims=list(variable.coords))
            positions, firsts = np.unique(variable.positions, return_index=True)
            values_again = values_again[positions].set(named.ravel()[firsts])
        if isinstance(objective, GaussianLikelihood):
            pointwise = _observe_gaussians(objective, values_again, rows)
        else:
            assert isinstance(model, GeneralSpec)
            pointwise = _observe(_observed(model, values_again, rows), model, rows)
        if (rows.weights != 1).any():  # the observed variable counts each row once
            pm.Potential("repeats", ((rows.weights[0] - 1) * pointwise).sum())
    return built


def _register(distribution: Tensor, y: Array) -> Tensor:
    built = pm.modelcontext(None)
    sized = pm.distributions.shape_utils.change_dist_size(distribution, len(y), expand=False)
    return pm.logp(built.register_rv(sized, OBSERVED, observed=y), y)


def _observe_gaussians(objective: GaussianLikelihood, values: Tensor, rows: Rows) -> Tensor:
    model = objective.model
    where = model.from_values(np.arange(len(model.entries), dtype=float))
    w, mu = values[where.w.astype(int)], values[where.mu.astype(int)]
    if model.is_correlated:
        cov = values[where.cov.astype(int)]
    else:
        sigma = values[np.rint(np.sqrt(where.variances)).astype(int)]
        if len(model.columns) == 1:
            parameters = [{"mu": mu[k, 0], "sigma": sigma[k, 0]} for k in range(model.count)]
            return _register(Observed([NORMAL] * model.count, parameters, w).latent(), rows.y[0, 0])
        cov = sigma[..., None] ** 2 * np.eye(len(model.columns))
    return _register(mixed(w, gaussians(mu, cov, model.count)), rows.y[0].T)


def _observed(model: GeneralSpec, values: Tensor, rows: Rows) -> Observed:
    parameters = []
    for k, component in enumerate(model.components):
        own = {}
        for p in component.parameters:
            if p.column:
                own[p.name] = pt.as_tensor(rows.known[p.column][0])
            elif p.formula:
                terms = np.linalg.solve(model.designs[p.formula].basis.T, rows.designs[p.formula])
                offset = rows.known[p.offset][0] if p.offset else 0.0
                own[p.name] = p.link.graph(pt, values[model.places[k, p.name]] @ terms + offset)
            else:
                own[p.name] = values[model.places[k, p.name].start]
        parameters.append(own)
    families = [c.family.at({p.name: p.fixed for p in c.parameters}) for c in model.components]
    places = [model.places[k, "w"].start for k in range(model.count)] if model.is_mixture else []
    return Observed(families, parameters, values[places] if places else pt.ones(1))


def _observe(observed: Observed, model: GeneralSpec, rows: Rows) -> Tensor:
    y = rows.y[0, 0]
    if rows.upper is None and not model.is_truncated:
        return _register(observed.latent(), y)
    limits = [limit[0] + np.zeros(len(y)) for limit in truncation_limits(model, rows)]
    names = [list(own) for own in observed.parameters]

    def rebuilt(tensors: Sequence[Tensor]) -> Observed:
        remaining = iter(tensors)
        weights = pt.stack([next(remaining) for _ in names], axis=-1)
        return Observed(
            observed.families, [{n: next(remaining) for n in own} for own in names], weights
        )

    def logp(value: Tensor, *tensors: Tensor) -> Tensor:
        tensors = tuple(pt.broadcast_to(tensor, y.shape) for tensor in tensors)
        upper = None if rows.upper is None else pt.as_tensor(rows.upper[0])
        return rebuilt(tensors).logp(
            value, upper, [*map(pt.as_tensor, limits)] if model.is_truncated else None
        )

    def draw(*arguments: Any, rng: np.random.Generator, size: Any) -> Array:
        """Draws are truncated, but not censored."""
        remaining = iter(np.reshape(argument, (1, -1)) for argument in arguments)
        logs = [np.log(next(remaining)) for _ in names]
        parts = [
            Part(family, {name: next(remaining) for name in own}, log_weight=log_weight)
            for family, own, log_weight in zip(observed.families, names, logs)
        ]
        kept = truncation_limits(model, rows) if model.is_truncated else None
        with np.errstate(all="ignore"):
            return Univariate(parts, kept).draw(rng, (1, len(y)))[0, 0]

    tensors = [observed.weights[k] for k in range(model.count)]
    tensors += [tensor for own in observed.parameters for tensor in own.values()]
    variable = pm.CustomDist(
        OBSERVED, *tensors, logp=logp, random=draw, observed=y, dtype="float64"
    )
    return pm.logp(variable, y)
