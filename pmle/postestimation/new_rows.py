"""Reads the rows that a finished fit is applied to."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from pmle.config.schema import Config, DataConfig
from pmle.data.clean import typed
from pmle.data.roles import Roles
from pmle.data.tables import join, read_tables
from pmle.errors import PmleError
from pmle.fitting.state import FitState
from pmle.io import files
from pmle.io.table import Table, folded


def read_new_rows(
    state: FitState, data: Any, roles: Roles, needs_outcome: bool
) -> tuple[Table, Roles]:
    """Every row stays, so that the answer lines up with the input."""
    config, roles = state.config, replace(roles, weights=None)
    if not isinstance(data, str | os.PathLike):
        return _read_with(config, data, roles, needs_outcome)
    # A new file speaks for itself where it can, and otherwise is taken to be like the fitted one.
    paths, bare = files.find_files(os.fspath(data), Path()), DataConfig(missing=config.data.missing)
    try:
        return _read_with(config.model_copy(update={"data": bare}), paths, roles, needs_outcome)
    except PmleError:
        return _read_with(config, paths, roles, needs_outcome)


def _read_with(config: Config, data: Any, roles: Roles, needs_outcome: bool) -> tuple[Table, Roles]:
    sought = roles if needs_outcome else replace(roles, observed=(), event=None)
    tables = read_tables(config, sought, data)
    present = {folded(name) for name in tables[0].frame.columns}
    if not needs_outcome and not {folded(name) for name in roles.observed} <= present:
        roles = replace(roles, observed=(), interval=False, event=None)
    if roles.event and folded(roles.event) not in present:
        roles = replace(roles, event=None)
    return join([typed(table, roles) for table in tables]), roles
