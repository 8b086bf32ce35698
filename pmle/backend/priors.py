"""Prior records as terms of the PyMC model, and as a quick log-density for the sampler."""

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pmle.arrays import Array, Tensor
from pmle.backend import form_prior, kernels
from pmle.families.priors import PRIORS
from pmle.model import Model
from pmle.model.parameters import UNBOUNDED
from pmle.model.priors import Prior, Priors
from pmle.model.variables import is_free, partly_tied


class _Alike:
    """Priors of one family, side by side."""

    def __init__(self, priors: list[Prior], index: Mapping[int, int], size: int) -> None:
        self.family = priors[0].family
        self.parameters = {
            name: np.array([prior.parameters[name] for prior in priors], float)
            for name in PRIORS[self.family].parameters
        }
        self.lower, self.upper = np.array([prior.limits for prior in priors]).T
        self.is_truncated = priors[0].limits != UNBOUNDED
        self.elements = np.array([index[prior.positions[0]] for prior in priors])
        self.combinations: Array | None = None
        if any(prior.coefficients != (1.0,) for prior in priors):
            self.combinations = np.zeros((size, len(priors)))
            for column, prior in zip(self.combinations.T, priors):
                column[[index[position] for position in prior.positions]] = prior.coefficients

    def subjects(self, values: Tensor) -> Tensor:
        """What each prior is about, from an array or tensor of shape (..., size)."""
        if self.combinations is None:
            return values[..., self.elements]
        return values @ self.combinations


def _by_family(priors: list[Prior], index: Mapping[int, int], size: int) -> list[_Alike]:
    families = defaultdict(list)
    for prior in priors:
        families[prior.family, *np.isfinite(prior.limits)].append(prior)
    return [_Alike(alike, index, size) for alike in families.values()]


def _elements(positions: Array) -> dict[int, int]:
    """Where each entry first stands in its flattened variable."""
    entries, firsts = np.unique(positions, return_index=True)
    return dict(zip(entries.tolist(), firsts.tolist()))


def prior_names(priors: Priors, positions: Array) -> list[str]:
    """The PyMC distributions that make up the prior of the variable with these entries."""
    index = _elements(positions)
    names = [PRIORS[p.family].pymc for p in priors.scalars if p.positions[0] in index]
    names += ["Dirichlet" for p in priors.simplexes if p.positions[0] in index]
    names += ["LKJCorr" for p in priors.correlations if p.variances[0] in index]
    names += ["LogNormal" for p in priors.forms if p.positions.flat[0] in index]
    return list(dict.fromkeys(names)) or ["Flat"]


def prior_logp(priors: Priors, positions: Array, variable: Tensor) -> Tensor:
    """The log-prior of the variable with these entries, from PyMC's distributions."""
    index, values = _elements(positions), variable.ravel()
    total = pt.constant(np.float64(0))
    own = [prior for prior in priors.scalars if prior.positions[0] in index]
    for alike in _by_family(own, index, positions.size):
        distribution = getattr(pm, PRIORS[alike.family].pymc).dist(**alike.parameters)
        if alike.is_truncated:
            limits = (x if np.isfinite(x).all() else None for x in (alike.lower, alike.upper))
            distribution = pm.Truncated.dist(distribution, *limits)
        total += pm.logp(distribution, alike.subjects(values)).sum()
    for simplex in priors.simplexes:
        if simplex.positions[0] in index:
            parts = values[[index[position] for position in simplex.positions]]
            total += pm.logp(pm.Dirichlet.dist(np.array(simplex.a)), parts / parts.sum())
    for correlation in priors.correlations:
        if correlation.variances[0] in index:
            total += _correlation_logp(values[np.vectorize(index.get)(correlation.positions)])
    for form in priors.forms:
        if form.positions.flat[0] in index:
            total += form_prior.logp(form, variable)
    return total


def _correlation_logp(cov: Tensor) -> Tensor:
    """LKJ(1), a uniform density on correlation matrices, with the Jacobian to covariances.

    Its volume is from Lewandowski, Kurowicka and Joe (2009). PyMC 6.3's LKJCorr is not uniform.
    """
    size = cov.type.shape[0]
    log_volume = sum(
        k / 2 * math.log(math.pi) + math.lgamma((size + 1 - k) / 2) - math.lgamma((size + 1) / 2)
        for k in range(1, size)
    )
    return -np.float64(log_volume) - (size - 1) / 2 * pt.log(pt.diagonal(cov)).sum()


def prior_draw(
    model: Model, priors: Priors, positions: Array, limits: Array, start: Array
) -> Tensor | None:
    """The variable as a random graph, or None if its prior is improper or a product.

    `limits` (2, entries) truncate the priors. `start` gives the held entries.
    """
    index, values = _elements(positions), pt.as_tensor(start)
    if index.keys() & set(partly_tied(model).flat):
        return form_prior.draw(priors.forms[0]) if priors.forms else None
    free = index.keys() & np.flatnonzero(is_free(model)).tolist()
    scalars = [prior for prior in priors.scalars if prior.positions[0] in index]
    drawn = [prior.positions[0] for prior in scalars]
    for prior in scalars:
        values = values[prior.positions[0]].set(_scalar_draw(prior, limits))
    if any(prior.coefficients != (1.0,) for prior in scalars):
        matrix = np.eye(len(start))
        for prior in scalars:
            matrix[prior.positions[0], list(prior.positions)] = prior.coefficients
        values = values[drawn].set(
            pt.dot(np.linalg.inv(matrix)[np.ix_(drawn, drawn)], values[drawn])
        )
    for simplex in (p for p in priors.simplexes if p.positions[0] in index):
        own = list(simplex.positions)
        values = values[own].set(start[own].sum() * pm.Dirichlet.dist(np.array(simplex.a)))
        drawn += own
    for correlation in (p for p in priors.correlations if p.variances[0] in index):
        size = len(correlation.variances)
        factor = form_prior.uniform_correlations(size)
        factor = pt.sqrt(values[correlation.variances])[:, None] * factor
        above = np.triu_indices(size, 1)
        values = values[correlation.positions[above]].set((factor @ factor.T)[above])
        drawn += correlation.positions[above].tolist()
    for position in sorted(free - set(drawn)):
        if not np.isfinite(limits[:, position]).all():
            return None
        values = values[position].set(pm.Uniform.dist(*limits[:, position]))
    return values[model.sources[positions]] if len(set(drawn)) == len(drawn) else None


def _scalar_draw(prior: Prior, limits: Array) -> Tensor:
    pymc_class, _, support = PRIORS[prior.family]
    parameters = {name: np.float64(value) for name, value in prior.parameters.items()}
    distribution = getattr(pm, pymc_class).dist(**parameters)
    lower, upper = np.clip(limits[:, prior.positions[0]], *prior.limits)
    if lower <= support.lower and upper >= support.upper:
        return distribution
    return pm.Truncated.dist(distribution, lower, upper)


class PriorDensity:
    """The same priors in NumPy, up to a constant, from PyMC's scalar graphs."""

    def __init__(self, priors: Priors, size: int) -> None:
        scalars = list(priors.scalars)
        for simplex in priors.simplexes:  # a Dirichlet is independent gammas, given their sum
            if set(simplex.a) != {1.0}:
                scalars += [
                    Prior("gamma", {"alpha": a, "beta": 1.0}, (position,))
                    for position, a in zip(simplex.positions, simplex.a)
                ]
        index = {position: position for position in range(size)}
        self._terms = [
            (alike, kernels.prior(alike.family)) for alike in _by_family(scalars, index, size)
        ]
        # Uniform correlations leave only the Jacobian from them to the covariances.
        self._variances = np.array([p.variances for p in priors.correlations], int)
        self._forms = priors.forms
        self.is_flat = not (self._terms or priors.correlations or priors.forms)

    def __call__(self, values: Array) -> Array:
        """(batch, entries) -> (batch,)"""
        total = np.zeros(len(values))
        for alike, kernel in self._terms:
            subjects = alike.subjects(values)
            total += kernel(subjects, *alike.parameters.values())[0].sum(-1)
            if alike.is_truncated:
                total[((subjects < alike.lower) | (subjects > alike.upper)).any(-1)] = -np.inf
        for form in self._forms:
            total += form_prior.log_density(form, values)
        if self._variances.size:
            columns = self._variances.shape[1]
            total -= (columns - 1) / 2 * np.log(values[:, self._variances]).sum((1, 2))
        return total
