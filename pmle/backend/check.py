"""Evaluates PyMC's own model at the estimate, and refuses a solver that disagrees with it."""

from collections.abc import Callable
from functools import cache

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import Mode

from pmle.arrays import Array
from pmle.backend import graphs
from pmle.backend.distribution import Multivariate, Univariate, distribution
from pmle.backend.graphs import Tensor
from pmle.backend.observed import Observed, gaussians, mixed
from pmle.data.rows import Rows
from pmle.families.family import Family
from pmle.model import Model

CHECKED_ROWS = 32
_CHECKED_VECTORS = 8  # PyMC's unoptimised graph solves for them one at a time


def _compile(inputs: list[Tensor], output: Tensor) -> Callable[..., Array]:
    return pytensor.function(inputs, output, mode=Mode("py", None), on_unused_input="ignore")


@cache
def _univariate(
    families: tuple[Family, ...], censored: bool, truncated: bool
) -> Callable[..., Array]:
    with graphs.building():
        weights = pt.dmatrix()
        y, upper, *limits = pt.dvectors(4)
        parameters = [{name: pt.dvector() for name in family.parameters} for family in families]
        observed = Observed(families, parameters, weights)
        logp = observed.logp(y, upper if censored else None, limits if truncated else None)
        flat = [tensor for own in parameters for tensor in own.values()]
        return _compile([weights, y, upper, *limits, *flat], logp)


@cache
def _multivariate(count: int) -> Callable[..., Array]:
    with graphs.building():
        w, mu, cov, y = pt.dvector(), pt.dmatrix(), pt.dtensor3(), pt.dmatrix()
        return _compile([w, mu, cov, y], pm.logp(mixed(w, gaussians(mu, cov, count)), y))


def _pymc_pointwise(fitted: Univariate | Multivariate, rows: Rows, shape: tuple[int, int]) -> Array:
    if isinstance(fitted, Multivariate):
        w, mu, cov = fitted.mixture.take(0)
        with graphs.building():
            return _multivariate(len(w))(w, mu, cov, rows.y[0].T)[None]

    def flat(values: Array) -> Array:
        return np.broadcast_to(values, shape).ravel()

    parts, y = fitted.parts, rows.y[:, 0]
    weights = [flat(p.weight) for p in parts]
    data = [y, y if rows.upper is None else rows.upper, *(fitted.limits or (y, y))]
    parameters = [values for part in parts for values in part.values().values()]
    structure = tuple(part.family for part in parts), rows.upper is not None, bool(fitted.limits)
    with graphs.building():
        function = _univariate(*structure)
        return function(np.stack(weights, -1), *map(flat, data + parameters)).reshape(shape)


def checked_rows(model: Model, sample: Rows) -> Rows:
    most = CHECKED_ROWS if len(model.columns) == 1 else _CHECKED_VECTORS
    return sample.take(np.linspace(0, len(sample) - 1, min(most, len(sample))).astype(int))


def check_against_pymc(model: Model, values: Array, rows: Rows, solvers: Array) -> Array:
    """The largest gap for each fit of a batch. `solvers` is the solver's own log-likelihoods."""
    shape = (len(values), len(rows))
    theirs = _pymc_pointwise(distribution(model, values, rows), rows, shape)
    # Unoptimised, PyMC's graph overflows where a probability rounds to 1; that is no verdict.
    comparable = np.isfinite(theirs) | ~(solvers < -30)
    gap = np.where(comparable & (theirs != solvers), np.abs(theirs - solvers), 0.0)
    allowed = 1e-6 * (1 + np.abs(solvers))
    if not (gap <= allowed).all():  # extreme parameters amplify rounding, so measure by how much
        for nudge in (1 + 1e-15, 1 - 1e-15, 1 + 1e-14):
            nudged = np.where(np.isin(values, (0, 1)), values, values * nudge)
            moved = _pymc_pointwise(distribution(model, nudged, rows), rows, shape) - theirs
            allowed = allowed + 30 * np.nan_to_num(np.abs(moved), posinf=0).max(-1, keepdims=True)
    if not (gap <= allowed).all():
        raise RuntimeError(
            f"The solver and the PyMC model disagree by {gap.max():.3g} in a row's log-likelihood "
            f"for {model.title}. This is a fault in pmle; please report it with the config."
        )
    return gap.max(-1)
