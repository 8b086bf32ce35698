"""A config's data, read and checked: the one thing that the rest of pmle asks `data` for."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from pmle.arrays import Array
from pmle.config.schema import Config
from pmle.data import dataset
from pmle.data.clean import clean, lookalike_findings
from pmle.data.dataset import Dataset
from pmle.data.design import Design
from pmle.data.encoder import Encoder, Expanded, learn, learn_levels, with_clusters
from pmle.data.groups import group_members
from pmle.data.left_out import LeftOut
from pmle.data.measurements import with_observed
from pmle.data.readings import Survey, decided, has_lost_spelling, over
from pmle.data.roles import Roles, roles_of
from pmle.data.rows import Blocks, Rows
from pmle.data.shares import Tally, tally
from pmle.data.tables import digest_of, join, read_tables
from pmle.errors import Finding, PmleError
from pmle.io.table import Table
from pmle.seeds import derived_seed


@dataclass(frozen=True)
class Observations:
    """Data that fit in memory."""

    roles: Roles
    table: Table  # the used columns and rows
    seed: int
    findings: tuple[Finding, ...] = ()
    pieces: Sequence[Table] = ()  # the files that `table` joins, for pointing at a cell
    # A saved run has settled these two, and a table settles the first for its groups.
    are_shares: bool | None = None
    designs: Mapping[str, Design] | None = None
    index: pd.Index | None = None  # each row's label in the user's frame, or its place from 0
    is_group: bool = False  # one of a larger table's

    def weight_tally(self) -> Tally:
        return tally(self.table.frame[self.roles.weights].to_numpy())

    @cached_property
    def shares(self) -> Tally | None:
        """The weights, if they are shares of the table or of each group, and not counts."""
        if self.roles.weights is None or self.are_shares is False:
            return None
        own = self.weight_tally()
        if self.are_shares:
            return own
        if own.are_whole:
            return None
        if self.roles.groups and not own.sums_like_shares:
            weights = self.table.frame[self.roles.weights].to_numpy()
            each = (tally(weights[rows]).sums_like_shares for rows in self.members.values())
            return own if all(each) else None
        return own if own.sums_like_shares else None

    @property
    def weight_scale(self) -> float:
        """Of the weights in `rows` and `dataset`, to those in `table`. It moves no maximum."""
        return self.shares.to_counts if self.shares else 1.0

    @cached_property
    def encoder(self) -> Encoder:
        if self.designs:
            levels = learn_levels(self.roles, self._with_every_level())
            return Encoder(self.roles, self.designs, levels, self.weight_scale)
        return self._learn()

    def _with_every_level(self) -> Table:
        return self.table

    def _learn(self) -> Encoder:
        table = self.table
        encoder, expanded = learn(self.roles, table, lambda term: term(table), self.weight_scale)
        self._expanded.update(expanded)
        return encoder

    @cached_property
    def _expanded(self) -> Expanded:
        """Kept from learning the encoder only until `rows` has used it."""
        return {}

    @cached_property
    def rows(self) -> Rows:
        """The rows of `table`, in its order."""
        if self.roles.formulas:
            for piece in self.pieces:
                self.encoder.rows(piece)  # so that a fault names its own file
        rows = self.encoder.rows(self.table, self._expanded)
        self._expanded.clear()
        return rows

    @cached_property
    def dataset(self) -> Dataset:
        return replace(self._independent(), clustered=self._clustered())

    def _independent(self) -> Dataset:
        return dataset.from_rows(self.rows, self.seed)

    def _clustered(self) -> Blocks | None:
        column = self.roles.cluster
        return with_clusters(self.rows, self.table, column) if column else None

    @property
    def is_streamed(self) -> bool:
        return False

    def tables(self) -> Iterator[Table]:
        yield from self.pieces or (self.table,)

    @property
    def row_count(self) -> int:
        return len(self.table.frame)

    def indexed_tables(self) -> Iterator[tuple[Table, pd.Index]]:
        """Every row in the order of the input, with its `index`."""
        yield self.table, pd.RangeIndex(self.row_count) if self.index is None else self.index

    @cached_property
    def members(self) -> dict[str, Array]:
        return group_members(self.table, self.roles)

    @cached_property
    def _of_groups(self) -> pd.DataFrame:
        """The columns that each group keeps."""
        roles = replace(self.roles, groups=())
        return self.table.frame[[*roles.columns, *filter(None, [roles.signs]), *roles.carried]]

    def of_group(self, name: str) -> "Observations":
        roles = replace(self.roles, groups=())
        frame = self._of_groups.take(self.members[name])
        table = Table(frame, f"group '{name}'", self.table.unit)
        index = None if self.index is None else self.index[self.members[name]]
        seed = derived_seed(self.seed, name)
        are_shares = bool(self.shares)
        return Observations(roles, table, seed, are_shares=are_shares, index=index, is_group=True)

    @cached_property
    def digest(self) -> str:
        return digest_of(self.table)


def observe(config: Config, data: object = None) -> Observations:
    roles = roles_of(config)
    tables = read_tables(config, roles, data)

    def over_all(term: Callable[[Table], Survey], roles: Roles) -> Survey:
        nonlocal tables
        if any(has_lost_spelling(table, roles) for table in tables):
            tables = read_tables(config, roles, data)
        return over(tables, term)

    roles = decided(with_observed(roles, tables[0], over_all), over_all)
    cleaned = [clean(table, roles) for table in tables]
    pieces = [table for table, _ in cleaned]
    left_out = sum((counts for _, counts in cleaned), LeftOut())
    findings = (*(f for table in tables for f in table.findings), *left_out.findings())
    table = join(pieces)
    refuse_empty(len(table.frame), table.source, findings)
    refuse_empty_columns(table, roles)
    findings += tuple(lookalike_findings(table, roles))
    index = index_of(data, sum(len(raw.frame) for raw in tables))
    if len(table.frame) < len(index):
        index = index[np.concatenate([are_kept(*pair) for pair in zip(tables, pieces)])]
    several = pieces if len(pieces) > 1 else ()
    return Observations(roles, table, config.seed, findings, several, index=index)


def index_of(data: object, count: int) -> pd.Index:
    return data.index if isinstance(data, pd.DataFrame | pd.Series) else pd.RangeIndex(count)


def are_kept(raw: Table, cleaned: Table) -> Array:
    return raw.frame.index.isin(cleaned.frame.index)


def refuse_empty_columns(table: Table, roles: Roles) -> None:
    for name in roles.optional:
        if table.frame[name].isna().all():
            raise PmleError(
                f"{table.source}, column '{name}': it has no value in the rows that are fitted. "
                "Leave it out of data.observed."
            )


def refuse_empty(count: int, source: str, findings: Sequence[Finding]) -> None:
    if not count:
        reasons = "".join(f"{finding.message} " for finding in findings)
        raise PmleError(f"{source}: no rows are left to fit. {reasons}Give at least one row.")
