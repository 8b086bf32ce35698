"""Draws as the DataTree that ArviZ works on."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray

from pmle.arrays import Array
from pmle.backend.distribution import distribution, population_weights
from pmle.data.rows import Rows
from pmle.model import Model
from pmle.model.mixing import WEIGHT
from pmle.model.variables import variables
from pmle.posterior.derived import by_name, derived_draws
from pmle.posterior.diagnostics import pointwise_log_likelihood
from pmle.posterior.prior_groups import prior_draws
from pmle.posterior.sampler import Draws, PriorDraws
from pmle.seeds import Stream
from pmle.uncertainty.quantities import Quantities
from pmle.uncertainty.resample import written_out

MAX_CELLS = 25_000_000  # draws × observations
APPROXIMATE = "normal approximation at the MLE; these are not posterior draws"
_SOURCES = {"nuts": "posterior sampled by nutpie", "hmc": "posterior sampled by pmle's HMC"}
_SAMPLE = ("chain", "draw")
_OBSERVATION = "observation"


class MostCells(NamedTuple):
    """The sizes beyond which the groups by observation are left out."""

    log_likelihood: int = MAX_CELLS
    predictive: int = MAX_CELLS


def to_datatree(
    quantities: Quantities, draws: Draws, rows: Rows | None, seed: int, most: MostCells
) -> xarray.DataTree:
    """Draws with no sampler statistics come from the normal approximation, and are marked so."""
    model, values = quantities.model, draws.values
    attrs = {"source": _SOURCES[draws.sampler] if draws.statistics else APPROXIMATE}
    derived = draws.derived or derived_draws(quantities, values)
    groups = {"posterior": _parameters(model, values, derived).assign_attrs(attrs)}
    if draws.statistics:
        groups["sample_stats"] = _by_draw(draws.statistics)
    predicting = {"posterior_predictive": values}
    if prior := prior_draws(model, draws, seed):
        groups |= _prior_groups(quantities, prior)
        if not np.isnan(prior.values).any():
            predicting["prior_predictive"] = prior.values
    if rows is not None and not (rows.weights % 1).any() and rows.weights.sum() <= MAX_CELLS:
        rows, count = written_out(rows), values[..., 0].size
        groups |= _data_groups(model, rows)
        if count * len(rows) <= most.log_likelihood:
            pointwise = pointwise_log_likelihood(model, values, rows)
            groups["log_likelihood"] = _numbered({"y": ((*_SAMPLE, _OBSERVATION), pointwise)})
        if count * rows.y.size <= most.predictive:
            rng = np.random.default_rng([seed, Stream.PREDICTIVE])
            for name, own in predicting.items():
                drawn = np.stack([_predictive(model, chain, rows, rng) for chain in own])
                groups[name] = _outcomes(model, drawn, _SAMPLE)
    return xarray.DataTree.from_dict({"/": xarray.Dataset(attrs=attrs), **groups})


def _numbered(arrays: Mapping[str, tuple[tuple[str, ...], Array]]) -> xarray.Dataset:
    found = xarray.Dataset(arrays)
    numbered = [dim for dim in (*_SAMPLE, _OBSERVATION) if dim in found.dims]
    return found.assign_coords({dim: np.arange(found.sizes[dim]) for dim in numbered})


def _by_draw(arrays: Mapping[str, Array]) -> xarray.Dataset:
    return _numbered({name: (_SAMPLE, array) for name, array in arrays.items()})


def _parameters(model: Model, values: Array, derived: Mapping[str, Array]) -> xarray.Dataset:
    named = variables(model)
    found = _numbered(
        {name: ((*_SAMPLE, *v.coords), values[..., v.positions]) for name, v in named.items()}
    )
    found = found.assign_coords({d: own for v in named.values() for d, own in v.coords.items()})
    if model.mixes_shares:
        found[WEIGHT] = ((*_SAMPLE, "component"), population_weights(model, values))
    for name, elements in by_name(derived).items():
        while name in found.variables or name == "sample":  # ArviZ's name for chains and draws
            name += "_"
        if list(elements) == [""]:
            found[name] = (_SAMPLE, elements[""])
        else:
            found.coords[f"{name}_element"] = list(elements)
            found[name] = ((*_SAMPLE, f"{name}_element"), np.stack(list(elements.values()), -1))
    return found


def _prior_groups(quantities: Quantities, prior: PriorDraws) -> dict[str, xarray.Dataset]:
    """`prior` has the variables with a proper prior and, if all have one, what is derived."""
    is_proper = not np.isnan(prior.values).any()
    derived = derived_draws(quantities, prior.values) if is_proper else {}
    drawn = _parameters(quantities.model, prior.values, derived)
    groups = {
        "prior": drawn[[name for name, own in drawn.items() if own.notnull().any()]],
        "log_prior": _by_draw(prior.log_density),
    }
    return {name: group for name, group in groups.items() if group.data_vars}


def _data_groups(model: Model, rows: Rows) -> dict[str, xarray.Dataset]:
    groups = {"observed_data": _outcomes(model, rows.y[0], ())}
    if rows.upper is not None:
        groups["constant_data"] = _numbered({"y_upper": ((_OBSERVATION,), rows.upper[0])})
    return groups


def _outcomes(model: Model, y: Array, dims: tuple[str, ...]) -> xarray.Dataset:
    """`y` is (*dims, columns, rows)."""
    y = y.astype(int) if model.is_discrete and (np.abs(y) < 2**63).all() else y
    if len(model.columns) == 1:
        return _numbered({"y": ((*dims, _OBSERVATION), y[..., 0, :])})
    found = _numbered({"y": ((*dims, _OBSERVATION, "column"), y.mT)})
    return found.assign_coords(column=list(model.columns))


def _predictive(model: Model, values: Array, rows: Rows, rng: np.random.Generator) -> Array:
    """(draws, columns, rows). A wide prior can give a rate too large to draw from: that is NaN."""
    try:
        return distribution(model, values, rows).draw(rng, (len(values), len(rows)))
    except ValueError:
        if len(values) == 1:
            return np.full(rows.y.shape, np.nan)
        halves = np.array_split(values, 2)
        return np.concatenate([_predictive(model, half, rows, rng) for half in halves])


def from_datatree(model: Model, tree: xarray.DataTree) -> Draws:
    values = _values(model, tree["posterior"].to_dataset())
    if not all(name in tree["posterior"] for name in variables(model)):
        raise KeyError("a parameter has no draws")
    prior = None
    if "prior" in tree or "log_prior" in tree:
        drawn = tree["prior"].to_dataset() if "prior" in tree else xarray.Dataset()
        prior = PriorDraws(_values(model, drawn), _arrays(tree, "log_prior"))
    return Draws(values, _arrays(tree, "sample_stats"), prior=prior)


def _values(model: Model, group: xarray.Dataset) -> Array:
    """(chains, draws, entries), with NaN for a variable that the group lacks."""
    shape = tuple(group.sizes.get(dim, 1) for dim in _SAMPLE)
    values = np.tile(np.array([entry.fixed for entry in model.entries], float), (*shape, 1))
    for name, variable in variables(model).items():
        if name in group:
            values[..., variable.positions] = group[name].to_numpy()
    return values


def _arrays(tree: xarray.DataTree, group: str) -> dict[str, Array]:
    arrays = tree[group].data_vars if group in tree else {}
    return {str(name): array.to_numpy() for name, array in arrays.items()}
