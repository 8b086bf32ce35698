"""A config's data, read and checked: the one thing that the rest of pmle asks `data` for."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pmle.arrays import Array
from pmle.config.schema import Config
from pmle.data import dataset
from pmle.data.clean import clean, left_out_finding, lookalike_findings
from pmle.data.dataset import Dataset
from pmle.data.encoder import Encoder, learn
from pmle.data.roles import Roles, roles_of
from pmle.data.rows import Rows
from pmle.errors import ConfigError, Finding, PmleError
from pmle.io import files
from pmle.io.cells import in_order, labels
from pmle.io.table import Table, cell_text, from_python
from pmle.seeds import derived_seed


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
    def members(self) -> dict[str, Array]:
        return group_members(self.table, self.roles)

    def of_group(self, name: str) -> "Observations":
        roles = replace(self.roles, groups=())
        frame = self.table.frame.iloc[self.members[name]][list(roles.columns)]
        table = Table(frame, f"group '{name}'", self.table.unit)
        return Observations(roles, table, derived_seed(self.seed, name))

    @cached_property
    def digest(self) -> str:
        return digest_of(self.table)


def group_members(table: Table, roles: Roles) -> dict[str, Array]:
    """The positions of each group's rows."""
    factors = [labels(table, name) for name in roles.groups]
    order = np.lexsort([factor.codes for factor in reversed(factors)])
    codes = np.array([factor.codes[order] for factor in factors])
    firsts = np.flatnonzero(np.r_[True, (codes[:, 1:] != codes[:, :-1]).any(0)])
    names = zip(*(factor.categories[own[firsts]] for factor, own in zip(factors, codes)))
    members = dict(zip(map(", ".join, names), np.split(order, firsts[1:])))
    if len(members) < len(firsts):
        problem = "joined with commas, two groups get the same name. Remove the commas from them."
        raise ConfigError(("data", "group_by"), problem)
    return members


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
    return files.Request(config.data, roles.columns, roles.observed, roles.labelled)


def with_options(table: Table, config: Config) -> Table:
    missing = table.missing if config.data.missing is None else config.data.missing
    return replace(table, missing=missing, decimal=config.data.decimal or table.decimal)


def read_tables(config: Config, roles: Roles, data: Any) -> list[Table]:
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
    findings += tuple(lookalike_findings(table))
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
