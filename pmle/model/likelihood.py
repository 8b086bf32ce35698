"""What solvers, intervals and samplers need from a model, whichever kind it is."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from pmle.arrays import Array
from pmle.data.rows import Blocks, Rows
from pmle.spec import Spec


class Sums(NamedTuple):
    """The log-likelihood and its derivatives, for a batch of points. Unasked orders are empty."""

    value: Array  # (batch,)
    gradient: Array  # (batch, size)
    hessian: Array  # (batch, size, size)


class Box(NamedTuple):
    lower: Array
    upper: Array


class Likelihood(Protocol):
    """A model in unit-free coordinates `theta`, of shape (batch, size), on the whole line."""

    @property
    def spec(self) -> Spec: ...

    @property
    def weights(self) -> "Weights": ...

    @property
    def centre(self) -> Array:
        """An ordinary point for these data."""

    @property
    def bounds(self) -> Box:
        """The user's bounds."""

    @property
    def box(self) -> Box:
        """The user's bounds and, short of them, where a parameter is as good as 0 or infinite."""

    @property
    def reach(self) -> Array:
        """How far one unit of each coordinate can move a row's predictor."""

    def evaluate(self, theta: Array, blocks: Blocks, order: int) -> Sums: ...

    def pointwise(self, theta: Array, rows: Rows) -> Array:
        """(batch, rows), unweighted."""

    def scores(self, theta: Array, rows: Rows) -> Array:
        """(size, rows), unweighted, at a single point."""

    def values(self, theta: Any, xp: Any = np) -> Any:
        """(..., entries): the parameters as users know them. `xp` is NumPy or pytensor.tensor."""

    def jacobian(self, theta: Array) -> Any:
        """(entries, size) at a single point; sparse if it is large."""

    def log_volume(self, theta: Any, xp: Any = np) -> tuple[Any, Any]:
        """log |d free values / d theta| up to a constant, and its gradient, at a single point."""


class Weights:
    """Mixture weights from the first coordinates of theta: log-odds against the first free one."""

    def __init__(self, held: Array) -> None:
        self.free = np.isnan(held)
        self.size = max(int(self.free.sum()) - 1, 0)
        self._spread = np.eye(len(held))[self.free][1:]  # (size, components)
        self._base = np.log(np.where(self.free, 1 - np.nansum(held), held))

    def log(self, theta: Any, xp: Any = np) -> Any:
        """(..., components)"""
        logits = theta[..., : self.size]
        normaliser = xp.log(1 + xp.exp(logits).sum(axis=-1, keepdims=True))
        return self._base + logits @ self._spread - self.free * normaliser

    def shares(self, theta: Any, xp: Any = np) -> Any:
        odds = xp.exp(theta[..., : self.size])
        return odds / (1 + odds.sum(axis=-1, keepdims=True))

    def theta_of(self, weights: Array) -> Array:
        logs = np.log(weights[..., self.free])
        return logs[..., 1:] - logs[..., :1]

    def log_jacobian(self, theta: Array) -> Array:
        """d log w / d theta: (..., components, size)"""
        return self._spread.T - self.free[:, None] * self.shares(theta)[..., None, :]

    def curvature(self, theta: Array, by_log_weight: Array) -> Array:
        """What the bend of log w in theta adds to a Hessian, given the gradient in log w."""
        shares = self.shares(theta)
        bend = shares[..., None] * (shares[..., None, :] - np.eye(self.size))
        return by_log_weight[..., self.free].sum(-1)[..., None, None] * bend

    def log_volume(self, theta: Any, xp: Any = np) -> tuple[Any, Any]:
        volume = (self.log(theta, xp) * self.free).sum()
        return volume, 1 - (self.size + 1) * self.shares(theta, xp)
