"""One EM step for a batch of Gaussian mixtures."""

from dataclasses import dataclass, replace

import numpy as np

from pmle.arrays import Array
from pmle.backend.densities import Expectation
from pmle.backend.gaussian.e_step import EStep, Features, Moments, whitener
from pmle.backend.gaussian.floor import at_least, likeliest_above
from pmle.backend.gaussian.m_step import likeliest
from pmle.data.rows import Blocks
from pmle.model.gaussians import Gaussians, GaussianStructure

# A component has collapsed when a column is this narrow against the data, or this nearly
# determined by its other columns.
_NARROWEST = 1e-12
_FLATTEST = 1e-6
_RESOLUTION = 2 * np.finfo(float).eps  # a spread below this share of the mean is rounding
# Rounds that bring a partly tied form to the floor: in a search, and for the estimate itself.
_ROUGH_ROUNDS, _EXACT_ROUNDS = 2, 60
_TINY = np.finfo(float).tiny


@dataclass(frozen=True)
class GaussianEM:
    structure: GaussianStructure
    features: Features
    dtype: type = np.float64
    floor_rounds: int = _ROUGH_ROUNDS

    def in_single_precision(self) -> "GaussianEM":
        return replace(self, dtype=np.float32)

    def exact_on_floor(self) -> "GaussianEM":
        return replace(self, floor_rounds=_EXACT_ROUNDS)

    def step(self, values: Array, blocks: Blocks) -> Expectation:
        mixture = self.structure.from_values(values)
        moments = self.expect(mixture, blocks)
        stepped = self.structure.to_values(self.maximise(mixture, moments))
        return Expectation(stepped, moments.value, moments.size)

    def feasible(self, values: Array) -> Array:
        structure = self.structure
        if not (structure.has_floor or structure.form.is_partly_tied):
            return values
        w, mu, cov = structure.from_values(values)
        if structure.form.is_partly_tied:
            cov = self.covariances(w[..., None, None] * cov, w, cov)
        else:
            cov = self._constrained_covariances(cov)
        return structure.to_values(Gaussians(w, mu, cov))

    def is_sound(self, mixture: Gaussians, inverse_factor: Array | None = None) -> Array:
        """(batch,): no component is empty, collapsed or undefined."""
        if inverse_factor is None:
            inverse_factor = whitener(mixture.cov, self.structure.is_correlated)
        widths = np.sqrt(mixture.variances)
        floor = np.maximum(_NARROWEST * self.features.scale, _RESOLUTION * np.abs(mixture.mu))
        unexplained = 1 / (inverse_factor.diagonal(0, -2, -1) * widths)
        sound = ((widths > floor) | self.structure.cannot_shrink) & (unexplained > _FLATTEST)
        return sound.all((1, 2)) & (mixture.w > 0).all(1) & np.isfinite(mixture.mu).all((1, 2))

    def expect(self, mixture: Gaussians, blocks: Blocks) -> Moments:
        """The value is NaN for a mixture that is not sound."""
        inverse = whitener(mixture.cov, self.structure.is_correlated)
        sound = self.is_sound(mixture, inverse)
        e_step = EStep(self.features, mixture, inverse, self.dtype)
        if sound.all() and not e_step.direct:
            return e_step.over(blocks)
        shapes = (sound.shape, *(array.shape for array in mixture))
        moments = Moments(*(np.full(shape, np.nan) for shape in shapes))
        for direct in (False, True):
            which = np.flatnonzero(sound & (e_step.is_sharp == direct))
            if not len(which):
                continue
            some, own_blocks = mixture.take(which), blocks.members(which)
            if direct and self.dtype is np.float32:  # features in double precision may still do
                part = replace(self, dtype=np.float64).expect(some, own_blocks)
            else:
                part = EStep(self.features, some, inverse[which], self.dtype, direct).over(
                    own_blocks
                )
            for whole, own in zip(moments, part):
                whole[which] = own
        return moments

    def maximise(self, mixture: Gaussians, moments: Moments) -> Gaussians:
        """`moments` are about `mixture`'s means. With held means, its covariance is used too."""
        structure, sizes = self.structure, np.maximum(moments.size, _TINY)
        mu = mixture.mu + moments.first / sizes[..., None]
        if structure.is_constrained:
            mu = self._constrained_means(mu, mixture.cov)
        shift = mu - mixture.mu
        rest = moments.first - sizes[..., None] * shift
        scatter = moments.second - moments.first[..., None] * shift[..., None, :]
        scatter -= shift[..., None] * rest[..., None, :]
        # Rounding can take a shrinking variance below zero, so one step may only shrink it so far.
        kept = 10 * np.finfo(self.dtype).eps ** 0.7
        scatter += kept * (sizes[..., None, None] * mixture.cov - scatter)
        cov = self.covariances(scatter, sizes, mixture.cov)
        return Gaussians(structure.model.mixing.estimate(sizes), mu, cov)

    def covariances(self, scatter: Array, sizes: Array, previous: Array) -> Array:
        """The likeliest that the form, the config and the floor allow, for a batch."""
        structure, form = self.structure, self.structure.form
        if form.is_partly_tied and structure.has_floor:
            rounds = self.floor_rounds
            return likeliest_above(form, scatter, sizes, previous, structure.floor, rounds)
        cov = np.broadcast_to(likeliest(form, scatter, sizes, previous), scatter.shape)
        if structure.is_constrained or structure.has_floor:
            return self._constrained_covariances(cov)
        return cov

    def _constrained_covariances(self, cov: Array) -> Array:
        structure = self.structure
        if not structure.is_correlated:
            variances = np.clip(cov.diagonal(0, -2, -1), *structure.sigma_bounds**2)
            cov = variances[..., None] * np.eye(structure.columns)
        elif structure.has_floor:
            cov = at_least(cov, structure.floor)
        return np.where(np.isnan(structure.held.cov), cov, structure.held.cov)

    def _constrained_means(self, mu: Array, cov: Array) -> Array:
        """Holding one coordinate moves the best values of those correlated with it."""
        held = self.structure.held.mu
        for k in np.flatnonzero(~np.isnan(held).all(1)):
            known = ~np.isnan(held[k])
            if self.structure.is_correlated and not known.all():
                inverse = whitener(cov[:, k][:, known][..., known], True)
                gap = (held[k] - mu[:, k])[:, known, None]
                mu[:, k] += (cov[:, k][..., known] @ inverse.mT @ inverse @ gap)[..., 0]
            mu[:, k, known] = held[k, known]
        return np.clip(mu, *self.structure.mean_bounds)

    def units(self, values: Array) -> Array:
        mixture = self.structure.from_values(values)
        widths = np.sqrt(mixture.variances)
        products = widths[..., None] * widths[..., None, :]
        if not self.structure.is_correlated:
            products = products / 4  # a sigma changes half as much as its variance
        return self.structure.to_values(Gaussians(np.sqrt(mixture.w), widths, products))

    def least_gain(self, before: Array, after: Expectation) -> float:
        old, new = self.structure.from_values(before), self.structure.from_values(after.values)
        inverse = whitener(old.cov, True)
        shift = ((inverse @ (new.mu - old.mu)[..., None]) ** 2).sum((-1, -2))
        stretch = ((inverse @ (new.cov - old.cov) @ inverse.mT) ** 2).sum((-1, -2))
        reweighting = (new.w / old.w - 1) ** 2
        return float((after.sizes * (shift + stretch / 2 + reweighting)).sum() / 2)
