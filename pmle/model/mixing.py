"""How a mixture weighs its components."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pmle.arrays import Array
from pmle.families.links import PROBABILITY
from pmle.model.parameters import Entry

WEIGHT = "w"  # a component's part of the whole population
SHARE = "share"  # its part of what is seen through a window


@dataclass(frozen=True, eq=False)
class Mixing:
    held: Array  # (components,): NaN where a weight is free
    start: Array  # (components,): NaN where the config gives none

    @property
    def free(self) -> Array:
        return np.isnan(self.held)

    @property
    def free_count(self) -> int:
        """The free weights have a known sum, which takes one parameter away."""
        return max(int(self.free.sum()) - 1, 0)

    def entry(self, component: int, name: str) -> Entry:
        if not self.free[component]:
            return Entry(name, PROBABILITY, component, fixed=float(self.held[component]))
        if not self.free_count:  # a lone free weight is whatever the held ones leave
            return Entry(name, PROBABILITY, component, fixed=float(1 - np.nansum(self.held)))
        start = None if np.isnan(self.start[component]) else float(self.start[component])
        return Entry(name, PROBABILITY, component, start=start)

    def estimate(self, sizes: Array) -> Array:
        """The M-step: the free weights share what is left in proportion to `sizes` (..., K)."""
        free_total = (sizes @ self.free)[..., None]
        return np.where(self.free, sizes / free_total * (1 - np.nansum(self.held)), self.held)

    def reordered(self, order: Sequence[int]) -> "Mixing":
        """`order` may leave components out. The weights must then still sum to 1."""
        held = self.held[list(order)]
        if len(held) < len(self.held) and not np.isnan(held).any():
            held = held / held.sum()
        return Mixing(held, self.start[list(order)])


UNMIXED = Mixing(np.ones(1), np.full(1, np.nan))  # one family is a mixture of one
