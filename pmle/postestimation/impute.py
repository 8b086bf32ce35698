"""Fills the empty observed cells of rows from a fitted model."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pmle.backend.conditional import given_the_rest, likeliest_levels
from pmle.data.clean import check_cells
from pmle.data.observations import index_of
from pmle.errors import PmleError
from pmle.fitting.state import FitState
from pmle.io.table import Table, find_column
from pmle.postestimation.new_rows import read_new_rows
from pmle.postestimation.scoring import by_group


def impute(state: FitState, data: object) -> pd.DataFrame:
    if state.config.quantiles:
        raise PmleError("Each quantile has a fit of its own. Take one first, from fit.groups.")
    if state.config.data.has_intervals:
        raise PmleError(
            "These observations are limits, and an empty one means that there is no limit, so "
            "there is nothing to fill. For each row's mean, use predict."
        )
    roles = replace(state.encoder.roles, groups=state.result.model.group_by, id=None, event=None)
    table, used = read_new_rows(state, data, roles, needs_outcome=True, uses_labels=True)
    frame = table.frame
    inputs = [*used.covariates, *used.known, *used.groups]
    usable = table.with_frame(frame.dropna(subset=inputs))
    check_cells(usable, used)
    guesses = by_group(state, usable, used, _guesses).reindex(frame.index, columns=roles.observed)
    if isinstance(data, pd.DataFrame):
        whole = data.copy()
    else:
        whole = frame.set_axis(index_of(data, len(frame)))
    names = [str(name) for name in whole.columns]
    for name in roles.observed:
        if guesses[name].notna().any():
            place = find_column(name, names, table.source)
            whole.isetitem(place, _filled(whole.iloc[:, place], frame[name], guesses[name]).array)
    return whole


def _guesses(state: FitState, table: Table) -> pd.DataFrame:
    """A value for each empty cell, and NaN for the others."""
    model, values, encoder = state.model, state.values[None], state.encoder
    rows, columns = encoder.rows(table), {}
    for column, name in enumerate(model.columns):
        empty = np.isnan(rows.y[0, column])
        if not empty.any():
            continue
        lacking = rows.take(empty)
        if name in encoder.levels:
            codes = likeliest_levels(model, values, lacking, column, len(encoder.levels[name]))
            found = np.array([*encoder.levels[name], None], object)[codes[0]]
        else:
            found = given_the_rest(model, values, lacking, column).mean()[0]
        columns[name] = pd.Series(np.broadcast_to(found, len(lacking)), table.frame.index[empty])
    return pd.DataFrame(columns, table.frame.index)


def _filled(given: pd.Series, read: pd.Series, guesses: pd.Series) -> pd.Series:
    """A level is written as the rows that have it write it."""
    if read.dtype == float:
        return read.fillna(guesses)
    given, is_guessed = given.set_axis(read.index), guesses.notna()
    spellings = dict(zip(read, given))
    is_coded = pd.api.types.is_numeric_dtype(given)
    for level in set(guesses[is_guessed]) - set(spellings):
        spellings[level] = pd.to_numeric(level, errors="coerce") if is_coded else level
    filled = given.astype(object).mask(is_guessed, guesses.map(spellings))
    if isinstance(given.dtype, pd.CategoricalDtype):
        new = filled[is_guessed & ~filled.isin(given.cat.categories)].unique()
        return filled.astype(given.cat.add_categories(new).dtype)
    return filled.astype(given.dtype)
