"""A fit's DataTree, in memory and as a run keeps it."""

import math

import xarray

from pmle.fitting.state import FitState
from pmle.posterior.tree import MAX_CELLS, MostCells, to_datatree
from pmle.uncertainty.quantities import Quantities

_SMALL = 2_000_000  # draws × observations; larger predictive groups are rebuilt when a run opens


def datatree(state: FitState, most: MostCells | None = None) -> xarray.DataTree:
    config, model, draws = state.config, state.model, state.draws
    estimate = state.values if state.result.is_usable else None
    dataset = state.observations.dataset
    quantities = Quantities(model, config.uncertainty.derived, dataset, estimate)
    return to_datatree(quantities, draws, state.rows_if_kept(), config.seed, most or MostCells())


def as_netcdf(state: FitState, share: float) -> bytes:
    """`share` is this fit's part of the run's observations, since groups divide the room."""
    tree = datatree(state, MostCells(max(math.ceil(share * MAX_CELLS), _SMALL), _SMALL))
    is_large = "log_likelihood" in tree and tree["log_likelihood"]["y"].size > _SMALL
    # Seven digits are far more than the draws' own Monte Carlo error leaves.
    encoding = {"/log_likelihood": {"y": {"dtype": "float32"}}} if is_large else None
    return bytes(tree.to_netcdf(engine="h5netcdf", encoding=encoding))
