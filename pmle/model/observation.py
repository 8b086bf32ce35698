"""How the rows were seen. Which rows are censored is part of the data, in `Rows.upper`."""

from dataclasses import dataclass

import numpy as np

from pmle.arrays import Array
from pmle.data.rows import Rows
from pmle.model.parameters import UNBOUNDED

Window = tuple[Array, Array]  # lower < y <= upper, like a censored row


@dataclass(frozen=True)
class Observation:
    columns: tuple[str, ...]
    truncated: tuple[float | str, float | str] = UNBOUNDED  # inclusive; a name is a column

    @property
    def is_truncated(self) -> bool:
        return self.truncated != UNBOUNDED

    @property
    def varies_by_row(self) -> bool:
        return any(isinstance(limit, str) for limit in self.truncated)

    @property
    def origin(self) -> float:
        """Where the window begins, for a family that starts at 0."""
        lower = self.truncated[0]
        return 0.0 if isinstance(lower, str) else max(lower, 0.0)

    def window(self, rows: Rows, is_discrete: bool) -> Window:
        lower, upper = (
            rows.known[limit] if isinstance(limit, str) else np.full((1, 1), limit)
            for limit in self.truncated
        )
        return (np.ceil(lower) - 1, np.floor(upper)) if is_discrete else (lower, upper)
