"""Pieces of the unit-free coordinates `theta` in which a model is maximised and sampled."""

from typing import NamedTuple

import numpy as np

from pmle.arrays import Array

FAR = 28.0  # in log units: twelve digits from the start, which is as good as 0 or infinite


class Box(NamedTuple):
    lower: Array
    upper: Array

    @classmethod
    def around_zero(cls, size: int, radius: float = np.inf) -> "Box":
        return cls(np.full(size, -radius), np.full(size, radius))

    def joined(self, other: "Box") -> "Box":
        return Box(*map(np.concatenate, zip(self, other)))

    def pinned(self, which: Array, theta: Array) -> "Box":
        """With the chosen coordinates held at theta."""
        return Box(np.where(which, theta, self.lower), np.where(which, theta, self.upper))

    def touches(self, theta: Array) -> Array:
        return (theta <= self.lower) | (theta >= self.upper)


class Simplex:
    """Shares that sum to 1, some of them held. Coordinates are log-odds against a free one."""

    def __init__(self, held: Array, reference: int | None = None) -> None:
        self.free = np.isnan(held)
        self.reference = int(np.argmax(self.free)) if reference is None else reference
        self.others = np.flatnonzero(self.free & (np.arange(len(held)) != self.reference))
        self.size = len(self.others)
        self._picks = np.eye(len(held))[self.others]  # (coordinates, shares)
        self._log_base = np.log(np.where(self.free, 1 - np.nansum(held), held))

    def log(self, logits: Array) -> Array:
        """(..., shares)"""
        normaliser = np.log1p(np.exp(logits).sum(-1, keepdims=True))
        return self._log_base + logits @ self._picks - normaliser * self.free

    def logits_of(self, shares: Array) -> Array:
        logs = np.log(np.maximum(shares, np.finfo(float).tiny))
        return logs[..., self.others] - logs[..., self.reference, None]

    def _relative(self, logits: Array) -> Array:
        """Each coordinate's part of the free total."""
        odds = np.exp(logits)
        return odds / (1 + odds.sum(-1, keepdims=True))

    def log_jacobian(self, logits: Array) -> Array:
        """d log share / d logit: (..., shares, coordinates)"""
        return self._picks.T - self.free[:, None] * self._relative(logits)[..., None, :]

    def jacobian(self, logits: Array) -> Array:
        return np.exp(self.log(logits))[..., None] * self.log_jacobian(logits)

    def curvature(self, logits: Array, counts: Array) -> Array:
        """The Hessian of Σ count × log share."""
        relative = self._relative(logits)
        for_one = relative[..., None] * (relative[..., None, :] - np.eye(self.size))
        return counts[..., self.free].sum(-1)[..., None, None] * for_one

    def log_volume(self, logits: Array) -> Array:
        return self.log(logits) @ self.free if self.size else np.zeros(logits.shape[:-1])


class Unbounded:
    """Maps the whole line into a box, for samplers and optimisers that know no bounds."""

    def __init__(self, box: Box) -> None:
        self._bounded = np.flatnonzero(np.isfinite(box).any(0))
        lower, upper = box.lower[self._bounded], box.upper[self._bounded]
        has_lower, has_upper = np.isfinite(lower), np.isfinite(upper)
        self._has_both = has_lower & has_upper
        self._inwards = has_lower.astype(float) - has_upper  # from a lone bound
        self._origin = np.where(has_lower, lower, upper)
        self._width = np.where(self._has_both, upper - lower, 1.0)
        self.is_identity = not len(self._bounded)

    def theta(self, free: Array) -> tuple[Array, Array | float]:
        """Theta, and the log of the map's Jacobian up to a constant."""
        if self.is_identity:
            return free, 0.0
        own, theta = free[..., self._bounded], free.copy()
        softplus, log_sigmoid = np.logaddexp(0.0, own), -np.logaddexp(0.0, -own)
        inside = np.where(
            self._has_both, self._width * np.exp(log_sigmoid), self._inwards * softplus
        )
        theta[..., self._bounded] = self._origin + inside
        return theta, (log_sigmoid - self._has_both * softplus).sum(-1)

    def free(self, theta: Array, clearance: float) -> Array:
        """The inverse, for a point kept `clearance` inside the box."""
        own, free = theta[..., self._bounded], theta.copy()
        inside = np.maximum(np.abs(own - self._origin) / self._width, clearance)
        share = np.minimum(inside, 1 - clearance)
        one_sided = inside + np.log(-np.expm1(-inside))
        free[..., self._bounded] = np.where(self._has_both, np.log(share / (1 - share)), one_sided)
        return free
