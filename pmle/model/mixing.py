"""How a mixture weighs its components."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pmle.arrays import Array
from pmle.data.rows import CLASS, Rows
from pmle.families.links import PROBABILITY
from pmle.model.parameters import Entry

WEIGHT = "w"  # a component's part of the whole population
SHARE = "share"  # its part of what is seen through a window
NOISE = "noise"


@dataclass(frozen=True, eq=False)
class Mixing:
    """The classes are the components, and then any noise."""

    held: Array  # (classes,): NaN where a weight is free
    start: Array  # (classes,): NaN where the config gives none
    formula: str | None = None  # a multinomial logit against the first class
    labels: tuple[str, ...] = ()  # the levels of the column of known classes
    has_noise: bool = False
    box: tuple[tuple[float, float], ...] = ()  # by column: the range on which the noise is uniform
    is_stand_in: bool = False  # for one that has any of these, as in `Model.plain`

    @classmethod
    def all_free(cls, count: int) -> "Mixing":
        return cls(np.full(count, np.nan), np.full(count, np.nan))

    @property
    def is_plain(self) -> bool:
        """Whether each component has one weight for all rows, and there is no other class."""
        return not (self.formula or self.labels or self.has_noise)

    @property
    def named(self) -> tuple[str, ...]:
        """The components that labels name. They come first."""
        return tuple(label for label in self.labels if not (self.has_noise and label == NOISE))

    @property
    def class_names(self) -> tuple[str, ...]:
        unnamed = range(len(self.held) - self.has_noise - len(self.named))
        others = (f"new {k + 1}" if self.labels else str(k) for k in unnamed)
        return (*self.named, *others, *[NOISE] * self.has_noise)

    @property
    def label_codes(self) -> Array:
        """For each class, its number among the labels, or -1 if it has none."""
        return np.array(
            [self.labels.index(n) if n in self.labels else -1 for n in self.class_names]
        )

    def known_classes(self, rows: Rows) -> Array:
        """(batch, rows): each row's class, or -1 where that is unknown."""
        classes = np.array([*map(self.class_names.index, self.labels), -1])
        return classes[rows.known.get(CLASS, np.full((1, len(rows)), -1)).astype(int)]

    def log_allowed(self, rows: Rows) -> Array:
        """(batch, classes, rows): 0, or minus infinity for a class that a label rules out."""
        known = self.known_classes(rows)[:, None]
        return np.where((known < 0) | (known == np.arange(len(self.held))[:, None]), 0.0, -np.inf)

    def log_noise(self, rows: Rows) -> Array:
        """(batch, rows): the noise's log-density on the cells that were seen.

        It is the same beyond the box, so that a new row further out is still taken for noise.
        """
        return -np.log(np.ptp(self.box, axis=1)) @ ~np.isnan(rows.y)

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
        if self.free.all():
            return sizes / sizes.sum(-1, keepdims=True)
        free_total = (sizes @ self.free)[..., None]
        return np.where(self.free, sizes / free_total * (1 - np.nansum(self.held)), self.held)

    def reordered(self, order: Sequence[int]) -> "Mixing":
        """`order` may leave components out. The weights must then still sum to 1."""
        classes = [*order, *[-1] * self.has_noise]
        held = self.held[classes]
        if len(held) < len(self.held) and not np.isnan(held).any():
            held = held / held.sum()
        return replace(self, held=held, start=self.start[classes])


UNMIXED = Mixing(np.ones(1), np.full(1, np.nan))  # one family is a mixture of one
