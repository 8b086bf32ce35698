"""Climbing for Gaussian mixtures: EM to get near, Newton to arrive."""

from dataclasses import replace

import numpy as np

from pmle.arrays import Array
from pmle.backend.gaussian import GaussianLikelihood
from pmle.backend.sweep import Frame, Moments, Sweep, partition_moments, whitener
from pmle.data.dataset import Dataset
from pmle.data.rows import Rows
from pmle.errors import Finding, listed
from pmle.model.gaussian import Gaussians, GaussianSpec
from pmle.solve.em import EM
from pmle.solve.newton import blocked, maximise_newton
from pmle.solve.search import Peaks, margin

# Entries and components; beyond either, a Hessian costs more than the EM steps that it saves.
_NEWTON_UP_TO = (250, 12)


class GaussianClimber:
    def __init__(self, model: GaussianSpec, dataset: Dataset) -> None:
        self.model, self.dataset = model, dataset
        self.frame = Frame.of(model, dataset.sample)
        self.em = EM(model, self.frame)
        self.margin = margin(model)
        self.effort = model.count * (1 + self.frame.feature_count / 60)

    def points(self, rows: Rows) -> Array:
        return rows.y[0]

    def from_partitions(self, labels: Array, rows: Rows, with_start: bool) -> Peaks:
        model = self.model
        shares = labels[:, None] == np.arange(model.count)[:, None]
        centres, moments = partition_moments(self.frame, rows, shares)
        if len(model.exchangeable) > 1 and with_start:
            moments = self._matched(centres, moments)
        size = np.maximum(moments.size, 1e-300)[..., None, None]
        within = moments.second - moments.first[..., None] * moments.first[..., None, :] / size
        pooled = within.sum(1, keepdims=True) / size.sum(1, keepdims=True)
        pooled = pooled + 1e-10 * np.diag(self.frame.scale**2)
        # A few rows' worth of the pooled spread keeps a small cluster from starting collapsed.
        pooling = 2 * np.median(rows.weights) / (size + 2 * np.median(rows.weights))
        eased = moments._replace(second=moments.second + pooling * (size * pooled - within))
        rough = Gaussians(moments.size, centres, np.broadcast_to(pooled, within.shape))
        mixture = self.em.maximise(rough, eased)
        if with_start and not np.isnan(model.to_values(model.start)).all():
            mixture = Gaussians(*map(np.concatenate, zip(mixture, self._users_start(mixture))))
        # Single precision is three times as fast, and enough to tell large fits apart.
        em = replace(self.em, dtype=np.float32) if len(rows) > 2000 else self.em
        cycles = 6 if self.dataset.is_sampled else 20
        tolerance = 0.05 if em is not self.em else 2e-3
        mixture, height, sizes, _ = em.run(mixture, rows, tolerance, cycles, race=True)
        return Peaks(model.to_values(mixture), height, sizes)

    def _users_start(self, automatic: Gaussians) -> Gaussians:
        given = zip(self.model.held, self.model.start, automatic)
        w, mu, cov = (np.where(np.isnan(h) & ~np.isnan(s), s, a[:1]) for h, s, a in given)
        free = np.isnan(self.model.held.w)
        w = np.where(free, w / (w @ free) * (1 - np.nansum(self.model.held.w)), w)
        return Gaussians(w, mu, cov)

    def _matched(self, centres: Array, moments: Moments) -> Moments:
        """Gives each cluster the held values that suit it best, in all but every fourth start."""
        from scipy.optimize import linear_sum_assignment

        held = self.model.held
        size = np.maximum(moments.size, 1e-9)[..., None, None]
        shift = moments.first[:, :, None] / size
        spread = np.einsum("...ii->...i", moments.second)[:, :, None] / size - shift**2
        spread = np.maximum(spread, 1e-10 * self.frame.scale**2)
        about = spread + np.nan_to_num(centres[:, :, None] + shift - held.mu) ** 2
        variance = np.where(np.isnan(held.variances), about, held.variances)
        share = size[..., 0] / size.sum(1, keepdims=True)[..., 0]
        cost = (np.log(variance) + about / variance).sum(-1) / 2
        cost = size[..., 0] * (cost - np.log(np.where(np.isnan(held.w), share, held.w)))
        order = np.array([linear_sum_assignment(one.T)[1] for one in cost])
        order[3::4] = np.arange(self.model.count)
        each = np.arange(len(order))[:, None]
        return Moments(moments.value, *(array[each, order] for array in moments[1:]))

    def onward(self, values: Array, rows: Rows) -> Peaks:
        model = self.model
        many = len(model.entries) > _NEWTON_UP_TO[0] or model.count > _NEWTON_UP_TO[1]
        tolerance = 0.05 if self.dataset.is_sampled else 1e-4
        mixture, height, sizes, settled = self.em.run(
            model.from_values(values), rows, tolerance, 30 if many else 1
        )
        sound = self.em.is_sound(mixture)
        values, height = model.to_values(mixture), np.where(sound, height, -np.inf)
        open_ = np.flatnonzero(np.isfinite(height) & ~settled)
        if len(open_) and not many:
            objective = self.objective(values[open_[0]])
            optimum = maximise_newton(
                objective, objective.theta_of(values[open_]), rows, tolerance / 10, 100
            )
            values[open_] = objective.values(optimum.theta)
            moments = self.em.expect(model.from_values(values[open_]), rows)
            # A run that is still rising steeply, or has left the box, is on its way to collapse.
            far = blocked(optimum.theta, optimum.gradient, objective.box) & ~blocked(
                optimum.theta, optimum.gradient, objective.bounds
            )
            arrived = (
                (optimum.gain < 0.01)
                & ~far[:, objective.weights.size :].any(1)
                & ~np.isnan(moments.value)
            )
            height[open_], sizes[open_] = np.where(arrived, moments.value, -np.inf), moments.size
        return Peaks(values, height, sizes)

    def log_joint(self, values: Array, rows: Rows) -> Array:
        mixture = self.model.from_values(values[None])
        sweep = Sweep(
            self.frame, mixture, whitener(mixture.cov, self.model.is_correlated), direct=True
        )
        return sweep.log_joint_by_block(rows)[0]

    def objective(self, values: Array) -> GaussianLikelihood:
        return GaussianLikelihood(self.model, self.model.from_values(values), self.frame)

    def sort_keys(self, values: Array) -> Array:
        mixture = self.model.from_values(values)
        return np.c_[mixture.mu, mixture.variances]

    def why_collapsed(self) -> Finding | None:
        """Names the column, if one of them makes every fit collapse."""
        rows, names = self.dataset.sample, self.model.columns
        y = rows.y[0]
        if constant := [name for name, column in zip(names, y) if np.ptp(column) == 0]:
            message = (
                f"Column '{listed(constant)}' is constant, so sigma shrinks to 0 and the "
                "likelihood has no limit. Leave the column out of data.observed."
            )
            return Finding("constant_column", message)
        if self.model.is_correlated and len(rows) > len(names):
            factor = np.linalg.qr((y - y.mean(1, keepdims=True)).T / y.std(1), "r")
            if (flat := np.abs(np.diag(factor)) < 1e-5 * np.sqrt(len(rows))).any():
                message = (
                    f"Column '{names[np.argmax(flat)]}' is a linear combination of the columns "
                    "before it, so the covariance is singular. Leave it out, or use "
                    "covariance: diag."
                )
                return Finding("dependent_column", message)
        return None
