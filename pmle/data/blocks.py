"""Sums over a table whose parts stay on disk, or on a cluster's workers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from pmle.data.rows import Blocks, Rows, Totals, add_up
from pmle.parallel.workers import Parts


@dataclass(frozen=True)
class PartBlocks(Blocks):
    parts: Parts[Rows]

    def sum(self, term: Callable[[Rows], Totals], width: int = 4) -> Totals:
        sums = self.parts.map(partial(_sum_part, term, width))
        return add_up(totals for totals in sums if totals is not None)


def _sum_part(term: Callable[[Rows], Totals], width: int, blocks: Iterable[Rows]) -> Totals | None:
    """None if the part has no rows."""
    totals = [rows.sum(term, width) for rows in blocks]
    return add_up(totals) if totals else None
