"""The tables behind a config: reading them, joining them and hashing their values."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from pmle.config.schema import Config
from pmle.data.roles import Roles
from pmle.errors import ConfigError
from pmle.io import files
from pmle.io.cells import in_order, is_stored
from pmle.io.table import TEXT, Table, cell_text, from_python


def digest_of(table: Table) -> str:
    """A hash of the values, whatever file format they came in."""
    digest = hashlib.sha256()
    for name, column in table.frame.items():
        digest.update(f"{name}\0".encode())
        if column.dtype == float:
            values = column.to_numpy()
            digest.update(np.where(np.isnan(values), np.nan, values + 0.0).astype("<f8").tobytes())
        else:
            digest.update("\0".join(column.astype(TEXT).fillna("")).encode())
    return digest.hexdigest()


def request_for(config: Config, roles: Roles) -> files.Request:
    return files.Request(
        config.data,
        roles.columns + roles.carried,
        roles.observed,
        roles.labelled + roles.carried,
        roles.numeric,
        roles.excepted or (),
    )


def with_options(table: Table, config: Config) -> Table:
    missing = table.missing if config.data.missing is None else config.data.missing
    decimal, date_order = config.data.decimal, config.data.date_order
    return replace(table, missing=missing, decimal=decimal, date_order=date_order)


def read_tables(config: Config, roles: Roles, data: object) -> list[Table]:
    """`data` is a list of files, a `Table`, something that `from_python` takes, or None."""
    if isinstance(data, Table):
        return [data]
    if isinstance(data, list) and data and isinstance(data[0], Path):
        tables = [files.read_file(path, request_for(config, roles)) for path in data]
    elif data is not None:
        tables = [from_python(data, "data", roles.observed)]
    elif config.data.values is not None:
        tables = [from_python(config.data.values, "data.values", roles.observed)]
    else:
        raise ConfigError(("data",), "there is no data. Give data.path or data.values.")
    return [with_options(table, config) for table in tables]


def join(tables: Sequence[Table]) -> Table:
    if len(tables) == 1:
        return tables[0]
    filled = [table for table in tables if len(table.frame)] or tables[:1]
    frame = pd.concat([table.frame for table in filled], ignore_index=True)
    for name, column in frame.items():
        if not (is_stored(column) or isinstance(column.dtype, pd.CategoricalDtype)):
            text = column.map(cell_text, na_action="ignore")
            frame[name] = pd.Categorical(text, in_order(text.dropna().unique()))
    frame.index += 1
    return Table(frame, f"{tables[0].source} and the rest")
