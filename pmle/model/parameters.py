"""A parameter as it is declared, and the entries that it gives the table of estimates."""

import math
from dataclasses import dataclass, field

from pmle.families.links import Link, Range

UNBOUNDED = (-math.inf, math.inf)


@dataclass(frozen=True)
class Parameter:
    """One parameter of a family: free, held at a value, known from a column, or a formula."""

    name: str
    range: Range
    link: Link
    fixed: float | None = None
    column: str | None = None
    formula: str | None = None
    offset: str | None = None  # its key in `Rows.known`
    bounds: tuple[float, float] = UNBOUNDED
    start: float | None = field(default=None, compare=False)

    @property
    def is_free(self) -> bool:
        return self.fixed is None and self.column is None


@dataclass(frozen=True)
class Entry:
    """One reported value. A model's `values` are an array with one number for each entry."""

    name: str
    range: Range
    component: int | None = None
    index: tuple[str, ...] = ()  # a formula's term, a level, or the columns of a mean or covariance
    fixed: float | None = None
    bounds: tuple[float, float] = UNBOUNDED
    shared: bool = False  # it repeats the first component's value
    start: float | None = field(default=None, compare=False)
    floor: float | None = None  # the least that the recording step allows
    class_name: str | None = None  # stands for the component's number

    @property
    def limits(self) -> tuple[float, float]:
        """The config's bounds, and the floor."""
        return self.bounds if self.floor is None else (self.floor, self.bounds[1])

    @property
    def label(self) -> str:
        parts = (
            self.index
            if self.component is None
            else (self.class_name or str(self.component), *self.index)
        )
        return f"{self.name}[{', '.join(parts)}]" if parts else self.name
