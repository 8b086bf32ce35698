"""How narrow a mixture's components are, against each other and against the recording step."""

import numpy as np

from pmle.arrays import Array
from pmle.backend.distribution import Multivariate, distribution
from pmle.backend.gaussian.e_step import whitener
from pmle.backend.gaussian.floor import ON_FLOOR, floor_shares
from pmle.data.rows import Rows
from pmle.model import Model
from pmle.model.gaussians import GaussianStructure
from pmle.model.variables import partly_tied

_NAMED = 0.25  # of the largest part that a column has in the directions on the floor


def covariances(model: Model, values: Array, rows: Rows | None) -> Array:
    """(batch, components, columns, columns). A family with no variance gives its scale squared."""
    if model.parts:
        return _of_latent_classes(model.plain, model.to_plain(values))
    fitted = distribution(model.plain, model.to_plain(values), rows)
    if isinstance(fitted, Multivariate):
        return fitted.mixture.cov
    variances = np.empty((len(values), model.count))
    for k, part in enumerate(fitted.marginal(0).parts):
        own = part.values()
        variance = part.family.moments(**own)[1] + np.zeros((len(values), 1))
        scale = own.get(part.family.scale or "", np.inf)
        variances[:, k] = np.where(np.isfinite(variance), variance, scale**2).mean(-1)
    return variances[..., None, None]


def _of_latent_classes(model: Model, values: Array) -> Array:
    """Levels and counts cannot narrow without limit, so they stand with a variance of 1.

    Nor can the zeros of a hurdle, so only the values above them count.
    """
    variances = np.ones((len(values), model.count, len(model.columns)))
    for column, own, entries in (m for m in model.measured if not m.model.is_discrete):
        alone = values[:, entries]
        if own.univariate[0].family.atom_at_zero:
            alone[:, [i for i, entry in enumerate(own.entries) if entry.name == "psi"]] = 1
        variances[..., column] = covariances(own, alone, None)[..., 0, 0]
    return variances[..., None] * np.eye(len(model.columns))


def narrowest(cov: Array, yardstick: Array) -> Array:
    """The least ratio of standard deviations in any direction; 0 if `cov` is singular."""
    standardise = whitener(cov, True)
    against = standardise @ yardstick @ standardise.mT
    is_defined = np.isfinite(against).all((-1, -2))
    largest = np.linalg.eigvalsh(np.where(is_defined[..., None, None], against, 0))[..., -1]
    return np.where(is_defined, 1 / np.sqrt(largest), 0)


def held_on_floor(model: Model, values: Array) -> Array:
    """The entries of partly tied covariances, which are all held once one reaches the floor."""
    is_held = model.is_partly_tied and columns_on_floor(model, values)
    return partly_tied(model).ravel() if is_held else np.zeros(0, int)


def columns_on_floor(model: Model, values: Array) -> dict[int, list[int]]:
    """For each component that lies on the floor, the columns in which it does."""
    model, values, least = model.plain, model.to_plain(values), model.least_spreads
    found: dict[int, list[int]] = {}
    for entry, value in zip(model.entries, values):
        if value == entry.floor:
            column = model.columns.index(entry.index[0]) if entry.index else int(least.argmax())
            found.setdefault(entry.component or 0, []).append(column)
    if len(model.columns) == 1 or model.parts:
        return found
    structure = GaussianStructure(model)
    if not structure.floor.any():
        return found
    standardise = whitener(structure.from_values(values).cov, True)
    shares, axes = floor_shares(standardise, structure.floor)
    in_steps = least[:, None] * (standardise.mT @ axes)
    parts = (in_steps**2 * (shares > ON_FLOOR)[:, None]).sum(-1)
    return {
        k: np.flatnonzero(own >= _NAMED * own.max()).tolist()
        for k, own in enumerate(parts)
        if own.any()
    }
