"""The estimates and their covariance, as labelled arrays."""

import numpy as np
import pandas as pd
import xarray

from pmle.errors import PmleError, listed
from pmle.fitting.state import FitState
from pmle.model.variables import variables

STATISTICS = ("estimate", "se", "lower", "upper")


def to_xarray(state: FitState, statistic: str) -> xarray.Dataset:
    if statistic not in STATISTICS:
        raise PmleError(f"{statistic!r} is not a statistic. Give one of: {listed(STATISTICS)}.")
    if not state.result.groups:
        return _arrays(state, statistic)
    names = list(state.result.usable_groups)
    if not names:
        raise PmleError("No group has an estimate.")
    each = [_arrays(state.group(name), statistic) for name in names]
    return xarray.concat(each, pd.Index(names, object, name="group"), data_vars="all", join="outer")


def vcov(state: FitState) -> pd.DataFrame:
    """Held values are left out. NaN stands where the table has no standard error."""
    labels = pd.Index([entry.label for entry in state.model.entries], object, name="parameter")
    reported = [state.result.parameters[label] for label in labels]
    has_error = np.array([own.se is not None for own in reported])
    is_free = np.array([not own.fixed for own in reported])
    covariance = np.where(np.outer(has_error, has_error), state.covariance, np.nan)
    return pd.DataFrame(covariance, labels, labels.rename(None)).loc[is_free, is_free]


def _arrays(state: FitState, statistic: str) -> xarray.Dataset:
    model, values = state.model, state.values

    def numbers(labels: list[str]) -> np.ndarray:
        table = state.result.parameters
        return np.array([getattr(table[label], statistic) for label in labels], float)

    if statistic != "estimate":  # `values` has an infinite estimate, where the table has none
        values = numbers([entry.label for entry in model.entries])
    arrays = {
        name: xarray.DataArray(values[own.positions], own.coords, tuple(own.coords))
        for name, own in variables(model, held=True).items()
    }
    if implied := [e for e in model.implied_entries if e.label in state.result.parameters]:
        arrays[implied[0].name] = xarray.DataArray(
            numbers([entry.label for entry in implied]), dims="component"
        )
    return xarray.Dataset(arrays)
