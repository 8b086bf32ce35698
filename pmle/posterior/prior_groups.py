"""What the DataTree holds of the priors. None of it is computed until a tree is asked for."""

from dataclasses import replace

import numpy as np

from pmle.arrays import Array
from pmle.backend.check import pymc_log_prior
from pmle.backend.prior_draws import draw_priors
from pmle.backend.priors import PriorDensity
from pmle.model import Model
from pmle.model.priors import Priors
from pmle.model.variables import variables
from pmle.posterior.sampler import Draws, PriorDraws
from pmle.seeds import Stream

PRIOR_DRAWS = 1000


def prior_draws(model: Model, draws: Draws, seed: int) -> PriorDraws | None:
    """A saved run has them already, and the normal approximation has no priors."""
    if not isinstance(priors := draws.prior, Priors):
        return priors
    return PriorDraws(_drawn(model, priors, seed)[None], _log_priors(model, priors, draws.values))


def prior_values(model: Model, draws: Draws, seed: int) -> Array | None:
    """The same draws alone: (draws, entries)."""
    if isinstance(draws.prior, Priors):
        return _drawn(model, draws.prior, seed)
    return None if draws.prior is None else draws.prior.values[0]


def _drawn(model: Model, priors: Priors, seed: int) -> Array:
    return draw_priors(model, priors, np.random.default_rng([seed, Stream.PRIOR]), PRIOR_DRAWS)


def _log_priors(model: Model, priors: Priors, values: Array) -> dict[str, Array]:
    """For each variable whose prior is not flat, with the constant that it has in PyMC."""
    flat, found = values.reshape(-1, values.shape[-1]), {}
    for name, variable in variables(model).items():
        own = _within(priors, set(variable.positions.flat))
        if own != Priors():
            log_prior = PriorDensity(own, len(model.entries))(flat)
            log_prior += pymc_log_prior(model, own, flat[:1]) - log_prior[0]
            found[name] = log_prior.reshape(values.shape[:-1])
    return found


def _within(priors: Priors, positions: set[int]) -> Priors:
    return replace(
        priors,
        scalars=tuple(own for own in priors.scalars if own.positions[0] in positions),
        simplexes=tuple(own for own in priors.simplexes if own.positions[0] in positions),
        correlations=tuple(own for own in priors.correlations if own.variances[0] in positions),
        forms=tuple(own for own in priors.forms if own.positions.flat[0] in positions),
    )
