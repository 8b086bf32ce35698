"""A spec and its rows -> the `pm.Model` whose MAP is the maximum-likelihood estimate."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from pmle.arrays import Array
from pmle.data.rows import Rows
from pmle.families.continuous import NORMAL
from pmle.model.distribution import Univariate
from pmle.model.gaussian import GaussianLikelihood
from pmle.model.graphs import Tensor
from pmle.model.likelihood import Likelihood, Unbounded
from pmle.model.observed import Observed, gaussians, mixed
from pmle.model.rowwise import Part
from pmle.spec import GeneralSpec
from pmle.spec.suitability import truncation_limits
from pmle.spec.variables import variables

OBSERVED = "y"


class _Natural(Transform):
    """Leaves z as it is, but has the Jacobian from z to the named parameters.

    `find_MAP` leaves a transform's Jacobian out and `sample` puts it in, so both see priors that
    are flat on the named parameters.
    """

    name = "whitened"
    ndim_supp = 1

    def __init__(self, likelihood: Likelihood, origin: Array, axes: Array) -> None:
        self.likelihood, self.origin, self.axes = likelihood, origin, axes

    def theta(self, z: Tensor) -> tuple[Tensor, Tensor]:
        return Unbounded(self.likelihood.bounds).theta(self.origin + z @ self.axes.T, pt)

    def forward(self, value: Tensor, *inputs: Any) -> Tensor:
        return value.copy()

    def backward(self, value: Tensor, *inputs: Any) -> Tensor:
        return value.copy()

    def log_jac_det(self, value: Tensor, *inputs: Any) -> Tensor:
        theta, into_bounds = self.theta(value)
        return self.likelihood.log_volume(theta, pt) + into_bounds


def compile_model(likelihood: Likelihood, theta: Array, axes: Array, rows: Rows) -> pm.Model:
    """The one free variable z is zero at `theta`, and a unit of it moves along one of `axes`."""
    spec = likelihood.spec
    natural = _Natural(likelihood, Unbounded(likelihood.bounds).free(theta, 1e-7), axes)
    with pm.Model() as model:
        z = pm.Flat("z", shape=len(theta), default_transform=natural)
        values = likelihood.values(natural.theta(z)[0], pt)
        # The likelihood reads the named variables, so that `pm.do` on one of them takes effect.
        elements = [pt.constant(entry.fixed or 0.0, dtype="float64") for entry in spec.entries]
        values_again = pt.stack(elements)
        for name, variable in variables(spec).items():
            model.add_coords(variable.coords)
            named = pm.Deterministic(name, values[variable.positions], dims=list(variable.coords))
            positions, firsts = np.unique(variable.positions, return_index=True)
            values_again = values_again[positions].set(named.ravel()[firsts])
        if isinstance(likelihood, GaussianLikelihood):
            pointwise = _observe_gaussians(likelihood, values_again, rows)
        else:
            assert isinstance(spec, GeneralSpec)
            pointwise = _observe(_observed(spec, values_again, rows), spec, rows)
        if (rows.weights != 1).any():  # the observed variable counts each row once
            pm.Potential("repeats", ((rows.weights[0] - 1) * pointwise).sum())
    return model


def _register(distribution: Tensor, y: Array) -> Tensor:
    model = pm.modelcontext(None)
    sized = pm.distributions.shape_utils.change_dist_size(distribution, len(y), expand=False)
    return pm.logp(model.register_rv(sized, OBSERVED, observed=y), y)


def _observe_gaussians(likelihood: GaussianLikelihood, values: Tensor, rows: Rows) -> Tensor:
    spec = likelihood.spec
    where = spec.from_values(np.arange(len(spec.entries), dtype=float))
    w, mu = values[where.w.astype(int)], values[where.mu.astype(int)]
    if spec.is_correlated:
        cov = values[where.cov.astype(int)]
    else:
        sigma = values[np.rint(np.sqrt(where.variances)).astype(int)]
        if len(spec.columns) == 1:
            parameters = [{"mu": mu[k, 0], "sigma": sigma[k, 0]} for k in range(spec.count)]
            return _register(Observed([NORMAL] * spec.count, parameters, w).latent(), rows.y[0, 0])
        cov = sigma[..., None] ** 2 * np.eye(len(spec.columns))
    return _register(mixed(w, gaussians(mu, cov, spec.count)), rows.y[0].T)


def _observed(spec: GeneralSpec, values: Tensor, rows: Rows) -> Observed:
    parameters = []
    for k, component in enumerate(spec.components):
        own = {}
        for p in component.parameters:
            if p.column:
                own[p.name] = pt.as_tensor(rows.known[p.column][0])
            elif p.formula:
                terms = np.linalg.solve(spec.designs[p.formula].basis.T, rows.designs[p.formula])
                offset = rows.known[p.offset][0] if p.offset else 0.0
                own[p.name] = p.link.graph(pt, values[spec.places[k, p.name]] @ terms + offset)
            else:
                own[p.name] = values[spec.places[k, p.name].start]
        parameters.append(own)
    families = [c.family.at({p.name: p.fixed for p in c.parameters}) for c in spec.components]
    places = [spec.places[k, "w"].start for k in range(spec.count)] if spec.is_mixture else []
    return Observed(families, parameters, values[places] if places else pt.ones(1))


def _observe(observed: Observed, spec: GeneralSpec, rows: Rows) -> Tensor:
    y = rows.y[0, 0]
    if rows.upper is None and not spec.is_truncated:
        return _register(observed.latent(), y)
    limits = [limit[0] + np.zeros(len(y)) for limit in truncation_limits(spec, rows)]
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
            value, upper, [*map(pt.as_tensor, limits)] if spec.is_truncated else None
        )

    def draw(*arguments: Any, rng: np.random.Generator, size: Any) -> Array:
        """Draws are truncated, but not censored."""
        remaining = iter(np.reshape(argument, (1, -1)) for argument in arguments)
        logs = [np.log(next(remaining)) for _ in names]
        parts = [
            Part(family, {name: next(remaining) for name in own}, log_weight=log_weight)
            for family, own, log_weight in zip(observed.families, names, logs)
        ]
        kept = truncation_limits(spec, rows) if spec.is_truncated else None
        with np.errstate(all="ignore"):
            return Univariate(parts, kept).draw(rng, (1, len(y)))[0, 0]

    tensors = [observed.weights[k] for k in range(spec.count)]
    tensors += [tensor for own in observed.parameters for tensor in own.values()]
    variable = pm.CustomDist(
        OBSERVED, *tensors, logp=logp, random=draw, observed=y, dtype="float64"
    )
    return pm.logp(variable, y)
