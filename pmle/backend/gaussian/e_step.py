"""The fused E-step of Gaussian mixtures on a block of rows: responsibilities and moments.

With features φ(x) = (1, x, xᵢxⱼ) of the standardised data, a pass is two matrix products and a
softmax, for a whole batch of mixtures at once. Expanding the square loses digits for a component
that is narrow against its distance from the centre, so those take the direct route instead.
So do rows with empty cells, whose moments are expected over those too.

In many columns, a few mixtures cannot repay the cost of the features. One product then standardises
the rows for every component, and each component sums only the rows that it has a share in.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array, batch_product
from pmle.backend.gaussian.gaps import Completed
from pmle.backend.mixtures import softmax
from pmle.data.rows import Blocks, Rows, Totals, add_up
from pmle.families.sample import Sample
from pmle.model.gaussians import Gaussians, GaussianStructure

_FEW_MATRICES = 8  # for each column: up to there, LAPACK's one call for each is quicker (measured)
_LOG_2PI = float(np.log(2 * np.pi))
# The (distance / width)² up to which features will do.
_SHARP: dict[type, float] = {np.float64: 1e6, np.float32: 1e4}
_LEAST_LOG: dict[type, float] = {np.float64: -130.0, np.float32: -40.0}  # far below rounding
_NO_SHARE: dict[type, float] = {np.float64: 1e-11, np.float32: 1e-6}  # lost in a sum's rounding
_DISTANT = 1e3  # widths from the centre: up to there, standardising by one product keeps 13 digits
_WIDE_FROM, _WIDE_BATCH = 14, 3  # columns, and mixtures: where features cost more (measured)


@dataclass(frozen=True)
class Features:
    """The data's centre and scale, and the shape of the model's covariances."""

    centre: Array
    scale: Array
    correlated: bool
    tied: bool

    @classmethod
    def of(cls, structure: GaussianStructure, rows: Rows) -> "Features":
        sample = Sample.of_seen(rows.y[0], rows.weights)
        centre, scale = sample.mean[:, 0], sample.sd[:, 0]
        return cls(centre, scale, structure.is_correlated, structure.form.is_tied)

    @cached_property
    def cells(self) -> tuple[Array, Array]:
        """The products that are features. Tied components share their quadratic term."""
        size = len(self.centre)
        if self.correlated:
            return np.triu_indices(0 if self.tied else size)
        return np.arange(size), np.arange(size)

    @property
    def count(self) -> int:
        return 1 + len(self.centre) + len(self.cells[0])

    @property
    def are_many(self) -> bool:
        return self.correlated and not self.tied and len(self.centre) >= _WIDE_FROM

    def of_rows(self, y: Array, dtype: type = np.float64) -> Array:
        """(batch, features, rows)"""
        size = len(self.centre)
        table: Array = np.empty((len(y), self.count, y.shape[-1]), dtype)
        table[:, 0] = 1
        x, start = table[:, 1 : 1 + size], 1 + size
        np.multiply(y - self.centre[:, None], 1 / self.scale[:, None], out=x, casting="same_kind")
        if not self.correlated:
            np.square(x, out=table[:, start:])
        elif not self.tied:
            for i in range(size):
                np.multiply(x[:, i : i + 1], x[:, i:], out=table[:, start : start + size - i])
                start += size - i
        return table


class Moments(NamedTuple):
    """Responsibility-weighted sums about each component's mean, in the data's units."""

    value: Array  # (batch,): the log-likelihood
    size: Array  # (batch, components)
    first: Array  # (batch, components, columns)
    second: Array  # (batch, components, columns, columns); shared out by size, if tied


def whitener(cov: Array, correlated: bool) -> Array:
    """The inverse Cholesky factor. Unlike LAPACK's, it gives NaN for a bad matrix in a batch."""
    size = cov.shape[-1]
    if not correlated or size == 1:
        return np.eye(size) / np.sqrt(np.einsum("...ii->...i", cov))[..., None]
    count = cov.size // size**2
    if count <= _FEW_MATRICES * size:
        with suppress(np.linalg.LinAlgError):
            return np.linalg.inv(np.linalg.cholesky(cov).mT).mT
    # Gaussian elimination of [cov | I], with the batch along the last axis.
    work = np.zeros((size, 2 * size, count))
    work[:, :size] = cov.reshape(count, size, size).transpose(1, 2, 0)
    for j in range(size):
        work[j, size + j] = 1
        pivot_row = work[j, j : size + j + 1]
        pivot_row /= np.sqrt(pivot_row[0])
        work[j + 1 :, j : size + j + 1] -= pivot_row[1 : size - j, None] * pivot_row
    return np.ascontiguousarray(work[:, size:].transpose(2, 0, 1)).reshape(cov.shape)


class EStep:
    """`whitener` (batch, components, columns, columns) standardises x - mu.

    It must be triangular, unless `log_det` gives the logarithm of its determinant.
    """

    def __init__(
        self,
        features: Features,
        mixture: Gaussians,
        whitener: Array,
        dtype: type = np.float64,
        direct: bool | None = None,
        log_det: Array | None = None,
    ) -> None:
        self.features, self.mean, self.whitener, self.dtype = features, mixture.mu, whitener, dtype
        if log_det is None:
            log_det = np.log(whitener.diagonal(0, -2, -1)).sum(-1)
        self.log_peak = np.log(mixture.w) + log_det - len(features.centre) * _LOG_2PI / 2
        self.weights = mixture.w
        self.direct = bool(self.is_sharp.any()) if direct is None else direct
        self.is_wide = features.are_many and len(self.mean) <= _WIDE_BATCH

    @cached_property
    def offset(self) -> Array:
        return (self.mean - self.features.centre) / self.features.scale

    @cached_property
    def precision(self) -> Array:
        standard = self.whitener * self.features.scale
        return standard.mT @ standard if self.features.correlated else standard**2

    @cached_property
    def sharpness(self) -> Array:
        """(batch, components): the factor by which expanding the square magnifies rounding."""
        return np.einsum("bkii,bki->bk", self.precision, 1 + self.offset**2)

    @property
    def is_sharp(self) -> Array:
        """(batch,)"""
        return (self.sharpness > _SHARP[self.dtype]).any(1)

    @cached_property
    def coefficients(self) -> Array:
        i, j = self.features.cells
        linear = (self.precision @ self.offset[..., None])[..., 0]
        constant = self.log_peak - (linear * self.offset).sum(-1) / 2
        square = self.precision[..., i, j] * np.where(i == j, -0.5, -1.0)
        return np.concatenate([constant[..., None], linear, square], -1).astype(self.dtype)

    def completed(self, y: Array) -> Completed:
        return Completed(y, self.mean, self.whitener, self.features.correlated)

    def log_densities(self, completed: Completed) -> Array:
        """log P(component, row): (batch, components, rows), by the direct route."""
        z = completed.standardised()
        log_joint = self.log_peak[..., None] - np.einsum("bkin,bkin->bkn", z, z) / 2
        return log_joint + completed.log_ratio if completed.has_gaps else log_joint

    @cached_property
    def _affine(self) -> Array:
        """Takes (1, y - centre) to every component's standardised row."""
        shift = self.whitener @ (self.features.centre - self.mean)[..., None]
        return np.concatenate([shift, self.whitener], -1).astype(self.dtype)

    @cached_property
    def _is_distant(self) -> bool:
        distances = np.abs(self.whitener) @ np.abs(self.mean - self.features.centre)[..., None]
        return not (distances < _DISTANT).all()

    def _centred(self, y: Array) -> Array:
        """(batch, 1 + columns, rows): ones, and then the rows about the data's centre."""
        table: Array = np.empty((len(y), 1 + y.shape[1], y.shape[2]), self.dtype)
        table[:, 0] = 1
        np.subtract(y, self.features.centre[:, None], out=table[:, 1:], casting="same_kind")
        return table

    def _log_joint_of_centred(self, table: Array) -> Array:
        batch, count, columns = self.mean.shape
        z = batch_product(self._affine.reshape(batch, count * columns, -1), table)
        z = z.reshape(len(z), count, columns, -1)
        log_joint = np.einsum("bkin,bkin->bkn", z, z)
        log_joint *= -0.5
        log_joint += self.log_peak[..., None]
        return log_joint

    def log_joint(self, y: Array) -> Array:
        if not self.features.correlated or self._is_distant or not np.isfinite(y).all():
            return self.log_densities(self.completed(y))
        return self._log_joint_of_centred(self._centred(y))

    def log_joint_by_block(self, rows: Rows) -> Array:
        """The same, in bounded memory."""
        (blocks,) = rows.sum(lambda block: ([self.log_joint(block.y)],), self._direct_width)
        return np.concatenate(blocks, -1)

    def block(self, rows: Rows) -> tuple[Totals, Array, Array]:
        """The block's sums, and its unnormalised responsibilities with their total.

        The sums are the value, the direct route's three moments, and those of any features.
        """
        if self.direct:
            return self._directly(rows)
        of_complete = self._by_own_rows if self.is_wide else self._by_features
        if not rows.has_gaps:
            return of_complete(rows)
        is_complete = ~np.isnan(rows.y[0]).any(0)
        y = np.where(is_complete, rows.y, self.features.centre[:, None])
        sums, odds, total = of_complete(replace(rows, y=y, weights=rows.weights * is_complete))
        positions, direct = np.flatnonzero(~is_complete), [sums[:4]]
        incomplete = rows.take(positions)
        for which in incomplete.slices(self._direct_width):
            own = positions[which]
            part, odds[..., own], total[..., own] = self._directly(incomplete.take(which))
            direct.append(part)
        return (*add_up(direct), *sums[4:]), odds, total

    def _directly(self, rows: Rows) -> tuple[Totals, Array, Array]:
        completed = self.completed(rows.y)
        log_joint = self.log_densities(completed)
        odds, total, log_density = softmax(log_joint, floor=_LEAST_LOG[np.float64])
        moments = completed.moments(odds * (rows.weights / total)[:, None])
        return (np.vecdot(log_density, rows.weights), *moments), odds, total

    def _by_own_rows(self, rows: Rows) -> tuple[Totals, Array, Array]:
        table = self._centred(rows.y)
        log_joint = self._log_joint_of_centred(table)
        odds, total, log_density = softmax(log_joint, floor=_LEAST_LOG[self.dtype])
        shares = odds * (rows.weights / total)[:, None]
        is_own, mean = odds > _NO_SHARE[self.dtype], self.mean - self.features.centre
        moments = _own_moments(table[:, 1:], shares, is_own, mean)
        return (np.vecdot(log_density, rows.weights, dtype=float), *moments), odds, total

    def _by_features(self, rows: Rows) -> tuple[Totals, Array, Array]:
        weights, table = rows.weights, self.features.of_rows(rows.y, self.dtype)
        log_joint = batch_product(self.coefficients, table)
        odds, total, log_density = softmax(log_joint, floor=_LEAST_LOG[self.dtype])
        scaling = (weights.astype(self.dtype, copy=False) / total)[:, None]
        if len(odds) == 1 and table.shape[1] < odds.shape[1]:
            raw = odds @ (table * scaling).mT
        else:
            raw = batch_product(odds * scaling, table.mT)
        value = np.vecdot(log_density, weights, dtype=float)
        sums = (raw.astype(float), *_scatter(self.features, table, weights))
        return (value, 0.0, 0.0, 0.0, *sums), odds, total

    def sums(self, rows: Rows) -> Totals:
        return self.block(rows)[0]

    @property
    def _direct_width(self) -> int:
        batch, count, columns = self.mean.shape
        return batch * count * (1 + 2 * columns)

    @property
    def width(self) -> int:
        """Floats for each row. The products stream their arrays, so those count half."""
        if self.direct:
            return self._direct_width
        batch, count, columns = self.mean.shape
        numbers = 2 * batch * count + self.features.count
        if self.is_wide:
            numbers = (batch * count + 2) * columns
        return numbers * np.dtype(self.dtype).itemsize // (2 * np.dtype(float).itemsize) + 1

    def moments(self, totals: Totals) -> Moments:
        if self.direct or self.is_wide:
            return Moments(*totals)
        value, *of_incomplete = totals[:4]
        raw, *scatter = totals[4:]
        if scatter:
            value = value - (self.precision[:, 0] * scatter[0]).sum((1, 2)) / 2
        of_complete = centre_moments(self.features, self.offset, raw, *scatter)
        return Moments(value, *map(np.add, of_complete, of_incomplete))

    def over(self, blocks: Blocks) -> Moments:
        return self.moments(blocks.sum(self.sums, self.width))


def _own_moments(y: Array, shares: Array, is_own: Array, mean: Array) -> tuple[Array, Array, Array]:
    """Each component's moments about its mean, from only the rows that are its own."""
    batch, count, rows = shares.shape
    columns = y.shape[1]
    by_row = np.broadcast_to(np.ascontiguousarray(y.mT), (batch, rows, columns))
    mean = np.broadcast_to(mean.astype(y.dtype), (batch, count, columns))
    first, second = np.empty(mean.shape), np.empty((*mean.shape, columns))
    for own in np.ndindex(batch, count):
        which = np.flatnonzero(is_own[own])
        root, centred = np.sqrt(shares[own][which], dtype=y.dtype), by_row[own[0]].take(which, 0)
        centred -= mean[own]
        centred *= root[:, None]
        first[own], second[own] = root @ centred, centred.T @ centred
    return shares.sum(-1), first, second


def _scatter(features: Features, table: Array, weights: Array) -> Totals:
    if not (features.tied and features.correlated):
        return ()
    x = table[:, 1:]
    return (((x * weights[:, None].astype(x.dtype)) @ x.mT).astype(float),)


def centre_moments(
    features: Features, offset: Array, raw: Array, scatter: Array | None = None
) -> tuple[Array, Array, Array]:
    """Sums of features -> sums about `offset`, back in the data's units."""
    columns = len(features.centre)
    size, linear = raw[..., 0], raw[..., 1 : 1 + columns]
    first = linear - size[..., None] * offset
    second = np.zeros((*offset.shape, columns))
    i, j = features.cells
    second[..., i, j] = second[..., j, i] = raw[..., 1 + columns :]
    second -= linear[..., None] * offset[..., None, :] + offset[..., None] * first[..., None, :]
    if scatter is not None:
        share = size / size.sum(-1, keepdims=True)
        second = share[..., None, None] * (scatter + second.sum(1))[:, None]
    return size, first * features.scale, second * np.outer(features.scale, features.scale)


def partition_moments(features: Features, rows: Rows, shares: Array) -> tuple[Array, Moments]:
    """Moments about the data's centre for given responsibilities (batch, components, rows)."""
    offset = np.zeros((*shares.shape[:2], len(features.centre)))
    centres, weighted = features.centre + offset, shares * rows.weights[:, None]
    if features.are_many:
        moments = _own_moments(rows.y, weighted, shares, centres)
    else:
        table = features.of_rows(rows.y)
        raw = batch_product(weighted, table.mT)
        moments = centre_moments(features, offset, raw, *_scatter(features, table, rows.weights))
    return centres, Moments(np.zeros(len(shares)), *moments)
