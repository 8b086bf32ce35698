"""A config's data, read and checked: the one thing that the rest of pmle asks `data` for."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pmle.config.schema import Config
from pmle.data import dataset, files
from pmle.data.cells import in_order
from pmle.data.dataset import Dataset
from pmle.data.encoder import Encoder, learn
from pmle.data.roles import Roles, clean, left_out_finding, roles_of
from pmle.data.rows import Rows
from pmle.data.table import Table, cell_text, from_python
from pmle.errors import ConfigError, Finding, PmleError


@dataclass(frozen=True)
class Observations:
    """Data that fit in memory."""

    roles: Roles
    table: Table  # the used columns and rows
    seed: int
    findings: tuple[Finding, ...] = ()
    pieces: Sequence[Table] = ()  # the files that `table` joins, for pointing at a cell

    @cached_property
    def encoder(self) -> Encoder:
        return learn(self.roles, self.table, lambda term: term(self.table))

    @cached_property
    def rows(self) -> Rows:
        """The rows of `table`, in its order."""
        for piece in self.pieces if self.roles.formulas else ():
            self.encoder.rows(piece)  # so that a fault names its own file
        return self.encoder.rows(self.table)

    @cached_property
    def dataset(self) -> Dataset:
        return dataset.from_rows(self.rows, self.seed)

    @property
    def is_streamed(self) -> bool:
        return False

    def tables(self) -> Iterator[Table]:
        yield from self.pieces or (self.table,)

    @cached_property
    def digest(self) -> str:
        return digest_of(self.table)


def digest_of(table: Table) -> str:
    """A hash of the values, whatever file format they came in."""
    digest = hashlib.sha256()
    for name, column in table.frame.items():
        digest.update(f"{name}\0".encode())
        if column.dtype == float:
            values = column.to_numpy()
            digest.update(np.where(np.isnan(values), np.nan, values + 0.0).astype("<f8").tobytes())
        else:
            digest.update("\0".join(column.astype("str")).encode())
    return digest.hexdigest()


def request_for(config: Config, roles: Roles) -> files.Request:
    return files.Request(config.data, roles.columns, roles.observed, roles.groups)


def with_options(table: Table, config: Config) -> Table:
    missing = table.missing if config.data.missing is None else config.data.missing
    return replace(table, missing=missing, decimal=config.data.decimal or table.decimal)


def read_tables(config: Config, roles: Roles, data: Any = None) -> list[Table]:
    """`data` replaces the config's own source: a path, or anything that `from_python` takes."""
    options = config.data
    if isinstance(data, Table):
        return [data]
    if isinstance(data, str | os.PathLike):
        paths = files.find_files(os.fspath(data), Path())
    elif data is not None:
        return [with_options(from_python(data, "data", roles.observed), config)]
    elif options.values is not None:
        return [with_options(from_python(options.values, "data.values", roles.observed), config)]
    elif options.path is not None:
        paths = files.find_files(options.path, config.folder)
    else:
        raise ConfigError(("data",), "there is no data. Give data.path or data.values.")
    request = request_for(config, roles)
    return [with_options(files.read_file(path, request), config) for path in paths]


def observe(config: Config, data: Any = None) -> Observations:
    roles = roles_of(config)
    tables = read_tables(config, roles, data)
    roles = roles.settled(tables[0])
    cleaned = [clean(table, roles) for table in tables]
    pieces = [table for table, _ in cleaned]
    left_out: Counter[str] = sum((counts for _, counts in cleaned), Counter())
    findings = (*(f for table in tables for f in table.findings), *left_out_finding(left_out))
    table = join(pieces)
    refuse_empty(len(table.frame), table.source, findings)
    return Observations(roles, table, config.seed, findings, pieces if len(pieces) > 1 else ())


def refuse_empty(count: int, source: str, findings: Sequence[Finding]) -> None:
    if not count:
        reasons = "".join(f"{finding.message} " for finding in findings)
        raise PmleError(f"{source}: no rows are left to fit. {reasons}Give at least one row.")


def join(tables: Sequence[Table]) -> Table:
    if len(tables) == 1:
        return tables[0]
    filled = [table for table in tables if len(table.frame)] or tables[:1]
    frame = pd.concat([table.frame for table in filled], ignore_index=True)
    for name, column in frame.items():
        if column.dtype != float and not isinstance(column.dtype, pd.CategoricalDtype):
            text = column.map(cell_text)
            frame[name] = pd.Categorical(text, in_order(text.unique()))
    frame.index += 1
    return Table(frame, f"{tables[0].source} and the rest")
