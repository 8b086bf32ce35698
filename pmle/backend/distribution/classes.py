"""The distributions of a categorical column, and of latent classes."""

from dataclasses import dataclass

import numpy as np

from pmle.arrays import Array
from pmle.backend.distribution.univariate import Univariate, choose_classes
from pmle.backend.mixtures import log_sum
from pmle.backend.univariate import rowwise
from pmle.data.rows import Rows
from pmle.model.levels import Levels

_LOG_OF_ZERO = (
    -1e30
)  # finite in single precision too, so that a level which a row does not have adds 0


@dataclass(frozen=True)
class Categories:
    p: Array  # (batch, levels)

    def marginal(self, column: int) -> Univariate:
        raise TypeError("levels have no order, and so no distribution function")

    def log_joint(self, rows: Rows) -> list[Array]:
        return [self.log_density(rows)]

    def log_density(self, rows: Rows) -> Array:
        codes = np.nan_to_num(rows.y[:, 0]).astype(int)
        return np.take_along_axis(np.log(self.p), codes, 1)

    def draw(self, rng: np.random.Generator, shape: tuple[int, int]) -> Array:
        return choose_classes(rng, list(self.p.T[..., None]), shape)[:, None].astype(float)


@dataclass(frozen=True)
class LatentClasses:
    w: Array  # (batch, classes)
    levels: Levels
    values: Array  # (batch, entries)
    measured: dict[int, Univariate]  # each column of numbers, as a mixture of the classes

    def marginal(self, column: int) -> Univariate:
        if column not in self.measured:
            raise TypeError("levels have no order, and so no distribution function")
        return self.measured[column]

    def chances(self, column: int) -> Array:
        """(batch, classes, levels), for a categorical column."""
        return self.values[:, self.levels.by_column[column]]

    def log_joint(self, rows: Rows) -> list[Array]:
        p = self.values[:, self.levels.entries]
        log_p = np.log(p, out=np.full(p.shape, _LOG_OF_ZERO), where=p != 0)
        joint = self.levels.summed(log_p, rows)
        if not p.all():
            joint[joint <= _LOG_OF_ZERO] = -np.inf
        joint += np.log(self.w).astype(joint.dtype)[..., None]
        for column, mixture in self.measured.items():
            y = rows.y[:, column]
            for k, part in enumerate(mixture.parts):
                own = rowwise.density(part, y, 0, None, guard=True).value
                np.add(joint[:, k], own, out=joint[:, k], where=~np.isnan(y))
        return list(joint.swapaxes(0, 1))

    def log_density(self, rows: Rows) -> Array:
        return log_sum(self.log_joint(rows))[0]

    def draw(self, rng: np.random.Generator, shape: tuple[int, int]) -> Array:
        """(batch, columns, rows)"""
        chosen = choose_classes(rng, list(self.w.T[..., None]), shape)
        y = np.empty((shape[0], len(self.levels.by_column) + len(self.measured), shape[1]))
        for column in self.levels.by_column:
            p = self.chances(column)
            by_row = [np.take_along_axis(p[..., i], chosen, 1) for i in range(p.shape[-1])]
            y[:, column] = choose_classes(rng, by_row, shape)
        for column, mixture in self.measured.items():
            for k, part in enumerate(mixture.parts):
                own, size = Univariate([part]).pick(chosen == k), (1, int((chosen == k).sum()))
                y[:, column][chosen == k] = own.draw(rng, size).ravel()
        return y
