"""Counts the rows that a fit leaves out, and says why."""

from collections import Counter
from dataclasses import dataclass, field, fields

from pmle.errors import Finding, listed


@dataclass
class LeftOut:
    """Numbers of rows. Those of several files or parts add up."""

    missing: int = 0  # a cell that is needed is empty
    by_column: Counter[str] = field(default_factory=Counter)  # the same rows, by their empty cells
    unseen: int = 0  # every one of several observed cells is empty
    unexposed: int = 0
    totals: int = 0
    incomplete: int = 0  # these are kept, with some observed cells empty

    def __add__(self, other: "LeftOut") -> "LeftOut":
        return LeftOut(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    def findings(self) -> tuple[Finding, ...]:
        columns = listed(f"{n:,} in '{name}'" for name, n in self.by_column.items() if n)
        reasons = (
            (
                self.missing,
                "missing_values",
                f"with a missing value were left out: {columns}. Fill them in if they should "
                "count.",
            ),
            (self.unseen, "missing_values", "with every observed cell empty were left out."),
            (
                self.incomplete,
                "incomplete_rows",
                "have empty cells, and count through their other cells. This assumes that a cell "
                "is not empty because of the value that it would hold.",
            ),
            (
                self.unexposed,
                "no_exposure",
                "with no exposure and a count of 0 were left out, since they say nothing about a "
                "rate.",
            ),
            (
                self.totals,
                "totals_skipped",
                "were left out as totals: each is labelled as one, and holds the sum or mean of "
                "other rows. Reword the label of any that is an observation.",
            ),
        )
        return tuple(Finding(code, f"{n:,} row(s) {why}") for n, code, why in reasons if n)
