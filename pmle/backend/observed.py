"""The observed variable of the PyMC model, shared by `build_model` and the check of every fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pmle.backend import graphs
from pmle.backend.graphs import Tensor
from pmle.families.family import Family


@dataclass(frozen=True)
class Observed:
    """Tensors for the weights and for each component's parameters, by row or shared."""

    families: Sequence[Family]
    parameters: Sequence[Mapping[str, Tensor]]
    weights: Tensor

    def latent(self) -> Tensor:
        """The distribution before censoring and truncation."""
        return mixed(self.weights, [*map(graphs.distribution, self.families, self.parameters)])

    def _log_between(self, lower: Tensor, upper: Tensor) -> Tensor:
        logs = [
            pt.log(self.weights[..., k]) + graphs.log_interval(family, lower, upper, parameters)
            for k, (family, parameters) in enumerate(zip(self.families, self.parameters))
        ]
        if len(logs) == 1:
            return logs[0]
        stacked = pt.stack(pt.broadcast_arrays(*logs))
        top = pt.max(stacked, axis=0)
        return top + pt.log(pt.exp(stacked - top).sum(axis=0))

    def logp(self, y: Tensor, upper: Tensor | None, limits: Sequence[Tensor] | None) -> Tensor:
        """Each row's log-likelihood. A row is censored to (y, upper] where the two differ."""
        if upper is None:
            logp = pm.logp(self.latent(), y)
        else:
            # Both branches are differentiated, so each gets harmless values where it is unused.
            exact = pt.eq(y, upper)
            inner = np.float64(self.families[0].support.inner)
            lower, upper = pt.switch(exact, -np.inf, y), pt.switch(exact, np.inf, upper)
            if limits:
                lower, upper = pt.maximum(lower, limits[0]), pt.minimum(upper, limits[1])
            density = pm.logp(self.latent(), pt.switch(exact, y, inner))
            logp = pt.switch(exact, density, self._log_between(lower, upper))
        return logp - self._log_between(*limits) if limits else logp


def mixed(weights: Tensor, components: list[Tensor]) -> Tensor:
    return components[0] if len(components) == 1 else pm.Mixture.dist(weights, components)


def gaussians(mu: Tensor, cov: Tensor, count: int) -> list[Tensor]:
    """As a list: PyMC's mixture of one batched MvNormal is a hundred times slower."""
    return [pm.MvNormal.dist(mu[k], cov[k]) for k in range(count)]
