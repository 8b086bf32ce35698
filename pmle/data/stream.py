"""Data too large for memory: read a part at a time here, or held by the workers of a cluster."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd

from pmle.arrays import Array
from pmle.config import formula
from pmle.config.schema import Config
from pmle.data import dataset
from pmle.data.blocks import PartBlocks
from pmle.data.clean import clean, lookalike_findings
from pmle.data.dataset import SAMPLE_ROWS, Dataset
from pmle.data.design import spline_ends
from pmle.data.encoder import Encoder, learn, with_clusters
from pmle.data.left_out import LeftOut
from pmle.data.measurements import with_observed
from pmle.data.observations import Observations, are_kept, refuse_empty, refuse_empty_columns
from pmle.data.readings import Survey, decided
from pmle.data.roles import Roles, roles_of
from pmle.data.rows import Blocks, Rows, Totals, add_up
from pmle.data.shares import Tally, tally
from pmle.data.tables import digest_of, join, request_for, with_options
from pmle.io import files
from pmle.io.table import Table
from pmle.parallel.workers import Workers


@dataclass(frozen=True)
class CleanPart:
    part: files.Part
    config: Config
    roles: Roles
    number: int

    def tables(self) -> Iterator[tuple[Table, LeftOut]]:
        for table in self.part():
            yield clean(with_options(table, self.config), self.roles)

    def rows(self, encoder: Encoder) -> Iterator[Rows]:
        return (encoder.rows(table) for table, _ in self.tables() if len(table.frame))

    def clustered_rows(self, encoder: Encoder, column: str) -> Iterator[Rows]:
        tables = (table for table, _ in self.tables() if len(table.frame))
        return (with_clusters(encoder.rows(table), table, column) for table in tables)


@dataclass(frozen=True)
class _Summary:
    """What one pass learns: a uniform sample (the rows with the smallest random keys) and more."""

    sample: Table
    keys: Array
    levels: Table  # a row for each level of each factor
    count: int
    left_out: LeftOut
    digests: list[str]
    weights: Tally

    def __add__(self, other: "_Summary") -> "_Summary":
        sample, keys = _smallest(join([self.sample, other.sample]), np.r_[self.keys, other.keys])
        return _Summary(
            sample,
            keys,
            join([self.levels, other.levels]),
            self.count + other.count,
            self.left_out + other.left_out,
            self.digests + other.digests,
            self.weights + other.weights,
        )


def _smallest(table: Table, keys: Array) -> tuple[Table, Array]:
    kept = np.arange(len(keys))
    if len(keys) > SAMPLE_ROWS:
        kept = np.argpartition(keys, SAMPLE_ROWS)[:SAMPLE_ROWS]
    return table.with_frame(table.frame.iloc[kept].copy()), keys[kept]


def _summarise(part: CleanPart) -> Totals:
    roles = part.roles
    rng = np.random.default_rng([part.config.seed, part.number])

    def of(table: Table, left_out: LeftOut) -> Totals:
        frame, count = table.frame, len(table.frame)
        firsts = np.zeros(count, bool)
        for name in (*roles.covariates, *roles.categorical, *filter(None, [roles.labels])):
            if frame[name].dtype != float:
                firsts |= ~frame[name].duplicated().to_numpy()
        sample, keys = _smallest(table, rng.random(count))
        levels = table.with_frame(frame[firsts])
        weights = tally(frame[roles.weights].to_numpy() if roles.weights else np.empty(0))
        return (_Summary(sample, keys, levels, count, left_out, [digest_of(table)], weights),)

    return add_up(of(*cleaned) for cleaned in part.tables())


def _over_cells(term: Callable[[Table], Survey], part: CleanPart) -> Totals:
    return add_up((term(with_options(table, part.config)),) for table in part.part())


def _spline_ends(formulas: Sequence[str], table: Table) -> Totals:
    return ([spline_ends(formulas, table)],)


def _over_tables(term: Callable[[Table], Totals], part: CleanPart) -> Totals:
    return add_up(term(table) for table, _ in part.tables())


@dataclass(frozen=True, kw_only=True)
class Streamed(Observations):
    """`table` and `rows` hold a random sample only."""

    parts: Sequence[CleanPart]
    workers: Workers = field(repr=False)
    summary: _Summary

    def weight_tally(self) -> Tally:
        return self.summary.weights

    def _with_every_level(self) -> Table:
        return join([self.table, self.summary.levels])

    def _learn(self) -> Encoder:
        def over_all(term: Callable[[Table], Totals]) -> Totals:
            return add_up(self.workers.map(partial(_over_tables, term), self.parts, "Encoding"))

        if self.summary.count <= SAMPLE_ROWS:
            return learn(self.roles, self.table, over_all, self.weight_scale)[0]
        seen, formulas = [self.table, self.summary.levels], self.roles.formulas + self.roles.offsets
        if any(formula.inspect(text).spline_inputs for text in formulas):
            (ends,) = over_all(partial(_spline_ends, formulas))
            seen.append(spline_ends(formulas, join(ends)))
        return learn(self.roles, join(seen), over_all, self.weight_scale)[0]

    def _independent(self) -> Dataset:
        if self.summary.count <= SAMPLE_ROWS:
            return super()._independent()
        held = self.workers.hold([partial(part.rows, self.encoder) for part in self.parts])
        return dataset.from_blocks(PartBlocks(held), self.rows, self.seed)

    def _clustered(self) -> Blocks | None:
        column = self.roles.cluster
        if not column or self.summary.count <= SAMPLE_ROWS:
            return super()._clustered()
        loaders = [partial(part.clustered_rows, self.encoder, column) for part in self.parts]
        return PartBlocks(self.workers.hold(loaders))

    @property
    def is_streamed(self) -> bool:
        return True

    def tables(self) -> Iterator[Table]:
        return (table for part in self.parts for table, _ in part.tables())

    @property
    def row_count(self) -> int:
        return self.summary.count

    def indexed_tables(self) -> Iterator[tuple[Table, pd.Index]]:
        before = 0
        for part in self.parts:
            for raw in part.part():
                table, _ = clean(with_options(raw, part.config), part.roles)
                yield table, pd.Index(before + np.flatnonzero(are_kept(raw, table)))
                before += len(raw.frame)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256("".join(self.summary.digests).encode()).hexdigest()


def stream(config: Config, paths: Sequence[Path], workers: Workers) -> Streamed:
    roles = roles_of(config)
    splits: list[tuple[Path, files.Request, list[files.Part]]] = []

    def split(path: Path, request: files.Request) -> list[files.Part]:
        """It takes a pass over a text file, so it is done once."""
        for own, asked, parts in splits:
            if (own, asked) == (path, request):
                return parts
        parts = files.split_file(path, request)
        splits.append((path, request, parts))
        return parts

    first = split(paths[0], request_for(config, roles))
    refuse_empty(len(first), str(paths[0]), ())
    top = with_options(next(first[0]()), config)

    def parts_for(roles: Roles) -> list[CleanPart]:
        request = request_for(config, roles)
        pieces = (part for path in paths for part in split(path, request))
        return [CleanPart(part, config, roles, number) for number, part in enumerate(pieces)]

    def over_all(term: Callable[[Table], Survey], roles: Roles) -> Survey:
        return add_up(workers.map(partial(_over_cells, term), parts_for(roles), "Typing"))[0]

    roles = decided(with_observed(roles, top, over_all), over_all)
    parts = parts_for(roles)
    (summary,) = add_up(workers.map(_summarise, parts, "Reading"))
    findings = (*top.findings, *summary.left_out.findings())
    refuse_empty(summary.count, top.source, findings)
    findings += tuple(lookalike_findings(summary.levels, roles))
    sample = Table(summary.sample.frame.iloc[np.argsort(summary.keys)], top.source)
    refuse_empty_columns(sample, roles)
    return Streamed(
        roles, sample, config.seed, findings, parts=parts, workers=workers, summary=summary
    )
