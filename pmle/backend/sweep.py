"""One pass of Gaussian mixtures over a block of rows: responsibilities and their moments.

With features φ(x) = (1, x, xᵢxⱼ) of the standardised data, a pass is two matrix products and a
softmax, for a whole batch of mixtures at once. Expanding the square loses digits for a component
that is narrow against its distance from the centre, so those take the direct route instead.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.data.rows import Blocks, Rows, Totals
from pmle.families.sample import Sample
from pmle.model.gaussian import Gaussians, GaussianSpec

_LOG_2PI = float(np.log(2 * np.pi))
# The (distance / width)² up to which features will do.
_SHARP: dict[type, float] = {np.float64: 1e6, np.float32: 1e4}
_LEAST_LOG = {np.float64: -130.0, np.float32: -40.0}  # exp is slow where it underflows


@dataclass(frozen=True)
class Frame:
    """The data's centre and scale, and the shape of the model's covariances."""

    centre: Array
    scale: Array
    correlated: bool
    tied: bool

    @classmethod
    def of(cls, model: GaussianSpec, rows: Rows) -> "Frame":
        sample = Sample(*np.broadcast_arrays(rows.y[0], rows.weights))
        return cls(sample.mean[:, 0], sample.sd[:, 0], model.is_correlated, model.is_tied)

    @cached_property
    def cells(self) -> tuple[Array, Array]:
        """The products that are features. Tied components share their quadratic term."""
        size = len(self.centre)
        if self.correlated:
            return np.triu_indices(0 if self.tied else size)
        return np.arange(size), np.arange(size)

    @property
    def feature_count(self) -> int:
        return 1 + len(self.centre) + len(self.cells[0])

    def features(self, y: Array, dtype: type = np.float64) -> Array:
        """(batch, features, rows)"""
        size = len(self.centre)
        features: Array = np.empty((len(y), self.feature_count, y.shape[-1]), dtype)
        features[:, 0] = 1
        x, start = features[:, 1 : 1 + size], 1 + size
        np.multiply(y - self.centre[:, None], 1 / self.scale[:, None], out=x, casting="same_kind")
        if not self.correlated:
            np.square(x, out=features[:, start:])
        for i in range(size) if self.correlated and not self.tied else ():
            np.multiply(x[:, i : i + 1], x[:, i:], out=features[:, start : start + size - i])
            start += size - i
        return features


class Moments(NamedTuple):
    """Responsibility-weighted sums about each component's mean, in the data's units."""

    value: Array  # (batch,): the log-likelihood
    size: Array  # (batch, components)
    first: Array  # (batch, components, columns)
    second: Array  # (batch, components, columns, columns); shared out by size, if tied


def softmax(log_joint: Array) -> tuple[Array, Array, Array]:
    """In place along axis 1: unnormalised responsibilities, their sum, and the log-density."""
    top = log_joint.max(1)
    log_joint -= top[:, None]
    np.maximum(log_joint, _LEAST_LOG[log_joint.dtype.type], out=log_joint)
    total = np.exp(log_joint, out=log_joint).sum(1)
    top += np.log(total)
    return log_joint, total, top


def _product(left: Array, right: Array) -> Array:
    """One large product rather than many small ones, where the batch shares its data."""
    if len(right) > 1:
        return left @ right
    return (left.reshape(-1, left.shape[-1]) @ right[0]).reshape(*left.shape[:-1], -1)


def whitener(cov: Array, correlated: bool) -> Array:
    """The inverse Cholesky factor. Unlike LAPACK's, it gives NaN for a bad matrix in a batch."""
    size = cov.shape[-1]
    if not correlated:
        return np.eye(size) / np.sqrt(np.einsum("...ii->...i", cov))[..., None]
    work = np.concatenate([cov, np.broadcast_to(np.eye(size), cov.shape)], -1)
    for j in range(size):
        live = slice(j, size + j + 1)
        work[..., j, live] /= np.sqrt(work[..., j, j, None])
        work[..., j + 1 :, live] -= work[..., j, j + 1 : size, None] * work[..., j, None, live]
    return work[..., size:]


class Sweep:
    """`whitener` (batch, components, columns, columns) is triangular and standardises x - mu."""

    def __init__(
        self,
        frame: Frame,
        mixture: Gaussians,
        whitener: Array,
        dtype: type = np.float64,
        direct: bool | None = None,
    ) -> None:
        self.frame, self.mean, self.whitener, self.dtype = frame, mixture.mu, whitener, dtype
        log_det = np.log(whitener.diagonal(0, -2, -1)).sum(-1)
        self.log_height = np.log(mixture.w) + log_det - len(frame.centre) * _LOG_2PI / 2
        self.weights = mixture.w
        self.direct = bool(self.sharp.any()) if direct is None else direct

    @cached_property
    def offset(self) -> Array:
        return (self.mean - self.frame.centre) / self.frame.scale

    @cached_property
    def precision(self) -> Array:
        standard = self.whitener * self.frame.scale
        return standard.mT @ standard if self.frame.correlated else standard**2

    @cached_property
    def sharp(self) -> Array:
        """(batch,)"""
        lost = np.einsum("bkii,bki->bk", self.precision, 1 + self.offset**2)
        return (lost > _SHARP[self.dtype]).any(1)

    @cached_property
    def coefficients(self) -> Array:
        i, j = self.frame.cells
        linear = (self.precision @ self.offset[..., None])[..., 0]
        constant = self.log_height - (linear * self.offset).sum(-1) / 2
        square = self.precision[..., i, j] * np.where(i == j, -0.5, -1.0)
        return np.concatenate([constant[..., None], linear, square], -1).astype(self.dtype)

    def centred(self, y: Array) -> Array:
        """(batch, components, columns, rows)"""
        return y[:, None] - self.mean[..., None]

    def whiten(self, centred: Array, which: int | slice = slice(None)) -> Array:
        whitener = self.whitener[:, which]
        if self.frame.correlated:
            return whitener @ centred
        return whitener.diagonal(0, -2, -1)[..., None] * centred

    def log_joint(self, y: Array) -> Array:
        """(batch, components, rows), by the direct route."""
        z = self.whiten(self.centred(y))
        return self.log_height[..., None] - np.einsum("bkin,bkin->bkn", z, z) / 2

    def log_joint_by_block(self, rows: Rows) -> Array:
        """The same, in bounded memory."""
        (blocks,) = rows.sum(lambda block: ([self.log_joint(block.y)],), self.width)
        return np.concatenate(blocks, -1)

    def block(self, rows: Rows) -> tuple[Totals, Array, Array]:
        """The block's sums, and its unnormalised responsibilities with their total."""
        weights = rows.weights
        if self.direct:
            odds, total, log_density = softmax(self.log_joint(rows.y))
            centred = self.centred(rows.y)
            shares = odds * (weights / total)[:, None]
            weighted = centred * shares[:, :, None]
            sums: Totals = (shares.sum(-1), weighted.sum(-1), weighted @ centred.mT)
        else:
            features = self.frame.features(rows.y, self.dtype)
            odds, total, log_density = softmax(_product(self.coefficients, features))
            scaling = (weights.astype(self.dtype, copy=False) / total)[:, None]
            if len(odds) == 1 and features.shape[1] < odds.shape[1]:
                sums = (odds @ (features * scaling).mT,)
            else:
                sums = (_product(odds * scaling, features.mT),)
            sums = (sums[0].astype(float), *_scatter(self.frame, features, weights))
        return (np.vecdot(log_density, weights, dtype=float), *sums), odds, total

    def sums(self, rows: Rows) -> Totals:
        return self.block(rows)[0]

    @property
    def width(self) -> int:
        batch, count, size = self.mean.shape
        if self.direct:
            return batch * count * (1 + 2 * size)
        return (2 * batch * count + self.frame.feature_count) * np.dtype(
            self.dtype
        ).itemsize // 16 + 1

    def moments(self, totals: Totals) -> Moments:
        if self.direct:
            return Moments(*totals)
        value, raw, *scatter = totals
        if scatter:
            value = value - (self.precision[:, 0] * scatter[0]).sum((1, 2)) / 2
        return Moments(value, *centre_moments(self.frame, self.offset, raw, *scatter))

    def over(self, blocks: Blocks) -> Moments:
        return self.moments(blocks.sum(self.sums, self.width))


def _scatter(frame: Frame, features: Array, weights: Array) -> Totals:
    if not (frame.tied and frame.correlated):
        return ()
    x = features[:, 1:]
    return (((x * weights[:, None].astype(x.dtype)) @ x.mT).astype(float),)


def centre_moments(
    frame: Frame, offset: Array, raw: Array, scatter: Array | None = None
) -> tuple[Array, Array, Array]:
    """Sums of features -> sums about `offset`, back in the data's units."""
    columns = len(frame.centre)
    size, linear = raw[..., 0], raw[..., 1 : 1 + columns]
    first = linear - size[..., None] * offset
    second = np.zeros((*offset.shape, columns))
    i, j = frame.cells
    second[..., i, j] = second[..., j, i] = raw[..., 1 + columns :]
    second -= linear[..., None] * offset[..., None, :] + offset[..., None] * first[..., None, :]
    if scatter is not None:
        share = size / size.sum(-1, keepdims=True)
        second = share[..., None, None] * (scatter + second.sum(1))[:, None]
    return size, first * frame.scale, second * np.outer(frame.scale, frame.scale)


def partition_moments(frame: Frame, rows: Rows, shares: Array) -> tuple[Array, Moments]:
    """Moments about the data's centre for given responsibilities (batch, components, rows)."""
    features = frame.features(rows.y)
    raw = _product(shares * rows.weights[:, None], features.mT)
    offset = np.zeros((*shares.shape[:2], len(frame.centre)))
    moments = centre_moments(frame, offset, raw, *_scatter(frame, features, rows.weights))
    return frame.centre + offset, Moments(np.zeros(len(shares)), *moments)
