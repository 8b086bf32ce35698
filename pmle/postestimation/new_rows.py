"""Reads the rows that a finished fit is applied to."""

import os
from dataclasses import replace
from pathlib import Path

import pandas as pd

from pmle.config.schema import Config, DataConfig
from pmle.data.clean import typed
from pmle.data.groups import split_quantile
from pmle.data.readings import decided, over, used_columns
from pmle.data.roles import Roles
from pmle.data.tables import join, read_tables
from pmle.errors import PmleError
from pmle.fitting.state import FitState
from pmle.io import files
from pmle.io.cells import labels
from pmle.io.levels import as_known
from pmle.io.table import TEXT, Table, folded


def read_new_rows(
    state: FitState, data: object, roles: Roles, needs_outcome: bool, uses_labels: bool = False
) -> tuple[Table, Roles]:
    """Every row stays, so that the answer lines up with the input."""
    config = state.config
    roles = replace(roles, weights=None, cluster=None, labels=roles.labels if uses_labels else None)
    if not isinstance(data, str | os.PathLike):
        return _read_with(state, config, data, roles, needs_outcome)
    # A new file speaks for itself where it can, and otherwise is taken to be like the fitted one.
    paths, bare = files.find_files(os.fspath(data), Path()), DataConfig(missing=config.data.missing)
    try:
        return _read_with(
            state, config.model_copy(update={"data": bare}), paths, roles, needs_outcome
        )
    except PmleError:
        return _read_with(state, config, paths, roles, needs_outcome)


def _read_with(
    state: FitState, config: Config, data: object, roles: Roles, needs_outcome: bool
) -> tuple[Table, Roles]:
    sought = roles if needs_outcome else replace(roles, observed=(), event=None)
    try:
        tables = read_tables(config, sought, data)
    except PmleError:
        if not (roles.carried or roles.labels):
            raise
        return _read_with(state, config, data, replace(roles, id=None, labels=None), needs_outcome)
    present = {folded(name) for name in tables[0].frame.columns}
    if folded(roles.id) not in present:  # new rows need no id
        roles = replace(roles, id=None)
    if roles.labels and folded(roles.labels) not in present:
        roles = replace(roles, labels=None)
    # Some of several measurements without the rest are a mistake, which is named further on.
    is_observed = (all if roles.interval else any)(folded(n) in present for n in roles.observed)
    if not (needs_outcome or is_observed):
        roles = replace(roles, observed=(), interval=False, event=None)
    if roles.event and folded(roles.event) not in present:
        roles = replace(roles, event=None)
    tables = [_with_marked_rows(table, roles, state) for table in tables]
    roles = decided(roles, lambda term, _: over(tables, term), is_fitted=True)
    table = join([typed(table, roles) for table in tables])
    return _with_fitted_groups(table, roles, state), roles


def _with_marked_rows(table: Table, roles: Roles, state: FitState) -> Table:
    """A line that starts with # is a row after all if it has a value in every used column."""
    if table.comments is None:
        return table
    marked = used_columns(table.with_frame(table.comments), roles).frame
    is_row = marked.notna().all(axis=1)
    for name, column in marked.items():
        if name not in roles.labelled:
            is_row &= column.astype(TEXT).str.fullmatch(r"[^#]*\d.*")
        elif table.frame.shape[1] == 1:  # a comment fills this column too
            is_row &= column.isin(_fitted_levels(state, name))
    return table.with_frame(pd.concat([table.frame, table.comments[is_row]]).sort_index())


def _fitted_levels(state: FitState, name: str) -> list[str]:
    known = [design.levels for design in state.encoder.designs.values()]
    return [level for own in (*known, state.encoder.levels) for level in own.get(name, ())]


def _with_fitted_groups(table: Table, roles: Roles, state: FitState) -> Table:
    """Groups in the spelling of the fit. One that it never saw stays as it is."""
    frame, count = table.frame.copy(deep=False), len(roles.groups)
    groups = list(state.result.groups)
    if state.config.quantiles:
        groups = [split_quantile(name)[0] for name in groups]
    names = [name.split(", ", count - 1) for name in groups]
    for place, column in enumerate(roles.groups):
        own = labels(table, column)
        fitted = as_known(own, sorted({name[place] for name in names}))
        if ((fitted.codes < 0) == (own.codes < 0)).all():
            frame[column] = fitted
    return table.with_frame(frame)
