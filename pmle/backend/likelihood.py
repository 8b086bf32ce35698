"""What solvers, intervals and samplers need from a model, whichever kind it is."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from pmle.arrays import Array
from pmle.data.rows import Blocks, Rows, Totals
from pmle.model import Model


class Sums(NamedTuple):
    """The log-likelihood and its derivatives, for a batch of points. Unasked orders are empty."""

    value: Array  # (batch,)
    gradient: Array  # (batch, size)
    hessian: Array  # (batch, size, size)


class Box(NamedTuple):
    lower: Array
    upper: Array


class Objective(Protocol):
    """A model in unit-free coordinates `theta`, of shape (batch, size), on the whole line."""

    @property
    def model(self) -> Model: ...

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

    def theta_of(self, values: Array) -> Array: ...

    def log_volume(self, theta: Any, xp: Any = np) -> Any:
        """(...): log |d free values / d theta|, up to a constant."""


def score_products(objective: Objective, theta: Array, rows: Rows) -> Totals:
    """Σ weight × score scoreᵀ"""
    scores = objective.scores(theta, rows)
    return (scores * rows.weights @ scores.T,)


class Weights:
    """Mixture weights from the first coordinates of theta: log-odds against the first free one."""

    def __init__(self, held: Array) -> None:
        self.free = np.isnan(held)
        self.size = max(int(self.free.sum()) - 1, 0)
        self._spread = np.eye(len(held))[self.free][1:]  # (size, components)
        self._totals = np.ones((self.size, 1)) * self.free  # sums the odds, for each free weight
        self._base = np.log(np.where(self.free, 1 - np.nansum(held), held))

    def log(self, theta: Any, xp: Any = np) -> Any:
        """(..., components)"""
        logits = theta[..., : self.size]
        return self._base + logits @ self._spread - xp.log1p(xp.exp(logits) @ self._totals)

    def shares(self, theta: Array) -> Array:
        odds = np.exp(theta[..., : self.size])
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

    def log_volume(self, theta: Any, xp: Any = np) -> Any:
        return self.log(theta, xp) @ self._totals[0] if self.size else 0.0


class Unbounded:
    """Maps the whole line into a box, for samplers and optimisers that know no bounds."""

    def __init__(self, box: Box) -> None:
        below, above = np.isfinite(box.lower), np.isfinite(box.upper)
        self.is_identity = not (below | above).any()
        self._both, self._side = below & above, below * ~above - above * ~below * 1.0
        self._edge = np.where(below, box.lower, np.where(above, box.upper, 0.0))
        self._width = np.where(self._both, box.upper - box.lower, 1.0)

    def theta(self, free: Any, xp: Any = np) -> tuple[Any, Any]:
        """Theta, and the log of the map's Jacobian up to a constant."""
        if self.is_identity:
            return free, 0.0
        bounded = self._both | (self._side != 0)
        rise, fall = xp.logaddexp(0.0, free), xp.logaddexp(0.0, -free)
        theta = self._edge + self._side * rise + self._both * self._width * xp.exp(-fall)
        return theta + ~bounded * free, -(bounded * fall + self._both * rise).sum(axis=-1)

    def free(self, theta: Array, clearance: float) -> Array:
        """The inverse, for a point kept `clearance` inside the box."""
        inside = np.maximum(np.abs(theta - self._edge) / self._width, clearance)
        share = np.minimum(inside, 1 - clearance)
        one_sided = np.where(self._side != 0, inside + np.log(-np.expm1(-inside)), theta)
        return np.where(self._both, np.log(share / (1 - share)), one_sided)
