"""Draws as the DataTree that ArviZ works on."""

from typing import Any

import numpy as np
import xarray

from pmle.arrays import Array
from pmle.backend.distribution import distribution, population_weights
from pmle.data.rows import Rows
from pmle.model import Model
from pmle.model.mixing import WEIGHT
from pmle.model.variables import variables
from pmle.posterior.diagnostics import pointwise_log_likelihood
from pmle.posterior.sampler import Draws
from pmle.uncertainty.resample import written_out

MAX_CELLS = 25_000_000  # draws × observations
APPROXIMATE = "normal approximation at the MLE; these are not posterior draws"
_SAMPLE = ("chain", "draw")


def to_datatree(
    model: Model, draws: Draws, rows: Rows | None, seed: int, most_cells: int = MAX_CELLS
) -> xarray.DataTree:
    """Draws with no sampler statistics come from the normal approximation, and are marked so."""
    values = draws.values
    coords: dict[str, Any] = {name: np.arange(size) for name, size in zip(_SAMPLE, values.shape)}
    attrs = {"source": "posterior sampled by nutpie" if draws.statistics else APPROXIMATE}
    named = variables(model)
    groups = {
        "posterior": xarray.Dataset(
            {name: ((*_SAMPLE, *v.coords), values[..., v.positions]) for name, v in named.items()},
            coords | {dim: labels for v in named.values() for dim, labels in v.coords.items()},
            attrs,
        )
    }
    if model.mixes_shares:
        weights = population_weights(model, values)
        groups["posterior"][WEIGHT] = ((*_SAMPLE, "component"), weights)
    if draws.statistics:
        statistics = {name: (_SAMPLE, array) for name, array in draws.statistics.items()}
        groups["sample_stats"] = xarray.Dataset(statistics, coords)
    if rows is not None and not (rows.weights % 1).any() and rows.weights.sum() <= MAX_CELLS:
        groups |= _by_observation(model, values, written_out(rows), coords, seed, most_cells)
    return xarray.DataTree.from_dict({"/": xarray.Dataset(attrs=attrs), **groups})


def _by_observation(
    model: Model, values: Array, rows: Rows, coords: dict[str, Any], seed: int, most_cells: int
) -> dict[str, xarray.Dataset]:
    index: dict[str, Any] = {"observation": np.arange(len(rows))}
    both = index | ({"column": list(model.columns)} if len(model.columns) > 1 else {})

    def outcome(y: Array) -> Array:
        y = y.mT if len(model.columns) > 1 else y[..., 0, :]
        return y.astype(int) if model.is_discrete and np.isfinite(y).all() else y

    groups = {"observed_data": xarray.Dataset({"y": (tuple(both), outcome(rows.y[0]))}, both)}
    if rows.upper is not None:
        groups["constant_data"] = xarray.Dataset({"y_upper": ("observation", rows.upper[0])}, index)
    if values[..., 0].size * rows.y.size > most_cells:
        return groups
    rng = np.random.default_rng([seed, 3])
    drawn = [
        distribution(model, chain, rows).draw(rng, (len(chain), len(rows))) for chain in values
    ]
    pointwise = pointwise_log_likelihood(model, values, rows)
    return groups | {
        "log_likelihood": xarray.Dataset({"y": ((*_SAMPLE, *index), pointwise)}, coords | index),
        "posterior_predictive": xarray.Dataset(
            {"y": ((*_SAMPLE, *both), outcome(np.stack(drawn)))}, coords | both
        ),
    }


def from_datatree(model: Model, tree: xarray.DataTree) -> Draws:
    shape = tuple(tree["posterior"].sizes[dim] for dim in _SAMPLE)
    values = np.tile([entry.fixed or 0.0 for entry in model.entries], (*shape, 1))
    for name, variable in variables(model).items():
        values[..., variable.positions] = tree["posterior"][name].to_numpy()
    return Draws(values, {str(n): a.to_numpy() for n, a in tree["sample_stats"].data_vars.items()})
