"""EM for a batch of Gaussian mixtures, accelerated by SQUAREM (Varadhan and Roland, 2008)."""

from dataclasses import dataclass

import numpy as np

from pmle.arrays import Array
from pmle.backend.sweep import Frame, Moments, Sweep, whitener
from pmle.data.rows import Blocks
from pmle.model.entry import UNBOUNDED
from pmle.model.gaussian import Gaussians, GaussianSpec

# A component has collapsed when a column is this narrow against the data, or this nearly
# determined by its other columns.
_NARROWEST = 1e-12
_FLATTEST = 1e-6


@dataclass(frozen=True)
class EM:
    model: GaussianSpec
    frame: Frame
    dtype: type = np.float64

    def is_sound(self, mixture: Gaussians, inverse_factor: Array | None = None) -> Array:
        """(batch,): no component is empty, collapsed or undefined."""
        if inverse_factor is None:
            inverse_factor = whitener(mixture.cov, self.frame.correlated)
        widths = np.sqrt(mixture.variances)
        floor = np.maximum(_NARROWEST * self.frame.scale, 4e-16 * np.abs(mixture.mu))
        held = ~np.isnan(self.model.held.variances) | (self.model.sigma_bounds[0] > 0)
        unexplained = 1 / (np.einsum("...ii->...i", inverse_factor) * widths)
        sound = ((widths > floor) | held) & (unexplained > _FLATTEST)
        return sound.all((1, 2)) & (mixture.w > 0).all(1) & np.isfinite(mixture.mu).all((1, 2))

    def expect(self, mixture: Gaussians, blocks: Blocks) -> Moments:
        """The value is NaN for a mixture that is not sound."""
        inverse = whitener(mixture.cov, self.frame.correlated)
        sound = self.is_sound(mixture, inverse)
        sweep = Sweep(self.frame, mixture, inverse, self.dtype)
        if sound.all() and not sweep.direct:
            return sweep.over(blocks)
        shapes = (sound.shape, *(array.shape for array in mixture))
        moments = Moments(*(np.full(shape, np.nan) for shape in shapes))
        for direct in (False, True):
            which = np.flatnonzero(sound & (sweep.sharp == direct))
            if len(which):
                part = Sweep(self.frame, mixture.take(which), inverse[which], self.dtype, direct)
                for whole, own in zip(moments, part.over(blocks.members(which))):
                    whole[which] = own
        return moments

    def maximise(self, mixture: Gaussians, moments: Moments) -> Gaussians:
        """`moments` are about `mixture`'s means. With held means, its covariance is used too."""
        model, held = self.model, self.model.held
        size = np.maximum(moments.size, 1e-300)
        free = np.isnan(held.w)
        w = np.where(free, size / (size @ free)[:, None] * (1 - np.nansum(held.w)), held.w)
        mu = self._held_means(mixture.mu + moments.first / size[..., None], mixture.cov)
        shift = mu - mixture.mu
        rest = moments.first - size[..., None] * shift
        scatter = moments.second - moments.first[..., None] * shift[..., None, :]
        scatter -= shift[..., None] * rest[..., None, :]
        if model.is_tied:
            scatter, size = scatter.sum(1, keepdims=True), size.sum(1, keepdims=True)
        cov = scatter / size[..., None, None]
        # Rounding can take a shrinking variance below zero, so one step may only shrink it so far.
        cov = cov + 10 * np.finfo(self.dtype).eps ** 0.7 * (mixture.cov - cov)
        if not model.is_correlated:
            variances = np.einsum("...ii->...i", cov)
            variances = variances.mean(-1, keepdims=True) if model.is_spherical else variances
            lower, upper = np.square(np.maximum(model.sigma_bounds, 0))
            cov = np.clip(variances, lower, upper)[..., None] * np.eye(len(model.columns))
        return Gaussians(w, mu, np.where(np.isnan(held.cov), cov, held.cov))

    def _held_means(self, mu: Array, cov: Array) -> Array:
        """Holding one coordinate moves the best values of those correlated with it."""
        held = self.model.held.mu
        for k in np.flatnonzero(~np.isnan(held).all(1)):
            known = ~np.isnan(held[k])
            if self.model.is_correlated and not known.all():
                inverse = whitener(cov[:, k][:, known][..., known], True)
                pull = inverse.mT @ inverse @ (held[k] - mu[:, k])[:, known, None]
                mu[:, k] += (cov[:, k][..., known] @ pull)[..., 0]
            mu[:, k, known] = held[k, known]
        return mu if self.model.mean_bounds == UNBOUNDED else np.clip(mu, *self.model.mean_bounds)

    def step(self, mixture: Gaussians, blocks: Blocks) -> tuple[Gaussians, Moments]:
        moments = self.expect(mixture, blocks)
        return self.maximise(mixture, moments), moments

    def run(
        self, mixture: Gaussians, blocks: Blocks, tolerance: float, cycles: int, race: bool = False
    ) -> tuple[Gaussians, Array, Array, Array]:
        """The mixtures, their log-likelihoods, component sizes, and which ones have settled.

        In a `race`, a run stops once it is clear that it will not catch up with the best.
        """
        mixture = Gaussians(*(np.array(array) for array in mixture))
        height, sizes = np.full(len(mixture.w), -np.inf), np.zeros_like(mixture.w)
        settled, active = np.zeros(len(height), bool), np.arange(len(height))

        def record(runs: Array, reached: Gaussians, moments: Moments) -> None:
            for whole, own in zip(mixture, reached):
                whole[runs] = own
            height[runs], sizes[runs] = np.nan_to_num(moments.value, nan=-np.inf), moments.size

        for cycle in range(cycles):
            start, own = mixture.take(active), blocks.members(active)
            once, at_start = self.step(start, own)
            twice, at_once = self.step(once, own)
            before = height[active]
            record(active, twice, at_once)
            rise = at_once.value - at_start.value
            progress = np.maximum(rise, at_once.value - before if cycle else 10 * rise)
            settled[active] = progress < tolerance
            going = progress >= tolerance
            if race and cycle:
                large = (sizes > 3 * (len(self.model.columns) + 1)).all(1)
                leader = height[large].max(initial=-np.inf)
                going &= at_once.value + progress * 2 * (cycles - cycle) > leader - 2
            active = active[going]
            if not len(active) or cycle + 1 == cycles:
                break
            leap = self._extrapolate(*(each.take(going) for each in (start, once, twice)))
            landed, at_leap = self.step(leap, blocks.members(active))
            better = at_leap.value > at_once.value[going]
            record(active[better], landed.take(better), Moments(*(a[better] for a in at_leap)))
        return mixture, height, sizes, settled

    def approach(self, mixture: Gaussians, blocks: Blocks, tolerance: float) -> Gaussians:
        """For one mixture on many rows: plain steps while they converge fast, as they often do."""
        gain = np.inf
        for _ in range(10):
            stepped, moments = self.step(mixture, blocks)
            earlier, gain = gain, _promised(mixture, stepped, moments.size)
            mixture = stepped
            if gain < tolerance:
                return mixture
            if not gain < earlier / 4:
                break
        return self.run(mixture, blocks, tolerance, 30)[0]

    def _extrapolate(self, start: Gaussians, once: Gaussians, twice: Gaussians) -> Gaussians:
        widths = np.sqrt(twice.variances)
        units = (np.sqrt(twice.w), widths, widths[..., None] * widths[..., None, :])
        firsts = [b - a for a, b in zip(start, once)]
        seconds = [c - b - first for b, c, first in zip(once, twice, firsts)]
        first, second = (
            sum(
                ((change / unit) ** 2).reshape(len(unit), -1).sum(1)
                for change, unit in zip(changes, units)
            )
            for changes in (firsts, seconds)
        )
        stride = np.clip(np.nan_to_num(np.sqrt(first / second)), 1, 32)
        leaps = []
        for origin, velocity, acceleration in zip(start, firsts, seconds):
            a = stride.reshape(-1, *[1] * (origin.ndim - 1))
            leaps.append(origin + 2 * a * velocity + a * a * acceleration)
        w, mu, cov = leaps
        return Gaussians(w / w.sum(1, keepdims=True), mu, cov)


def _promised(before: Gaussians, after: Gaussians, sizes: Array) -> float:
    """What a short EM step gains at least, to second order."""
    inverse = whitener(before.cov, True)
    shift = ((inverse @ (after.mu - before.mu)[..., None]) ** 2).sum((-1, -2))
    stretch = ((inverse @ (after.cov - before.cov) @ inverse.mT) ** 2).sum((-1, -2))
    return float((sizes * (shift + stretch / 2 + (after.w / before.w - 1) ** 2)).sum() / 2)
