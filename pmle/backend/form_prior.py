"""The prior of partly tied covariances: in the PyMC model, and in NumPy for the sampler.

Their matrices fill only a surface among all matrices. A density on it is taken against the
logarithms of the volumes and of the shapes' spreads, and against uniform axes or correlations.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pmle.arrays import Array, Tensor
from pmle.backend.gaussian.floor import is_above
from pmle.backend.gaussian.m_step import principal_axes
from pmle.model.priors import FormPrior

VOLUME, SHAPE, ORIENTATION = range(3)  # the letters of a form's code


def copies(prior: FormPrior, aspect: int) -> int:
    """One for each component, or one that they share."""
    return len(prior.positions) if prior.form.code[aspect] == "V" else 1


def matrices(positions: Array, values: Array) -> Array:
    """(batch, components, columns, columns), from entries that are `cov` or `sigma`."""
    own = values[:, positions]
    return own if positions.ndim == 3 else own[..., None] ** 2 * np.eye(own.shape[-1])


def volumes_and_shapes(cov: Array, has_axes: bool) -> tuple[Array, Array]:
    """Logarithms: of the typical spread, and of each axis's or column's against their mean."""
    logs = np.log(principal_axes(cov)[0] if has_axes else cov.diagonal(0, -2, -1)) / 2
    volumes = logs.mean(-1) if has_axes else np.linalg.slogdet(cov)[1] / (2 * cov.shape[-1])
    return volumes, logs - logs.mean(-1, keepdims=True)


def log_density(prior: FormPrior, values: Array) -> Array:
    """Up to a constant: (batch, entries) -> (batch,)"""
    cov = matrices(prior.positions, values)
    volumes, shapes = volumes_and_shapes(cov, prior.form.has_axes)
    volumes, shapes = volumes[:, : copies(prior, VOLUME)], shapes[:, : copies(prior, SHAPE)]
    squares = ((volumes - prior.volume) ** 2).sum(1) / prior.volume_sd**2
    squares += ((shapes - prior.shape) ** 2).sum((1, 2)) / prior.shape_sd**2
    return np.where(is_above(cov, np.diag(prior.least**2)).all(1), -squares / 2, -np.inf)


def logp(prior: FormPrior, variable: Tensor) -> Tensor:
    total, columns = pt.constant(np.float64(0)), len(prior.least)
    for k in range(len(prior.positions)):
        cov = variable[k] if prior.positions.ndim == 3 else pt.diag(variable[k] ** 2)
        along_axes = pt.log(pt.linalg.eigh(cov)[0]) / 2
        logs = along_axes if prior.form.has_axes else pt.log(pt.diagonal(cov)) / 2
        if k < copies(prior, VOLUME):
            volume = pm.Normal.dist(np.float64(prior.volume), np.float64(prior.volume_sd))
            total += pm.logp(volume, along_axes.sum() / np.float64(columns))
        if k < copies(prior, SHAPE):
            shape = pm.Normal.dist(prior.shape, np.float64(prior.shape_sd))
            total += pm.logp(shape, logs - logs.sum() / np.float64(columns)).sum()
        if prior.least.any():
            excess = pt.linalg.eigh(cov - np.diag(prior.least**2))[0][0]
            total = pt.switch(excess > 0, total, -np.inf)
    return total


def uniform_correlations(columns: int) -> Tensor:
    """A factor of them. Those of a Wishart matrix with columns + 1 degrees of freedom are so."""
    factor = pm.Normal.dist(np.float64(0), shape=(columns, columns + 1))
    return factor / pt.sqrt((factor**2).sum(1, keepdims=True))


def draw(prior: FormPrior) -> Tensor:
    """The variable as a random graph, without the floor."""
    columns, count = len(prior.least), len(prior.positions)
    volume, volume_sd, shape_sd = np.array([prior.volume, prior.volume_sd, prior.shape_sd])
    volumes = pm.Normal.dist(volume, volume_sd, shape=(copies(prior, VOLUME), 1))
    shapes = pm.Normal.dist(prior.shape, shape_sd, shape=(copies(prior, SHAPE), columns))
    spreads = pt.exp(volumes + shapes - shapes.mean(1, keepdims=True))
    spreads = pt.broadcast_to(spreads, (count, columns))
    if prior.positions.ndim == 2:
        return spreads
    frames = []
    for _ in range(copies(prior, ORIENTATION)):
        if prior.form.has_axes:  # those of a Wishart matrix are uniform
            normal = pm.Normal.dist(np.float64(0), shape=(columns, columns))
            frames.append(pt.linalg.eigh(normal @ normal.T)[1])
        else:
            factor = uniform_correlations(columns)
            frames.append(factor @ factor.T)
    drawn = []
    for k in range(count):
        frame = frames[k % len(frames)]
        if prior.form.has_axes:
            drawn.append((frame * spreads[k] ** 2) @ frame.T)
        else:
            unit = frame / pt.linalg.det(frame) ** np.float64(1 / columns)
            drawn.append(unit * pt.outer(spreads[k], spreads[k]))
    return pt.stack(drawn)
