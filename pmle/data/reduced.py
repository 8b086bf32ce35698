"""A design and its rows without some of the columns, with no new pass over the table."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.data.dataset import Dataset
from pmle.data.design import Design, Term
from pmle.data.rows import Blocks, Rows, Totals


@dataclass(frozen=True)
class Reduction:
    formula: str  # of the full design
    design: Design  # the reduced one
    axes: Array  # (full, reduced): orthonormal, so the reduced columns are whitened too

    def rows(self, full: Rows) -> Rows:
        reduced = {self.design.formula: self.axes.T @ full.designs[self.formula]}
        return replace(full, designs={**full.designs, **reduced})

    def dataset(self, full: Dataset) -> Dataset:
        sample = self.rows(full.sample)
        if not full.is_sampled:
            return Dataset(sample, sample, full.total)
        if isinstance(full.blocks, Rows):
            return Dataset(self.rows(full.blocks), sample, full.total)
        return Dataset(_ReducedBlocks(full.blocks, self), sample, full.total)


@dataclass(frozen=True)
class _ReducedBlocks(Blocks):
    full: Blocks
    reduction: Reduction

    def sum(self, term: Callable[[Rows], Totals], width: int = 4) -> Totals:
        return self.full.sum(partial(_of_reduced, self.reduction, term), width)


def _of_reduced(reduction: Reduction, term: Callable[[Rows], Totals], rows: Rows) -> Totals:
    return term(reduction.rows(rows))


def without(full: Design, term: Term) -> Reduction:
    kept = [column for column in range(len(full.terms)) if column not in term.columns]
    axes, triangle = np.linalg.qr(np.linalg.inv(full.basis)[:, kept])
    design = replace(
        full,
        formula=f"({full.formula}) - {term.name}",
        terms=tuple(full.terms[column] for column in kept),
        basis=np.linalg.inv(triangle),
        reach=np.linalg.norm(axes.T * full.reach, axis=1),
        written_terms=(),
    )
    return Reduction(full.formula, design, axes)
